"""An update is atomic under errors, interrupts and threads."""

import contextlib
import itertools
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from support.backends import to_numpy
from support.helpers import PRED, TRUE, compute_crosstab, make_labels

import xmetrics as xm


@pytest.mark.parametrize(
    ("true", "options", "error"),
    [
        (list("aabbcc"), {}, TypeError),
        (TRUE, {"sample_weight": -TRUE}, ValueError),
        (TRUE, {"groups": TRUE}, ValueError),
        (torch.tensor(TRUE), {}, ValueError),
    ],
)
def test_a_failed_update_changes_nothing(true, options, error):
    table = xm.Contingency().update(TRUE, PRED)
    initial_state = table.state_dict()
    with pytest.raises(error):
        table.update(true, PRED.tolist(), **options)
    assert table.state_dict() == initial_state


@pytest.mark.parametrize("backend_name", ["numpy", "numpy-portable", "torch-device"])
@pytest.mark.parametrize("sizes", [(), (3, 3), (99, 99)])
@pytest.mark.parametrize("weights", [None, [2] * 6])
def test_an_update_is_atomic_at_every_interruption(select_backend, backend_name, sizes, weights):
    true, pred = map(select_backend(backend_name), (TRUE, PRED))
    initial_counts, outcomes = compute_crosstab(TRUE, TRUE), set()
    updated_counts = initial_counts + compute_crosstab(TRUE, PRED, 2 if weights else 1)
    # Load the kernels before tracing.
    xm.Contingency(*sizes).update(true, true).update(true, pred, sample_weight=weights)
    for interrupt_index in itertools.count(0, 3):
        table, event_counter = xm.Contingency(*sizes).update(true, true), itertools.count()

        def trace_event(frame, *_, interrupt_index=interrupt_index, event_counter=event_counter):
            is_package_frame = frame.f_globals.get("__name__", "").startswith("xmetrics.")
            # Python ignores an exception that is raised while it closes a generator.
            if is_package_frame and frame.f_code.co_name != "<genexpr>":
                if next(event_counter) == interrupt_index:
                    raise KeyboardInterrupt
                return trace_event
            return None

        sys.settrace(trace_event)
        with contextlib.suppress(KeyboardInterrupt):
            table.update(true, pred, sample_weight=weights)
        sys.settrace(None)
        counts = to_numpy(table.counts)[:3, :3]
        is_updated = np.array_equal(counts, updated_counts)
        outcomes.add(is_updated)
        assert is_updated or np.array_equal(counts, initial_counts)
        if next(event_counter) <= interrupt_index:
            break
    assert outcomes == {False, True}


@pytest.mark.parametrize("sizes", [(), (40, 40)])
def test_threads_lose_no_sample(sizes):
    table, (true, pred) = xm.Contingency(*sizes).update(TRUE, TRUE), make_labels(3000, 40)

    def update_or_score(thread_index):
        for _ in range(100):
            table.update(true, pred) if thread_index else table.score("ari")

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(update_or_score, range(4)))
    sys.setswitchinterval(interval)
    assert table.counts.sum() == 6 + 300 * 3000
