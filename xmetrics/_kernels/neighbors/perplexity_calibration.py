"""Neighbour weights proportional to exp(-beta * distance), whose entropy is log(perplexity).

Distances are shifted by their minimum and scaled by the distance at rank ceil(perplexity), so the
search is independent of their unit, and the weights cannot underflow. It is Newton's method on
log(beta), with bisection where a step would leave the bracket.
"""

import math

import numpy as np

from ..._backends import Array, Backend
from ..._runtime.dispatch import kernel

INITIAL_LOG_BETA = 1.2  # near the root for points of any dimension
MAX_LOG_BETA = 1e3
MAX_STEP = 2.0
MAX_STEP_COUNT = 100
MAX_EXPONENT = 48.0  # a weight of exp(-48) is below the rounding error of the nearest, which is 1
MIN_VARIANCE = 1e-300
ENTROPY_TOLERANCE = 1e-11


@kernel("numba", seconds=lambda distances, *_: 6e-8 * distances.size)
@np.errstate(over="ignore", under="ignore")
def calibrate_weights(distances: Array, perplexity: float, backend: Backend) -> Array:
    """Return float64 weights of the shape of `distances`, with a sum of 1 in each row.

    `distances` is float64 of shape (n_queries, n_neighbors), finite and ascending in each row, and
    1 <= perplexity < n_neighbors. If `perplexity` or more neighbours tie for the least distance,
    there is no root, and they share the weight equally.
    """
    xp, offsets = backend.xp, distances - distances[:, :1]
    scale = offsets[:, math.ceil(perplexity) - 1][:, None]
    is_tied = scale == 0
    offsets = xp.where(is_tied & (offsets > 0), math.inf, offsets / xp.where(is_tied, 1.0, scale))
    log_beta = xp.full_like(scale, INITIAL_LOG_BETA)
    low, high = xp.full_like(scale, -MAX_LOG_BETA), xp.full_like(scale, MAX_LOG_BETA)
    for _ in range(MAX_STEP_COUNT):
        exponents = xp.exp(log_beta) * offsets
        exponents = xp.where(exponents < MAX_EXPONENT, exponents, MAX_EXPONENT)
        weights = xp.exp(-exponents)
        total, terms = xp.sum(weights, axis=1, keepdims=True), weights * exponents
        mean = xp.sum(terms, axis=1, keepdims=True) / total
        error = xp.log(total) + mean - math.log(perplexity)
        is_done = is_tied | (xp.abs(error) < ENTROPY_TOLERANCE)
        if xp.all(is_done):
            break
        # The derivative of the entropy by log(beta) is minus the variance of the exponents.
        variance = xp.sum(terms * exponents, axis=1, keepdims=True) / total - mean * mean
        step = error / xp.where(variance > MIN_VARIANCE, variance, MIN_VARIANCE)
        proposal = log_beta + xp.where(xp.abs(step) < MAX_STEP, step, MAX_STEP * xp.sign(step))
        low, high = xp.where(error > 0, log_beta, low), xp.where(error > 0, high, log_beta)
        proposal = xp.where((low < proposal) & (proposal < high), proposal, (low + high) / 2)
        log_beta = xp.where(is_done, log_beta, proposal)
    return weights / total
