"""Threads, replayed graphs, resets and trackers lose no sample and change no earlier result."""

import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from support.helpers import make_labels
from support.label_probes import simulate_graph_capture
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map
from torchmetrics import MetricCollection, wrappers

import xmetrics as xm
from xmetrics.torchmetrics import InternalScore, MeanScore, PooledScore

TARGET, PREDS = map(torch.tensor, make_labels((8, 50), 5, 7))
SIZES = {"n_classes": 5, "n_clusters": 7}
DECLARED_METRICS = {
    "pooled": partial(PooledScore, "ari", **SIZES),
    "instances": partial(PooledScore, "pq", axis=1, background_label=-1, noise_label=6, **SIZES),
    "mean": partial(MeanScore, "ari", **SIZES),
}


@pytest.fixture
def frequent_thread_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


@pytest.mark.usefixtures("frequent_thread_switches")
@pytest.mark.parametrize("method", ["update", "forward"])
@pytest.mark.parametrize(
    ("create_metric", "batch", "count_batches"),
    [
        (partial(MeanScore, "ari"), (PREDS[:1], TARGET[:1]), lambda metric: metric.n_items),
        (
            partial(PooledScore, ["ari", "pq"]),
            (PREDS[0], TARGET[0]),
            lambda metric: metric.running.counts.sum() / 50,
        ),
        (
            partial(InternalScore, "SSEI"),
            (torch.tensor([[0.0], [2]]), torch.tensor([0, 0])),
            lambda metric: metric.compute() / 2,
        ),
    ],
    ids=["MeanScore", "PooledScore", "InternalScore"],
)
def test_threads_lose_no_batch(create_metric, batch, count_batches, method):
    metric = pickle.loads(pickle.dumps(create_metric()))

    def add_batches(_):
        for _ in range(25):
            getattr(metric, method)(*batch)
            metric.compute()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add_batches, range(4)))
    assert (count_batches(metric).item(), metric.update_count) == (pytest.approx(100), 100)


class RecordedGraph(TorchDispatchMode):
    """A simulated CUDA graph: replays the recorded operations on the memory that they used."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        # Detached aliases keep the storage, even if the tensors later switch to another.
        pinned = tree_map(
            lambda x: x.detach() if torch.is_tensor(x) else x, (args, kwargs or {}, result)
        )
        if not function.is_view:
            self.operations.append((function, *pinned))
        return result

    def replay(self):
        for function, args, kwargs, result in self.operations:
            for target, value in zip(
                tree_leaves(result), tree_leaves(function(*args, **kwargs)), strict=True
            ):
                if torch.is_tensor(target) and target.data_ptr() != value.data_ptr():
                    target.copy_(value)


@pytest.mark.parametrize("metric_name", DECLARED_METRICS)
def test_a_captured_update_accumulates_after_reset(select_backend, metric_name):
    select_backend("torch-device")
    metric, eager = DECLARED_METRICS[metric_name](), DECLARED_METRICS[metric_name]()
    preds, target = PREDS[:2].clone(), TARGET[:2].clone()
    metric.update(preds, target)
    with simulate_graph_capture(), RecordedGraph() as graph:
        metric.update(preds, target)
    for epoch_target in (TARGET, PREDS % 5):
        metric.reset()
        eager.reset()
        for batch in zip(PREDS.split(2), epoch_target.split(2), strict=True):
            preds.copy_(batch[0])
            target.copy_(batch[1])
            graph.replay()
            eager.update(*batch)
            assert metric.compute().item() == pytest.approx(eager.compute().item())


@pytest.mark.parametrize("metric_name", DECLARED_METRICS)
@pytest.mark.parametrize("is_inference_mode", [False, True])
def test_reset_leaves_earlier_results_and_states_intact(
    select_backend, metric_name, is_inference_mode
):
    select_backend("torch-device")
    metric, merged, loaded = (DECLARED_METRICS[metric_name]() for _ in range(3))
    metric.persistent(True)
    with torch.inference_mode(is_inference_mode):
        metric.update(PREDS, PREDS % 5)
        result, states, checkpoint = metric.compute(), metric.metric_state, metric.state_dict()
        expected = result.item()
        metric.reset()
    metric.update(PREDS, TARGET)
    merged.merge_state(states)
    loaded.load_state_dict(checkpoint)
    assert [x.item() for x in (result, merged.compute(), loaded.compute())] == [expected] * 3
    assert metric.compute() == DECLARED_METRICS[metric_name]()(PREDS, TARGET) != expected


def test_reset_leaves_an_earlier_table_intact_and_forgets_implied_sizes(select_backend):
    select_backend("torch-device")
    metric = PooledScore("ari", n_classes=5, cluster_axis=-1)
    metric.update(torch.eye(7)[PREDS], TARGET)
    table = metric.running
    metric.reset()
    metric.update(torch.eye(8)[PREDS[0]], TARGET[0])
    assert (table.counts.sum(), metric.running.counts.sum()) == (400, 50)


@pytest.mark.parametrize("metric_class", [PooledScore, MeanScore])
@pytest.mark.parametrize("in_collection", [True, False])
@pytest.mark.parametrize("names", [["ari", "purity"], ["vi", "NVI"]])
def test_tracker_finds_the_best_of_each_score(metric_class, in_collection, names):
    metric = pickle.loads(pickle.dumps(metric_class(names)))
    tracker = wrappers.MetricTracker(MetricCollection([metric]) if in_collection else metric)
    for preds in (PREDS, TARGET, PREDS // 2):
        tracker.increment()
        tracker.update(preds, TARGET)
    best = {name: x.item() for name, x in xm.evaluate(TARGET, TARGET, names).items()}
    assert tracker.best_metric(return_step=True) == (best, dict.fromkeys(names, 1))
