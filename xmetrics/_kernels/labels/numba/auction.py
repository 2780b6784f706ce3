"""Bertsekas's auction algorithm, for column prices that make an exact assignment fast."""

import numpy as np

from ...._backends import Array
from ...._runtime.numba_jit import jit

INITIAL_EPSILON, MIN_EPSILON, EPSILON_DIVISOR = 0.1, 1e-12, 6


@jit
def compute_auction_prices(weights: Array, columns: Array, starts: Array) -> Array:
    """Return near-optimal column prices, as float64 of shape (n_rows,).

    The problem is a square CSR matrix that has a perfect matching: row (bidder) i owns the entries
    `starts[i]:starts[i + 1]` of `weights` (float64, at most 1) and `columns`. Each round reassigns
    all columns with a smaller `epsilon`, the minimum increment of a bid.
    """
    n_rows = len(starts) - 1
    prices, epsilon = np.zeros(n_rows), INITIAL_EPSILON
    while epsilon > MIN_EPSILON:
        owner = np.full(n_rows, -1)
        for first_bidder in range(n_rows):
            bidder = first_bidder
            while bidder >= 0:
                best, second_best, best_column = -np.inf, -np.inf, 0
                for entry in range(np.uint64(starts[bidder]), np.uint64(starts[bidder + 1])):
                    profit = weights[entry] - prices[np.uint64(columns[entry])]
                    second_best = max(second_best, min(best, profit))
                    best, best_column = (
                        (profit, columns[entry]) if profit > best else (best, best_column)
                    )
                bid = prices[best_column] + min(best - second_best, 1.0) + epsilon
                # Round up, so that rounding cannot cancel a small epsilon.
                prices[best_column] = np.nextafter(bid, np.inf)
                bidder, owner[best_column] = owner[best_column], bidder
        epsilon /= EPSILON_DIVISOR
    return prices
