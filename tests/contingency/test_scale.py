"""Huge counts, many clusters, and the memory that they take."""

import numpy as np
import pytest
import torch
from support.backends import to_numpy
from support.helpers import make_blobs, make_labels
from support.label_probes import measure_peak_bytes

import xmetrics as xm


@pytest.mark.slow
def test_one_call_counts_more_than_32_bits_of_samples_in_one_cell():
    row = np.uint8(np.arange(2**20) % 64 == 0)
    true = np.broadcast_to(row, (4200, 2**20))
    counts = xm.contingency_matrix(true, true)
    assert counts.tolist() == [[4200 * 63 * 2**14, 0], [0, 4200 * 2**14]]
    assert counts[0, 0] > 2**32


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
@pytest.mark.parametrize("dtype", [np.int64, np.uint8])
@pytest.mark.parametrize("variant", ["plain", "filtered", "batched"])
def test_labels_are_read_in_place(convert, dtype, variant):
    true, pred = (convert(x.astype(dtype)) for x in make_labels((16, 250_000), 50))
    mask = convert(np.arange(250_000) % 5 > 0)
    options = {"plain": {}, "filtered": {"mask": mask, "ignore_label": 0}, "batched": {"axis": 1}}
    peak_bytes = measure_peak_bytes(lambda: xm.v_measure_score(true, pred, **options[variant]))
    assert peak_bytes < 3e6  # each labelling has 4e6 labels


def test_many_clusters_take_memory_in_proportion_to_the_samples():
    names, sample_count = ["v_measure", "ari", "ami", "acc"], 10**6
    singletons = np.arange(sample_count), np.random.default_rng(0).permutation(sample_count) * 2**40
    assert xm.evaluate(*singletons, names) == dict.fromkeys(names, 1)
    assert measure_peak_bytes(lambda: xm.evaluate(*singletons, names)) < 400 * sample_count
    true, pred = make_labels(5 * sample_count, 100_000)
    assert measure_peak_bytes(lambda: xm.evaluate(true, pred, names[:3])) < 40 * 5 * sample_count
    with pytest.raises(
        MemoryError, match=r"1,000,000 x 1,000,000 counts would take 7,450.6 GiB.*sparse=True"
    ):
        xm.contingency_matrix(*singletons)


def test_ami_of_huge_counts_is_accurate_in_bounded_memory():
    skewed = xm.Contingency.from_counts([[4 * 10**9, 10**9, 1], [10**9, 4 * 10**9, 0]])
    assert (
        measure_peak_bytes(lambda: xm.Contingency.from_counts(skewed.counts).score("ami")) < 100e6
    )
    # For large cells, E[I] tends to (R - 1)(C - 1) / 2N.
    uniform = xm.Contingency.from_counts(np.full((3, 5), 10**6))
    expected = 2 * 4 / (2 * 15e6)
    assert uniform.score("ami", average_method="min") == pytest.approx(
        -expected / np.log(3), rel=1e-5
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_centroid_indices_make_no_copy_of_the_features(dtype):
    X, y = make_blobs(100_000, 128, 10, dtype)
    names = ["CHI", "DBI", "SSI", "DRI"]
    assert measure_peak_bytes(lambda: xm.evaluate_internal(X, y, names)) < X.nbytes / 2


@pytest.mark.parametrize("name", ["SI", "DI", "DBCVI"])
@pytest.mark.parametrize("n_clusters", [4, 4000])
def test_distances_take_memory_in_proportion_to_the_points(name, n_clusters):
    X, y = make_blobs(8000, 4, n_clusters, np.float32)
    assert measure_peak_bytes(lambda: xm.evaluate_internal(X, y, name)) < 30e6  # full matrix: 256e6


def test_broadcast_labellings_are_not_copied():
    stack = make_labels((12, 100_000), 10)[0]
    assert (
        measure_peak_bytes(lambda: xm.adjusted_rand_score(stack[:, None], stack[None], axis=-1))
        < stack.nbytes / 4
    )


def test_a_small_batch_allocates_no_dense_table_of_the_declared_size():
    sizes = {"n_classes": 1000, "n_clusters": 65_536}
    assert (
        measure_peak_bytes(lambda: xm.adjusted_rand_score(*make_labels(4096, 1000), **sizes)) < 5e6
    )


def test_memory_for_scattered_group_ids_is_proportional_to_the_result():
    true, pred = make_labels(32, 3)
    groups = np.arange(32) % 2 * 5_000_000
    assert measure_peak_bytes(lambda: xm.adjusted_rand_score(true, pred, groups=groups)) < 50e6


@pytest.mark.parametrize("name", ["ari", "ami", "acc", "pair_confusion_matrix", "instance_counts"])
def test_scattered_group_ids_score_as_consecutive_ones(backend, name):
    true, pred = map(backend, make_labels(32, 30))
    ids, consecutive = np.array([0, 7, 9000]), np.arange(32) % 2 * 2
    expected, actual = (
        xm.evaluate(true, pred, [name], groups=backend(x))[name]
        for x in (consecutive, ids[consecutive])
    )
    if name == "instance_counts":
        expected, actual = expected.fn, actual.fn
    assert actual.shape[0] == 9001
    np.testing.assert_allclose(to_numpy(actual)[ids], to_numpy(expected), rtol=1e-6)
