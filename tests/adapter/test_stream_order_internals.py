"""The sums of every adapter are ordered across GPU streams. Mock streams stand in for a GPU."""

import pickle
from types import SimpleNamespace

import pytest
import torch

from xmetrics._backends import TorchBackend
from xmetrics.torchmetrics import InternalScore, MeanScore, PooledScore

LABEL_BATCH = torch.tensor([[0, 0, 1, 1]]), torch.tensor([[0, 1, 1, 1]])
POINT_BATCH = torch.tensor([[0.0], [1], [4], [5]]), torch.tensor([0, 0, 1, 1])
CASES = {
    "mean": (lambda: MeanScore("purity"), LABEL_BATCH),
    "instance_counts": (lambda: PooledScore("pq"), LABEL_BATCH),
    "table": (lambda: PooledScore("purity", n_classes=2, n_clusters=2), LABEL_BATCH),
    "kept_points": (lambda: InternalScore("silhouette"), POINT_BATCH),
    "moments": (lambda: InternalScore("CH"), POINT_BATCH),
}
pytestmark = pytest.mark.parametrize(("make_metric", "batch"), CASES.values(), ids=CASES)


@pytest.fixture
def streams(select_backend, monkeypatch):
    """Set `current` to switch streams. `waits` lists (waiting stream, awaited stream)."""
    select_backend("torch-device")
    streams = SimpleNamespace(current="first", waits=[])

    def wait_for_stream(backend, stream, arrays):
        assert {type(array) for array in arrays} == {torch.Tensor}
        streams.waits.append((streams.current, stream))

    monkeypatch.setattr(TorchBackend, "get_current_stream", lambda _: streams.current)
    monkeypatch.setattr(TorchBackend, "wait_for_stream", wait_for_stream)
    return streams


OPERATIONS = {
    "update": lambda metric, batch: metric.update(*batch),
    "forward": lambda metric, batch: metric(*batch),
    "compute": lambda metric, _: metric.compute(),
    "metric_state": lambda metric, _: metric.metric_state,
    "pickle": lambda metric, _: pickle.dumps(metric),
}


@pytest.mark.parametrize("operation", OPERATIONS.values(), ids=OPERATIONS)
def test_a_new_stream_waits_once_for_the_last_update(streams, make_metric, batch, operation):
    metric = make_metric()
    metric.update(*batch)
    metric.update(*batch)
    streams.current = "second"
    operation(metric, batch)
    metric.update(*batch)
    assert streams.waits == [("second", "first")]


def test_an_update_waits_for_the_stream_that_merged_states(streams, make_metric, batch):
    metric, other = make_metric(), make_metric()
    other.update(*batch)
    metric.merge_state(other)
    streams.current = "second"
    metric.update(*batch)
    assert streams.waits == [("second", "first")]
