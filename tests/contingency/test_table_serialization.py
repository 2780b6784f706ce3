"""Saving, loading and copying a `Contingency`."""

import copy
import io
import pickle

import numpy as np
import pytest
import torch
from support.helpers import ARI, DATA, PRED, TRUE

import xmetrics as xm


def save_and_load(value):
    file = io.BytesIO()
    torch.save(value, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


RESTORE_METHODS = {
    "state_dict": lambda table: xm.Contingency().load_state_dict(save_and_load(table.state_dict())),
    "pickle": lambda table: pickle.loads(pickle.dumps(table)),
    "deepcopy": copy.deepcopy,
}


@pytest.mark.parametrize("restore", RESTORE_METHODS.values(), ids=RESTORE_METHODS)
@pytest.mark.parametrize("sizes", [(), (3, 3)])
@pytest.mark.also_on("triton", "jax-device")
def test_a_saved_table_and_its_original_resume_independently(backend, sizes, restore):
    original = xm.Contingency(*sizes, ignore_label=np.int64(9))
    original.update(backend(TRUE[:4]), backend(PRED[:4]))
    restored, batch = restore(original), (backend([2, 2, 9]), backend([2, 2, 0]))
    backend.assert_close(restored.update(*batch).score("ari"), ARI)
    backend.assert_close(original.update(*batch).score("ari"), ARI)


def load_format_1_state(key):
    states = torch.load(DATA / "state_format_1.pt", weights_only=True)
    return xm.Contingency().load_state_dict(states[key])


@pytest.mark.parametrize("source", ["state_dict", "pickle"])
def test_format_1_keeps_labels_options_and_weights(source):
    if source == "pickle":
        table = pickle.loads((DATA / "table_format_1.pkl").read_bytes())
    else:
        table = load_format_1_state("named")
    assert (table.classes.tolist(), table.clusters.tolist()) == (["cat", "dog"], [-5, 2**70])
    assert table.update(["void"], [0]).counts.tolist() == [[0.5, 2], [0, 1]]
    with pytest.raises(ValueError, match="must be integers"):
        table.score("ari")


def test_a_batched_table_of_format_1_resumes():
    table = load_format_1_state("batched").update([[0], [1]], [[2], [2]])
    assert table.counts.tolist() == [[[2**40, 0, 1], [0, 1, 0]], [[0, 0, 0], [3, 0, 1]]]


def test_a_pickled_torch_table_of_format_1_resumes():
    table = pickle.loads((DATA / "torch_table_format_1.pkl").read_bytes())
    target, preds = torch.arange(96) % 5, torch.arange(96) // 3 % 4
    expected = xm.contingency_matrix(target, preds, groups=target % 2)
    assert torch.equal(table.update(target, preds, groups=target % 2).counts, 2 * expected)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"format_version": 3}, "Upgrade xmetrics"),
        ({"count": [1]}, "damaged"),
        ({"count": [1, -1, 1, 1]}, "damaged"),
        ({"true": [0, 1, 1, 3]}, "damaged"),
        ({"options": {}}, "damaged"),
        (xm.Contingency(4, 3).state_dict(), "saved with n_classes=4"),
    ],
)
def test_a_failed_load_changes_nothing(overrides, message):
    table = xm.Contingency(3, 3).update(TRUE, PRED)
    initial_state = table.state_dict()
    with pytest.raises(ValueError, match=message):
        table.load_state_dict(initial_state | overrides)
    assert table.state_dict() == initial_state


def test_a_matching_of_a_device_table_can_be_pickled(backend):
    matching = xm.Contingency().update(backend(TRUE), backend(PRED)).matching()
    restored = pickle.loads(pickle.dumps(matching))
    assert type(restored.accuracy()) is type(matching.accuracy())
    backend.assert_close(restored.accuracy(), 5 / 6)
