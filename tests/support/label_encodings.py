"""Labels that are encoded as masks and logits."""

import numpy as np


def make_encoded_labels(shape, seed=0):
    """Return masks (with overlaps and gaps), logits (with ties) and the labels of both."""
    rng = np.random.default_rng(seed)
    masks, logits = rng.random((*shape, 3)) < 0.3, rng.integers(-2, 3, (*shape, 4)).astype("f")
    true = np.select([masks.sum(-1) == 0, masks.sum(-1) > 1], [-1, 99], masks.argmax(-1))
    return masks, logits, true, logits.argmax(-1)
