"""The rank of given clusters among the logits of each sample, without sorting."""

from ..._backends import Array, Backend
from .label_decoding import to_comparable


def compute_best_ranks(logits: Array, clusters: Array, backend: Backend) -> Array:
    """Return, for each sample, the number of logits that rank before the best of its `clusters`.

    `logits` has shape (..., n_clusters), and the integer `clusters` (..., n_candidates). The result
    is integers of shape (...). Of equal logits the first ranks highest, as in `decode_logits`.
    """
    xp, logits, n_clusters = backend.xp, to_comparable(logits, backend), logits.shape[-1]
    best_logit = xp.take_along_axis(logits, clusters, axis=-1)
    if clusters.shape[-1] > 1:
        candidate_logits, best_logit = best_logit, xp.max(best_logit, axis=-1, keepdims=True)
        clusters = xp.where(candidate_logits == best_logit, clusters, n_clusters)
        clusters = xp.min(clusters, axis=-1, keepdims=True)
    dtype = xp.int16 if n_clusters < 1 << 15 else xp.int32
    is_earlier = xp.astype(backend.arange(0, n_clusters), dtype) < xp.astype(clusters, dtype)
    ranks_before = (logits > best_logit) | ((logits == best_logit) & is_earlier)
    return xp.sum(xp.astype(ranks_before, xp.int8), axis=-1, dtype=dtype)
