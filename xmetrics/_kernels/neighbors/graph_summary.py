"""One pass over a given kNN graph, for its validation."""

from ..._backends import Array, Backend
from ..._runtime.dispatch import kernel


@kernel("numba", seconds=lambda indices, *_: 2e-9 * indices.size)
def summarize_graph(
    indices: Array, distances: Array, own_indices: Array, backend: Backend
) -> Array:
    """Return five int64 values about int64 `indices` and real `distances`, both (n_rows, width).

    They are the least and the greatest index; 1 if the distances are finite and ascending in every
    row, else 0; and the number of indices equal to their row's entry of `own_indices`, in all
    columns and in column 0.
    """
    xp, is_own = backend.xp, indices == own_indices[:, None]
    # NaN fails the comparison, and an infinity of an ascending row is at one of its ends.
    is_ascending = xp.all(distances[:, 1:] >= distances[:, :-1])
    is_finite = xp.all(xp.isfinite(distances[:, 0]) & xp.isfinite(distances[:, -1]))
    own_counts = xp.count_nonzero(is_own), xp.count_nonzero(is_own[:, 0])
    summary = xp.min(indices), xp.max(indices), is_ascending & is_finite, *own_counts
    return xp.stack([backend.as_index(xp.asarray(x)) for x in summary])
