"""numba implementation of `calibrate_weights`."""

import math

import numpy as np

from ...._backends import Array, Backend
from ...._runtime.numba_jit import jit, jit_finite, make_readonly_view
from ..perplexity_calibration import (
    ENTROPY_TOLERANCE,
    INITIAL_LOG_BETA,
    MAX_EXPONENT,
    MAX_LOG_BETA,
    MAX_STEP,
    MAX_STEP_COUNT,
    MIN_VARIANCE,
)

MAX_OFFSET = 1e200  # replaces infinity, which `jit_finite` excludes


@jit_finite
def _write_weights(offsets: Array, beta: float, weights: Array) -> tuple[float, float, float]:
    """Set `weights` to exp(-y) for y = beta * offsets; return their sums times 1, y and y**2."""
    total = first_moment = second_moment = 0.0
    for j in range(len(offsets)):
        exponent = min(beta * offsets[j], MAX_EXPONENT)
        # A Taylor polynomial, squared six times: it vectorises, and is within 1e-14 of exp.
        t = exponent * (-1 / 64)
        weight = 1 / 120 + t * (1 / 720 + t * (1 / 5040 + t * (1 / 40320)))
        weight = 1 + t * (1 + t * (1 / 2 + t * (1 / 6 + t * (1 / 24 + t * weight))))
        for _ in range(6):
            weight *= weight
        weights[j] = weight
        total += weight
        first_moment += weight * exponent
        second_moment += weight * exponent * exponent
    return total, first_moment, second_moment


@jit
def _calibrate_weights(distances: Array, perplexity: float) -> Array:
    n_neighbors, target = distances.shape[1], math.log(perplexity)
    result = np.empty(distances.shape)
    # Padding to whole vectors avoids the scalar remainder loop. Its weights are negligible.
    offsets = np.full((n_neighbors + 15) // 16 * 16, MAX_OFFSET)
    weights = np.empty(len(offsets))
    for i in range(len(distances)):
        row = distances[i]
        nearest = row[0]
        scale = row[math.ceil(perplexity) - 1] - nearest
        for j in range(n_neighbors):
            offsets[j] = min((row[j] - nearest) / scale, MAX_OFFSET) if row[j] > nearest else 0.0
        log_beta, low, high, total = INITIAL_LOG_BETA, -MAX_LOG_BETA, MAX_LOG_BETA, 1.0
        for _ in range(MAX_STEP_COUNT):
            total, first_moment, second_moment = _write_weights(
                offsets, math.exp(log_beta), weights
            )
            mean = first_moment / total
            error = math.log(total) + mean - target
            if scale == 0 or abs(error) < ENTROPY_TOLERANCE:
                break
            step = error / max(second_moment / total - mean * mean, MIN_VARIANCE)
            low, high = (log_beta, high) if error > 0 else (low, log_beta)
            log_beta += min(max(step, -MAX_STEP), MAX_STEP)
            if not low < log_beta < high:
                log_beta = (low + high) / 2
        inverse_total = 1 / total
        for j in range(n_neighbors):
            result[i, j] = weights[j] * inverse_total
    return result


def calibrate_weights(distances: Array, perplexity: float, backend: Backend) -> Array:
    return _calibrate_weights(make_readonly_view(np.ascontiguousarray(distances)), perplexity)
