"""Grouping by tuples of ids and factorizing, against `np.unique`."""

import numpy as np
import pytest
from support.helpers import call_tuned

from xmetrics._backends import HOST
from xmetrics._primitives import unique
from xmetrics._primitives.id_range import IdRange

NUMBA_BIT_WIDTHS = [(9, 22), (17, 17), (25, 15), (1, 31)]  # those that the numba kernel accepts


def to_sorted_rows(*columns):
    return sorted(zip(*(column.tolist() for column in columns), strict=True))


BIT_WIDTHS = [*NUMBA_BIT_WIDTHS, (40, 40), (64, 64)]


def make_id_columns(bit_widths):
    """Return an int64 column of 140,000 ids for each width, and the IdRange of each."""
    rng = np.random.default_rng(0)
    id_ranges = [IdRange(-(2 ** (width - 1)), 2 ** (width - 1) - 1) for width in bit_widths]
    ids = (rng.integers(*id_range, 1500, endpoint=True) for id_range in id_ranges)
    return [rng.choice(distinct, 140_000) for distinct in ids], id_ranges


@pytest.mark.parametrize("bit_widths", BIT_WIDTHS)
@pytest.mark.parametrize("implementation", ["portable", "tuned"])
def test_tuple_counts_match_numpy(bit_widths, implementation):
    columns, id_ranges = make_id_columns(bit_widths)
    arguments = columns, id_ranges, None, HOST
    if implementation == "portable":
        tuples, counts = unique.sum_by_tuple.__wrapped__(*arguments)
    elif bit_widths in NUMBA_BIT_WIDTHS:
        tuples, counts = call_tuned(unique.sum_by_tuple, *arguments)
    else:
        tuples, counts = unique.sum_by_tuple(*arguments)
    expected, expected_counts = np.unique(np.stack(columns), axis=1, return_counts=True)
    assert to_sorted_rows(*tuples, counts) == to_sorted_rows(*expected, expected_counts)


@pytest.mark.parametrize("bit_widths", BIT_WIDTHS)
def test_numba_factorizes_as_numpy_does(bit_widths):
    (_, ids), _ = make_id_columns(bit_widths)
    distinct, codes = call_tuned(unique.factorize_wide_range, ids, HOST)
    expected_distinct, expected_codes = np.unique(ids, return_inverse=True)
    assert np.array_equal(distinct, expected_distinct)
    assert np.array_equal(codes, expected_codes)


def test_columns_too_wide_for_one_key_are_grouped():
    n = 2**21 + 5
    columns = [np.arange(n), np.arange(n)[::-1].copy(), np.arange(n) * 2 % n]
    distinct, counts = unique.sum_by_tuple(columns, [IdRange(0, n - 1)] * 3, None, HOST)
    order = np.argsort(distinct[0])
    assert all(np.array_equal(a[order], b) for a, b in zip(distinct, columns, strict=True))
    assert (counts == 1).all()
