"""The score registry, for tests that check a property of every registered score."""

from support.helpers import LABEL_SCORES
from xmetrics._core.registry import SCORES, find_score
from xmetrics._core.requirements import BCUBED, ENTROPIES, PAIRS

__all__ = ["SCORES", "SINGLETON_NOISE_SCORES", "find_score"]

# The scores that treat each noise sample as a cluster of its own.
SINGLETON_NOISE_SCORES = [
    name for name in LABEL_SCORES if SCORES[name].required_statistics & (ENTROPIES | PAIRS | BCUBED)
]
