"""Adding the tables of all processes over torch.distributed."""

from typing import Any

from .._backends import HOST, HOST_CONTEXT, Array, Backend
from .._core import gather_from_ranks
from .._runtime.distributed import gather_objects, get_communication_backend
from .._structures import DenseTable, Table
from .accumulator import TableState
from .merging import merge_tables
from .option_merging import SIZE_OPTIONS, has_declared_bounds, merge_table_options
from .provenance import merge_provenances


def sum_states_over_ranks(state: TableState, group: Any) -> TableState:
    """Return the sum of the `state` of every rank in the process `group`.

    All ranks decide from the same gathered metadata, so they agree, even on errors.
    """
    table = state.table
    provenance = table and state.provenance and state.provenance.to_host()
    metadata, context = gather_from_ranks(
        (table is not None, state.options, state.is_grouped, provenance), state.context, group
    )
    has_samples, rank_options, rank_is_grouped, provenances = zip(*metadata, strict=True)
    ranks, is_grouped = list(zip(has_samples, rank_options, strict=True)), any(rank_is_grouped)
    for name in SIZE_OPTIONS:
        sizes = [(is_used, getattr(options, name)) for is_used, options in ranks]
        if len({size for is_used, size in sizes if is_used or size is not None}) > 1:
            raise ValueError("Ranks differ in n_classes or n_clusters. Declare the same on all.")
    options = merge_table_options([(table, state.options), *ranks])
    local_context = state.context or HOST_CONTEXT
    with local_context.scope():
        is_declared = table is not None and has_declared_bounds(options, table, state.is_grouped)
        backend = get_communication_backend(local_context, group)
        total = _sum_tables(table, is_declared, is_grouped, backend, group)
    return TableState(total, options, is_grouped, context, merge_provenances(provenances))


def _sum_tables(
    table: Table | None,
    is_declared: bool,
    is_grouped: bool,
    communication_backend: Backend,
    group: Any,
) -> Table | None:
    """Return the sum of every rank's `table`; None if no rank has one.

    Dense tables of equal declared bounds are reduced as tensors. Others are gathered as sparse.
    """
    layout = None
    if is_declared and isinstance(table, DenseTable):
        layout = table.bounds.key, table.batch_shape, table.is_weighted, table.categories
    layouts = gather_objects(layout, communication_backend, group)
    if table is not None and layout is not None and all(other == layout for other in layouts):
        return table.map(
            lambda x: _sum_array(x, table.backend, communication_backend, group), table.backend
        )
    tables = gather_objects(table and table.to_sparse().to(HOST), communication_backend, group)
    return merge_tables(list(filter(None, tables)), is_grouped) if any(tables) else None


def _sum_array(array: Array, backend: Backend, communication_backend: Backend, group: Any) -> Array:
    """Return the elementwise sum of every rank's `array`, as a new array of `backend`."""
    import torch.distributed as dist

    is_tensor = backend.library == "torch"
    tensor = array if is_tensor else communication_backend.from_numpy(backend.to_numpy(array))
    total = tensor.to(communication_backend.device, copy=True)
    dist.all_reduce(total, group=group)
    if is_tensor:
        return total.to(array.device)
    return backend.from_numpy(communication_backend.to_numpy(total))
