"""A `Contingency` as the states of a metric.

With declared sizes the states `counts` and `faults` (the error counters) are the table's own
tensors, and the layout gives their bounds. Any other table is a serialised record in `cells`.
"""

from typing import Any

import torch

from .._backends import HOST_CONTEXT, get_torch_context
from .._contingency.accumulator import TableState
from .._contingency.contingency import Contingency
from .._contingency.serialization import read_state, write_state
from .._contingency.tracing import has_dense_torch_table
from .._core import make_options
from .._structures import DenseTable, TableBounds
from .base_metric import States, make_cast_error
from .byte_tensors import write_record


def write_table(
    contingency: Contingency, counting: dict[str, Any], device: torch.device
) -> tuple[Any, States]:
    """Return the layout (None unless the table is dense), and the states counts, faults and cells.

    `counting` holds the options that the header has. `device` is for a table that is not in torch.
    """
    is_dense = has_dense_torch_table(contingency)
    state = contingency._get_state(copy=not is_dense)
    table, backend = state.table, (state.context or HOST_CONTEXT).input_backend
    device = backend.device if backend.library == "torch" else device
    implied = {name: x for name, x in state.options.to_dict().items() if name not in counting}
    zero = torch.zeros((), dtype=torch.int64, device=device)
    states = {"counts": zero, "faults": zero, "cells": zero.new_empty(0, dtype=torch.uint8)}
    if table is None:
        return None, states
    if not is_dense:
        saved = write_state(table, make_options(implied), state.is_grouped, torch.from_numpy)
        return None, states | {"cells": write_record(saved, device)}
    layout = {
        "frame": table.bounds.key,
        "batch_shape": table.batch_shape,
        "names": table.categories,
        "grouped": state.is_grouped,
        "options": implied,
    }
    return layout, states | {"counts": table.counts, "faults": table.error_counts}


def read_table(
    layouts: list[Any], records: list[Any], states: States, counting: dict[str, Any]
) -> Contingency:
    """Return the sum of the tables that `write_table` wrote, given their reduced `states`.

    `layouts` has an entry for each table, and `records` are the decoded records of `cells`.
    """
    context = get_torch_context(states["cells"].device)
    table_states = [
        TableState(*read_state(saved | {"options": saved["options"] | counting}), context)
        for saved in records
    ]
    if dense_layouts := [layout for layout in layouts if layout is not None]:
        layout, counts = dense_layouts[0], states["counts"]
        if any(other != layout for other in dense_layouts):
            raise ValueError(
                "The states come from batches that differ in their number of items, classes or "
                "clusters, so they cannot be added. Keep those numbers the same."
            )
        if counts.dtype not in (torch.int64, torch.float64):
            raise make_cast_error(counts)
        table = DenseTable(
            context.accumulator_backend, TableBounds(*layout["frame"]), context.view(counts),
            context.view(states["faults"]), tuple(layout["batch_shape"]), tuple(layout["names"]),
        )  # fmt: skip
        options = make_options(counting | layout["options"])
        table_states.append(TableState(table, options, layout["grouped"], context))
    tables = [Contingency()._set_state(state) for state in table_states]
    return sum(tables[1:], tables[0]) if tables else Contingency(**counting)


def clear_table(table: Contingency, counting: dict[str, Any], is_captured: bool) -> Contingency:
    """Return an empty table with the options `counting`, to replace `table` in a reset.

    On a GPU it gets the tensors of `table`, which a CUDA graph may hold (`is_captured`), and
    `table` continues with a copy of them.
    """
    cleared, context = Contingency(**counting), table._stored_context or HOST_CONTEXT
    if (
        has_dense_torch_table(table)
        and not context.get_current().input_backend.can_validate_eagerly
    ):
        # A replay does not tell the table the options that masks and logits imply.
        table._transfer_buffers(cleared, with_options=is_captured)
    return cleared
