"""Inclusive ranges of integer ids."""

from __future__ import annotations

from typing import NamedTuple

INT64_MIN, INT64_MAX = -(1 << 63), (1 << 63) - 1


class IdRange(NamedTuple):
    """The ids from `low` to `high` inclusive; empty if `low > high`."""

    low: int
    high: int

    @property
    def size(self) -> int:
        return max(0, self.high - self.low + 1)

    def union(self, other: IdRange) -> IdRange:
        """Return the smallest range that contains this range and `other`."""
        if not self.size or not other.size:
            return self if self.size else other
        return IdRange(min(self.low, other.low), max(self.high, other.high))


EMPTY_RANGE = IdRange(0, -1)
