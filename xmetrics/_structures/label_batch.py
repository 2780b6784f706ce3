"""The input of the counting kernels: rows of labels, and the bounds of the table to fill."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from .._backends import Array
from .._primitives import IdRange, make_slices

# The columns of a table's `error_counts`, of shape (n_items, ERROR_KIND_COUNT). A sample with an
# invalid group is recorded under item 0. Fractional weights are valid, but rule out some scores.
INVALID_TRUE, INVALID_PRED, INVALID_WEIGHT, INVALID_GROUP, FRACTIONAL = range(5)
ERROR_KIND_COUNT = 5


@dataclass(slots=True)
class LabelBatch:
    """Labels and per-sample arrays, all of shape (outer, inner, columns) and with any strides.

    The first two axes index the rows; having two lets every pair from two stacks of labellings be
    formed without a copy. A batch item consists of `rows_per_item` consecutive rows, unless
    `groups` holds the item of each sample.
    """

    true: Array  # with a fourth axis, it holds a mask for each class
    pred: Array  # with a fourth axis, it holds a logit for each cluster
    mask: Array | None = None
    weights: Array | None = None
    groups: Array | None = None
    ignore: tuple[int, ...] | None = None  # true ids that drop a sample
    rows_per_item: int = 1
    background: int = -1  # the true id of a sample that is in no mask
    noise: int = 0  # the predicted id of a sample whose entries are all 0; 0 is argmax's result
    first_row: int = 0  # the index of a block's first row within the full batch

    @property
    def size(self) -> int:
        """The number of samples."""
        shape = self.true.shape
        return shape[0] * shape[1] * shape[2]

    @property
    def arrays(self) -> tuple[Array | None, ...]:
        return self.true, self.pred, self.mask, self.weights, self.groups

    @property
    def is_encoded(self) -> bool:
        """Whether `true` or `pred` holds masks or logits, which must be decoded to ids."""
        return self.true.ndim == 4 or self.pred.ndim == 4

    def map(self, function: Callable[[Array], Array]) -> LabelBatch:
        """Return a batch with `function` applied to each array, and with `first_row` 0."""
        return LabelBatch(
            function(self.true),
            function(self.pred),
            None if self.mask is None else function(self.mask),
            None if self.weights is None else function(self.weights),
            None if self.groups is None else function(self.groups),
            self.ignore,
            self.rows_per_item,
            self.background,
            self.noise,
        )

    def replace_ids(self, true: Array, pred: Array, ignore: tuple[int, ...] | None) -> LabelBatch:
        """Return a copy with new `true`, `pred` and `ignore`.

        `dataclasses.replace` would take as long as counting a thousand samples.
        """
        return LabelBatch(
            true, pred, self.mask, self.weights, self.groups, ignore,
            self.rows_per_item, self.background, self.noise, self.first_row,
        )  # fmt: skip

    def slice_block(self, outer: slice, inner: slice, columns: slice) -> LabelBatch:
        """Return the samples within these slices of the three axes, with `first_row` set."""
        block = self.map(lambda array: array[outer, inner, columns, ...])
        block.first_row = (outer.start or 0) * self.true.shape[1] + (inner.start or 0)
        return block

    def split_blocks(self, size: int) -> list[LabelBatch]:
        """Return blocks of at most `size` labels, or `size` entries of masks or logits."""
        size = max(size // max((1, *self.true.shape[3:], *self.pred.shape[3:])), 1)
        if self.size <= size:
            return [self]
        outer_count, inner_count, column_count = self.true.shape[:3]
        return [
            self.slice_block(outer, inner, columns)
            for outer in make_slices(outer_count, 1)
            for inner in make_slices(inner_count, max(1, size // column_count))
            for columns in make_slices(column_count, size)
        ]


@dataclass(slots=True)
class TableBounds:
    """The shape of a table, and the ids of its first row (class) and first column (cluster)."""

    n_items: int
    first_class: int
    n_rows: int
    first_cluster: int
    n_columns: int
    is_measured: bool = False  # computed from the labels, so none is out of bounds

    @staticmethod
    def from_ranges(n_items: int, classes: IdRange, clusters: IdRange) -> TableBounds:
        return TableBounds(n_items, classes.low, classes.size, clusters.low, clusters.size)

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.n_items, self.n_rows, self.n_columns

    @property
    def size(self) -> int:
        return self.n_items * self.n_rows * self.n_columns

    @property
    def key(self) -> tuple[int, ...]:
        """A tuple that identifies the bounds, ignoring `is_measured`."""
        return self.n_items, self.first_class, self.n_rows, self.first_cluster, self.n_columns

    @property
    def ranges(self) -> tuple[IdRange, IdRange, IdRange]:
        """The id ranges of the items, the classes and the clusters."""
        return (
            IdRange(0, self.n_items - 1),
            IdRange(self.first_class, self.first_class + self.n_rows - 1),
            IdRange(self.first_cluster, self.first_cluster + self.n_columns - 1),
        )

    def compute_cell_index(self, item: Array | None, true: Array, pred: Array) -> Array:
        """Return the index in the flattened table of each cell with these integer ids.

        `item`, `true` and `pred` must broadcast to the shape of `true`. `item` is None for item 0.
        """
        index = (true - self.first_class if self.first_class else true) * self.n_columns
        index += pred - self.first_cluster if self.first_cluster else pred
        if item is not None:
            index += item * (self.n_rows * self.n_columns)
        return index
