"""Launch counts, which determine the time of a small call on a GPU. The tests need no GPU."""

import numpy as np
import pytest
import torch
from support.helpers import LABEL_SCORES, make_blobs, make_labels
from support.probes import TO_HOST, record_launches

import xmetrics as xm
from xmetrics._core.registry import SCORES
from xmetrics._core.requirements import INSTANCES
from xmetrics.torchmetrics import MeanScore, PooledScore

K = 10
# The launches depend on the statistics that a score needs, not on its formula.
SCORE_BY_REQUIREMENTS = {SCORES[name].required_statistics: name for name in LABEL_SCORES}
FUSED_SCORES = [
    name for requirements, name in SCORE_BY_REQUIREMENTS.items() if requirements < INSTANCES
]


@pytest.fixture(params=["undeclared", "declared", "batched", "batched declared"])
def run_evaluate(request, select_backend):
    """A function that evaluates 4,096 labels, checks the scores and returns the launches."""
    device, options = select_backend("triton"), {}
    select_backend("numpy-portable")
    true, pred = make_labels((2, 2048) if "batched" in request.param else 4096, K)
    if "batched" in request.param:
        options["axis"] = -1
    if "declared" in request.param.split():
        options |= {"n_classes": K, "n_clusters": K}

    def run_evaluate(*names, **extra_options):
        on_device = device(true), device(pred)
        with record_launches() as launches:
            actual = xm.evaluate(*on_device, *names, **options, **extra_options)
        for name, expected in xm.evaluate(true, pred, *names, **options).items():
            device.assert_close(actual[name], expected)
        return launches

    run_evaluate.expected_copy_count = 0 if "n_classes" in options else 1
    return run_evaluate


@pytest.mark.parametrize("name", FUSED_SCORES)
def test_one_score_takes_at_most_eight_launches(run_evaluate, name):
    launches = run_evaluate([name])
    assert len(launches) <= 8, launches
    assert launches.count(TO_HOST) == run_evaluate.expected_copy_count


def test_weights_cost_few_launches(run_evaluate):
    weights = torch.ones(1, dtype=torch.float64)
    assert (
        len([name for name in run_evaluate(["nmi"], sample_weight=weights) if "empty" not in name])
        <= 8
    )


def test_the_default_scores_take_at_most_twelve_launches(run_evaluate):
    launches = run_evaluate()
    assert len(launches) <= 12, launches
    assert launches.count(TO_HOST) == run_evaluate.expected_copy_count


def test_ami_takes_at_most_ten_launches(run_evaluate):
    launches = [name for name in run_evaluate(["ami"]) if "empty" not in name]
    assert len(launches) <= 10, launches


@pytest.mark.parametrize(
    ("shape", "logits_shape", "options"),
    [
        ((4096,), None, {}),
        ((2, 2048), None, {"axis": -1}),
        ((4096,), (4096, K), {"cluster_axis": 1}),
        ((2, 32, 64), (2, K, 32, 64), {"cluster_axis": 1, "axis": (-2, -1)}),
        ((2, 32, 64), (2, K, 32, 64), {"cluster_axis": 1}),
    ],
)
def test_a_declared_update_is_one_launch(select_backend, shape, logits_shape, options):
    device = select_backend("triton")
    true, pred = make_labels(shape, K)
    if logits_shape:
        pred = np.random.default_rng(0).random(logits_shape, np.float32)
    true, pred = device(true), device(pred)
    table = xm.Contingency(K, K).update(true, pred, **options)
    with record_launches() as launches:
        table.update(true, pred, **options)
    assert launches == ["_count_kernel"]
    assert len(launches.triton[0].kernel.arg_names) <= 12


def list_kernels(launches):
    """Return the names in `launches` other than allocations, which launch nothing."""
    return [name for name in launches if "empty" not in name]


