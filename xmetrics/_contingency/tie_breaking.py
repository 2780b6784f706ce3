"""Assignment weights that maximise one sum, and among its maxima a second one."""

from .._backends import Array
from .._structures import TableAxis


def break_ties(counts: Array, tie_breakers: Array, rows: TableAxis, is_weighted: bool) -> Array:
    """Return float64 weights: `counts` plus a small multiple of `tie_breakers`.

    Both have the shape of a table's counts. `tie_breakers` are at most 1, and 0 where `counts` are.
    `counts` may be fractional only if `is_weighted`.
    """
    backend, xp = rows.backend, rows.backend.xp
    # The scaled tie-breakers of an assignment must sum to less than 1, yet survive rounding.
    counts = backend.as_float64(counts)
    row_maxima = rows.max(counts)
    scale = 2.0**-36 * rows.max_by_item(row_maxima)
    if not is_weighted or xp.all(counts == xp.floor(counts)):
        scale = xp.maximum(scale, 0.5 / (1 + rows.sum_by_item(backend.as_float64(row_maxima > 0))))
    return counts + tie_breakers * rows.to_cells(
        xp.broadcast_to(rows.broadcast_to_axis(scale), row_maxima.shape)
    )
