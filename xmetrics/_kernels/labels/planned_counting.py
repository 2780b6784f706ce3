"""Counting and scoring from a `BatchPlan`: one launch on the user's arrays, without views.

These kernels only save host time, so their portable bodies decline. They return None, as does any
call that the plan cannot serve, and the caller then counts and scores with the other kernels.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..._backends import Array, Backend
from ..._core import Request
from ..._runtime.dispatch import kernel
from ..._structures import DenseTable, LabelBatch, TableBounds

# The arguments behind `LabelBatch.arrays`, in the user's shapes. Without labels_true it is None.
type SampleArrays = tuple[Array | None, ...]


class ArrayLayout(NamedTuple):
    """The attributes of an array from which a launch is prepared."""

    ndim: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    itemsize: int  # the unit of `strides`: 1 if they count elements


@dataclass(slots=True, eq=False)
class BatchPlan:
    """How to count any arrays of one call signature into a table with declared bounds."""

    backend: Backend
    samples: LabelBatch  # of `ArrayLayout`s: views that start at their argument's first element
    bounds: TableBounds
    batch_shape: tuple[int, ...]
    table_layout: tuple[Any, ...]  # (bounds.key, batch_shape, categories) of the batch's table
    implied_options: dict[str, Any]  # those that masks and logits add to the call's
    launches: dict[Any, Any] = field(default_factory=dict)  # the provider's cache


@kernel("triton")
def accumulate_planned_batch(
    plan: BatchPlan, arrays: SampleArrays, table: DenseTable, backend: Backend
) -> bool | None:
    """Add `arrays` to `table` as `accumulate_cooccurrences` does, and return True."""
    return None


@kernel("triton")
def score_planned_batch(
    plan: BatchPlan,
    arrays: SampleArrays,
    request: Request,
    table: DenseTable | None,
    backend: Backend,
) -> dict[str, Array] | None:
    """Return `evaluate_table_formulas` of the table of `arrays`, in the shape `plan.batch_shape`.

    The same launch adds the batch to `table`, unless that is None.
    """
    return None


@kernel("triton")
def sum_planned_scores(
    plan: BatchPlan, arrays: SampleArrays, request: Request, backend: Backend
) -> tuple[Array, Array] | None:
    """Return the float64 sum of `score_planned_batch` over the items, and their int64 number.

    Both have shape (n_queries,). An item whose score is NaN is skipped, unless it has an invalid
    sample.
    """
    return None