@pytest.mark.parametrize("run_evaluate", ["declared", "batched declared"], indirect=True)
def test_declared_scores_of_a_small_table_are_one_launch(run_evaluate):
    assert list_kernels(run_evaluate(FUSED_SCORES)) == ["_score_kernel"]


@pytest.mark.parametrize(
    ("metric_class", "expected"),
    [
        (PooledScore, ["_score_kernel"]),
        (MeanScore, ["_score_kernel", "_sum_scores_kernel"]),
    ],
)
def test_an_adapter_counts_and_scores_in_one_launch(select_backend, metric_class, expected):
    true, pred = map(select_backend("triton"), make_labels((2, 64), K))
    metric = metric_class("nmi", n_classes=K, n_clusters=K)
    metric.update(pred, true)
    with record_launches() as launches:
        metric(pred, true)
    assert [launch.kernel.__name__ for launch in launches.triton] == expected
    assert len(list_kernels(launches)) <= (1 if metric_class is PooledScore else 4), launches


@pytest.mark.parametrize(("dtype", "options"), [(bool, {}), (np.float32, {"noise_label": -1})])
def test_an_update_from_masks_is_one_launch(select_backend, dtype, options):
    device = select_backend("triton")
    true, pred = make_labels(512, K + 1)
    masks = device(pred[:, None] == np.arange(K), dtype)
    table = xm.Contingency(K + 1, cluster_axis=1, **options).update(device(true), masks)
    true = device(true)
    with record_launches() as launches:
        table.update(true, masks)
    assert launches == ["_count_kernel"]
    device.assert_close(table.score("coverage"), np.mean(pred < K))


@pytest.mark.parametrize("dtype", [np.uint8, np.int64])
@pytest.mark.parametrize("n_classes", [K, 256])
def test_checking_a_sentinel_does_not_synchronise(select_backend, dtype, n_classes):
    device = select_backend("triton")
    true, pred = (device(x, dtype) for x in make_labels(512, K))
    table = xm.Contingency(n_classes, K, ignore_label=-1).update(true, pred)
    with record_launches() as launches:
        table.update(true, pred)
    assert TO_HOST not in launches
    assert launches == ["_count_kernel"] or (dtype, n_classes) == (np.uint8, 256)


@pytest.mark.parametrize("dtype", [bool, np.float32])
def test_mask_counts_share_compiled_variants(select_backend, dtype):
    """Triton compiles a kernel once for each set of constants."""
    device = select_backend("triton")
    with record_launches(torch_operations=False) as launches:
        for mask_count in (17, 18, 23, 31, 32):
            masks = device(np.arange(mask_count)[:, None] == np.arange(64) % mask_count, dtype)
            counts = xm.contingency_matrix(masks, masks, class_axis=0, cluster_axis=0)
            assert counts.trace() == 64
    variants = {
        tuple(launch.constants.items())
        for launch in launches.triton
        if launch.kernel.__name__ == "_count_kernel"
    }
    assert len(variants) == 1


@pytest.mark.parametrize(
    ("name", "options", "kernel"),
    [
        ("calinski_harabasz_score", {}, "_moments_kernel"),
        ("davies_bouldin_score", {}, "_radii_kernel"),
        ("silhouette_score", {"metric": "cosine"}, "_cosine_silhouettes_kernel"),
    ],
)
def test_an_index_takes_twenty_launches_and_two_synchronisations(
    select_backend, name, options, kernel
):
    device, index = select_backend("triton"), getattr(xm, name)
    X, y = make_blobs(4096, 8, 10, np.float32)
    expected, X, y = index(X, y - 1, **options), device(X), device(y - 1)
    with record_launches(max_copy_size=5) as launches:
        actual = index(X, y, **options)
    assert torch.is_tensor(actual)
    assert kernel in launches
    assert launches.count(TO_HOST) <= 2, launches
    assert len(launches) - launches.count(TO_HOST) <= 20, launches
    device.assert_close(actual, expected)
