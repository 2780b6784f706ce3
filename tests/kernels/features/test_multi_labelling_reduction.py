"""The tuned implementations of the pass for many labellings, against its portable body."""

import numpy as np
import pytest
from support.backends import to_numpy, use_numpy_portable
from support.helpers import make_blobs
from support.probes import record_tuned_calls

from xmetrics._backends import get_array_backend
from xmetrics._kernels.features import multi_labelling_reduction, pairwise_reduction


def make_refinement(sizes, d, dtype, convert, scale=1.0):
    """Return a refinement whose cells are labelled modulo 2, modulo 3, and with noise."""
    codes, cell = np.repeat(np.arange(len(sizes)), sizes), np.arange(len(sizes))
    x = (scale * (100 + make_blobs(len(codes), d, 3)[0])).astype(dtype)
    x[1] = x[-1]
    clusters = np.array([cell % 2, 2 + cell % 3, np.where(cell == 0, 7, 5 + cell % 2)])
    extent = float(np.ptp(x, axis=0).max()) if dtype is np.float32 else None
    arrays = map(convert, (x, codes, np.array(sizes, float)))
    points = pairwise_reduction.ClusterSortedPoints(*arrays, np.cumsum([0, *sizes]), extent)
    totals = np.bincount(clusters[:, codes].ravel())[:7] * 1.0
    return multi_labelling_reduction.CommonRefinement(
        points, convert(clusters), convert(totals), [0, 2, 5, 7]
    )


def compute_reductions(refinement, metric):
    backend = get_array_backend(refinement.points.x)
    sums = multi_labelling_reduction.compute_stacked_sums(
        refinement, metric, progress=False, backend=backend
    )
    extremes = to_numpy(
        multi_labelling_reduction.compute_stacked_extremes(
            refinement, progress=False, backend=backend
        )
    )
    is_kept = to_numpy(refinement.clusters)[:, to_numpy(refinement.points.codes)] < 7
    min_inter_distance = np.min(extremes[:, 0], axis=1, where=is_kept, initial=np.inf)
    return (
        to_numpy(sums),
        min_inter_distance,
        np.max(extremes[:, 1], axis=1, where=is_kept, initial=0),
    )


def test_numba_matches_the_portable_reduction(monkeypatch):
    refinement = make_refinement([3, 600, *[1, 2] * 100], 5, np.float64, np.asarray)
    kernels = (
        multi_labelling_reduction.fold_sums,
        multi_labelling_reduction.fold_extremes,
        multi_labelling_reduction.reduce_by_labelling,
    )
    tuned_results = [record_tuned_calls(kernel, "numba", monkeypatch) for kernel in kernels]
    results = compute_reductions(refinement, "euclidean")
    assert all(tuned_results)
    use_numpy_portable(monkeypatch)
    for actual, expected in zip(results, compute_reductions(refinement, "euclidean"), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-9)


@pytest.mark.parametrize(
    ("sizes", "d", "dtype", "metric", "scale"),
    [
        ([2, 40, 8], 34, np.float32, "euclidean", 1e20),
        ([2, 1, 6, 1, 3], 2, np.float32, "manhattan", 1e-25),
        ([2, 1, 6, 1, 3], 2, np.float64, "euclidean", 1),
    ],
)
def test_triton_matches_the_portable_reduction(
    select_backend, monkeypatch, sizes, d, dtype, metric, scale
):
    device = select_backend("triton")
    use_numpy_portable(monkeypatch)
    sums, min_inter_distance, max_intra_distance = compute_reductions(
        make_refinement(sizes, d, dtype, np.asarray, scale), metric
    )
    monkeypatch.setattr(multi_labelling_reduction, "get_tile_size", lambda _: 40)
    kernels = (
        multi_labelling_reduction.compute_block_totals,
        multi_labelling_reduction.compute_block_extremes,
    )
    tuned_results = [record_tuned_calls(kernel, "triton", monkeypatch) for kernel in kernels]
    results = compute_reductions(make_refinement(sizes, d, dtype, device, scale), metric)
    assert all(tuned_results)
    np.testing.assert_allclose(results[0], sums, rtol=3e-7 if dtype is np.float32 else 1e-9)
    assert np.all((results[1] <= min_inter_distance) & (min_inter_distance <= 1.001 * results[1]))
    assert np.all((results[2] >= max_intra_distance) & (max_intra_distance >= 0.999 * results[2]))
