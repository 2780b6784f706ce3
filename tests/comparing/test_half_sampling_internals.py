"""The distribution of the half-samples behind an interval."""

import numpy as np
import scipy.stats

from xmetrics._kernels.labels.half_sampling import draw_half_samples


def test_half_samples_are_binomial():
    counts = np.array([1, 2, 63, 64, 65, 128, 200, 256, 257, 10**4])
    half_counts = draw_half_samples(counts, 20_000, np.random.default_rng(0))
    for count, column in zip(counts, half_counts.T, strict=True):
        empirical_cdf = np.cumsum(np.bincount(column, minlength=count + 1)) / len(column)
        assert (
            np.abs(empirical_cdf - scipy.stats.binom.cdf(range(count + 1), count, 0.5)).max()
            < 0.015
        )
