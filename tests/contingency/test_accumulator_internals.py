"""The memory and the merge cost of `TableAccumulator`, and its buffers under graph capture."""

import numpy as np
import pytest
from support.helpers import PRED, TRUE, make_labels
from support.label_probes import simulate_graph_capture

import xmetrics as xm
from xmetrics._contingency import accumulator


def test_memory_does_not_grow_with_the_samples():
    table = xm.Contingency()
    for seed in range(600):
        table.update(*(x * 10**9 for x in make_labels(50, 20, seed=seed)))
        assert sum(part.size for part in table._accumulator.partial_tables) <= 2 * 400 + 50


def record_merged_sizes(monkeypatch, get_size):
    """Return a list that receives `get_size(table)` for each table that the accumulator merges."""
    sizes, merge_tables = [], accumulator.merge_tables

    def record_and_merge(tables, *arguments):
        sizes.extend(map(get_size, tables))
        return merge_tables(tables, *arguments)

    monkeypatch.setattr(accumulator, "merge_tables", record_and_merge)
    return sizes


@pytest.mark.parametrize("growing_axis", ["groups", "labels"])
def test_the_merge_cost_of_an_update_is_proportional_to_its_batch(monkeypatch, growing_axis):
    merged_sizes = record_merged_sizes(monkeypatch, lambda table: table.size)
    table = xm.Contingency(100, 100) if growing_axis == "groups" else xm.Contingency()
    for i in range(512):
        if growing_axis == "groups":
            table.update(TRUE, PRED, groups=np.full(6, i + 5))
        else:
            table.update([f"{i} {label}" for label in TRUE], PRED + 3 * i)
    # Merging all tables at every update would read 512 * 4 * 256 cells.
    assert 0 < sum(merged_sizes) < 512 * 4 * 100
    if growing_axis == "groups":
        assert len(table.score("ari")) == 517
    else:
        assert table.counts.sum() == 512 * 6


def test_a_sum_of_many_tables_merges_each_cell_a_few_times(monkeypatch):
    tables = [
        xm.Contingency().update([f"{i} {label}" for label in TRUE], PRED + 3 * i)
        for i in range(400)
    ]
    merged_sizes = record_merged_sizes(monkeypatch, lambda table: table.to_sparse().size)
    total = sum(tables)
    assert total.score("purity") == pytest.approx(5 / 6)
    # Merging all tables at every addition would read 400 * 4 * 200 cells.
    assert 400 * 4 <= sum(merged_sizes) < 400 * 4 * 40
    assert (total.counts.sum(), tables[0].counts.sum()) == (2400, 6)


def test_a_captured_table_is_never_replaced(select_backend):
    true, pred = map(select_backend("torch-device"), (TRUE, PRED))
    table = xm.Contingency(3, 3).update(true, pred)
    with simulate_graph_capture():
        table.update(true, pred)
    with pytest.raises(ValueError, match="weighted update before the capture"):
        table.update(true, pred, sample_weight=true)
    table.reset()._accumulator.dense_table.counts[0, 1, 2] += 1  # simulates a graph replay
    assert table.state_dict()["count"].tolist() == [1]
