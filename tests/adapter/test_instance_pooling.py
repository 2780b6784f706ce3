"""`PooledScore` adds the instance counts of images, whose ids are unrelated."""

import copy
import pickle

import pytest
import torch
from support.helpers import DATA
from torchmetrics import MetricCollection, wrappers

import xmetrics as xm
from xmetrics.torchmetrics import MeanScore, PooledScore

TARGET = torch.arange(96).reshape(4, 24) // 6 % 5
PREDS = torch.arange(1, 97).reshape(4, 24) // 6 % 4
SIZES = {"n_classes": 5, "n_clusters": 4}


def compute_expected_pq(*counts):
    tp, fp, fn, iou_sum = sum(item_counts.sum_items() for item_counts in counts)
    return pytest.approx((iou_sum / (tp + fp / 2 + fn / 2)).item())


def count_images(rows=slice(None), **options):
    return xm.instance_counts(TARGET[rows], PREDS[rows], axis=-1, **options)


@pytest.mark.parametrize("options", [{"axis": -1}, {}, SIZES])
@pytest.mark.parametrize("method", ["update", "forward"])
@pytest.mark.parametrize("backend_name", ["torch", "torch-device"])
def test_ids_are_not_shared_between_images(select_backend, backend_name, method, options):
    select_backend(backend_name)
    metric = PooledScore(["pq", "instance_f1", "purity"], **options)
    for preds in ([[1, 2]], [[2, 1]]):
        getattr(metric, method)(torch.tensor(preds), torch.tensor([[1, 2]]))
    scores = metric.compute()
    assert {name: x.tolist() for name, x in scores.items()} == {
        "pq": 1,
        "instance_f1": 1,
        "purity": 0.5,
    }


@pytest.mark.parametrize("threshold", [0.5, 0.8])
def test_batches_may_differ_in_size(threshold):
    metric = PooledScore("pq", axis=-1, iou_threshold=threshold)
    for rows in (slice(3), slice(3, 4)):
        expected = compute_expected_pq(count_images(rows, iou_threshold=threshold))
        assert metric(PREDS[rows], TARGET[rows]).item() == expected
    assert metric.compute().item() == compute_expected_pq(count_images(iou_threshold=threshold))


def test_images_without_instances_score_nan():
    empty = torch.zeros(2, 3, dtype=torch.int64)
    assert PooledScore("pq", background_label=0, noise_label=0)(empty, empty).isnan()


@pytest.mark.parametrize("names", [["pq"], ["ari", "pq"]])
@pytest.mark.parametrize("sizes", [{}, SIZES])
@pytest.mark.parametrize("method", ["state_dict", "merge_state", "deepcopy", "pickle"])
def test_copies_and_states_keep_the_instance_counts(names, sizes, method):
    metric, restored = (PooledScore(names, axis=-1, **sizes) for _ in range(2))
    metric.update(PREDS[:2], TARGET[:2])
    metric.persistent(True)
    match method:
        case "state_dict":
            restored.load_state_dict(metric.state_dict())
        case "merge_state":
            restored.merge_state(metric)
        case "deepcopy":
            restored = copy.deepcopy(metric)
        case "pickle":
            restored = pickle.loads(pickle.dumps(metric))
    # Updating both shows that they share no buffer.
    restored.update(PREDS[2:], TARGET[2:])
    metric.update(PREDS[2:], TARGET[2:])
    assert restored.compute()["pq"].item() == compute_expected_pq(count_images())
    assert metric.compute()["pq"].item() == compute_expected_pq(count_images())


def test_running_window_and_gather_add_instance_counts():
    window = wrappers.Running(PooledScore("pq"), window=2)
    options = {"dist_sync_fn": lambda x, group: [x, x], "distributed_available_fn": lambda: True}
    synced = PooledScore("pq", dist_sync_on_step=True, **options)
    for i in range(4):
        window.update(PREDS[i], TARGET[i])
        assert synced(PREDS[i], TARGET[i]).item() == compute_expected_pq(count_images(i))
    assert window.compute().item() == compute_expected_pq(count_images(slice(2, 4)))
    assert synced.compute().item() == compute_expected_pq(count_images())


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (("ari", {}), ("pq", {})),
        (("pq", {}), ("ari", {})),
        (("pq", {}), ("pq", {"iou_threshold": 0.8})),
    ],
)
def test_a_compute_group_raises_for_states_that_lack_the_counts(first, second):
    members = {
        key: PooledScore(name, **options)
        for key, (name, options) in {"a": first, "b": second}.items()
    }
    metrics = MetricCollection(members, compute_groups=[["a", "b"]])
    metrics.update(PREDS, TARGET)
    with pytest.raises(ValueError, match="separate compute_groups"):
        metrics.compute()


def test_declared_updates_compile_as_one_graph():
    torch._dynamo.reset()
    metric = PooledScore(["pq", "ari"], axis=-1, ignore_label=0, **SIZES)
    run_step = torch.compile(lambda *batch: metric(*batch), fullgraph=True, backend="aot_eager")
    for i in range(4):
        run_step(PREDS[i : i + 1], TARGET[i : i + 1])
    assert metric.compute()["pq"].item() == compute_expected_pq(count_images(ignore_label=0))


@pytest.mark.parametrize("suffix", ["pt", "pkl"])
def test_files_without_instance_counts_load_as_their_one_table(suffix):
    path = DATA / f"instance_adapters_format_2.{suffix}"
    if suffix == "pkl":
        metrics = pickle.loads(path.read_bytes())
    else:
        metrics = {
            "declared": PooledScore("pq", **SIZES),
            "growing": PooledScore(["pq", "ari"], ignore_label=0),
            "batched": PooledScore("instance_f1", axis=-1),
            "plain": PooledScore("nmi", **SIZES),
            "mean": MeanScore(["pq", "ari"]),
        }
        torch.nn.ModuleDict(metrics).load_state_dict(torch.load(path, weights_only=True))
    saved = xm.Contingency(ignore_label=0).update(TARGET[:2], PREDS[:2])
    assert metrics["growing"].compute()["pq"].item() == pytest.approx(0.15625)
    assert metrics["batched"].compute().item() == 1
    for metric in metrics.values():
        metric.update(PREDS[2:], TARGET[2:])
    scores = {key: metric.compute() for key, metric in metrics.items()}
    later_counts = xm.instance_counts(TARGET[2:], PREDS[2:], ignore_label=0)
    saved_counts = xm.instance_counts(None, None, contingency=saved.counts)
    assert scores["growing"]["pq"].item() == compute_expected_pq(saved_counts, later_counts)
    batch_counts = [
        xm.instance_counts(t, p) for t, p in zip(TARGET.split(2), PREDS.split(2), strict=True)
    ]
    assert scores["declared"].item() == compute_expected_pq(*batch_counts)
    torch.testing.assert_close(
        [scores["growing"]["ari"], scores["plain"], scores["mean"]["ari"]],
        [
            xm.adjusted_rand_score(TARGET, PREDS, ignore_label=0),
            xm.normalized_mutual_info_score(TARGET, PREDS),
            xm.adjusted_rand_score(TARGET, PREDS, axis=1).mean(),
        ],
    )
