"""Counting runs of equal samples on the host, where a dense table would be large and sparse.

This suits segmentations, in which neighbouring pixels mostly share both labels.
"""

import numpy as np

from ..._backends import Array, Backend
from ..._runtime.dispatch import kernel
from ..._structures import LabelBatch
from .histogram import compute_keep_mask

MIN_MEAN_RUN_LENGTH = 8  # samples
PROBE_COUNT = 1024  # pairs of neighbours
BLOCK_SIZE = 1 << 18


def has_long_runs(samples: LabelBatch) -> bool:
    """Return whether runs are long, estimated from PROBE_COUNT pairs of adjacent samples."""
    shape = samples.true.shape
    # Golden-ratio steps avoid aliasing with the width or the borders of an image.
    flat_indices = (np.arange(PROBE_COUNT) * 0.6180339887498949 % 1 * samples.size).astype(np.int64)
    outer, inner, column = np.unravel_index(flat_indices, shape)
    true_changes, pred_changes = (
        ids[outer, inner, column] != ids[outer, inner, column - 1]
        for ids in (samples.true, samples.pred)
    )
    return (
        MIN_MEAN_RUN_LENGTH * int(np.count_nonzero(true_changes | pred_changes | (column == 0)))
        <= PROBE_COUNT
    )


@kernel("numba", seconds=lambda samples, _: 2e-9 * samples.size)
def count_runs(samples: LabelBatch, backend: Backend) -> Array:
    """Return int64 of shape (4, n_cells), whose rows are item, class, cluster and count.

    A cell may occur more than once. `samples` must hold ids, without weights or groups.
    """
    block_cells = []
    for block in samples.split_blocks(BLOCK_SIZE):
        keep, n_columns = compute_keep_mask(block, backend), block.true.shape[2]
        is_start = np.zeros(block.true.shape, bool)
        is_start[..., 0] = True
        for array in (block.true, block.pred) if keep is None else (block.true, block.pred, keep):
            is_start[..., 1:] |= array[..., 1:] != array[..., :-1]
        starts = np.flatnonzero(is_start)
        lengths = np.diff(starts, append=block.size)
        if keep is not None:
            is_kept = keep.reshape(-1)[starts]
            starts, lengths = starts[is_kept], lengths[is_kept]
        item = (block.first_row + starts // n_columns) // block.rows_per_item
        true, pred = (
            backend.as_index(array.reshape(-1)[starts]) for array in (block.true, block.pred)
        )
        block_cells.append(np.stack([item, true, pred, lengths]))
    return np.concatenate(block_cells, axis=1)
