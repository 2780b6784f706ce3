"""A cache of what `read_label_pair` resolves, for each signature of a call on GPU arrays.

A signature is the backend, the options, and the dtype, shape, strides and device of each array. It
has a plan if the sizes are declared and reading takes only views. Reading then depends on no value,
and the counting kernel makes every value check.
"""

from typing import Any, NamedTuple

import numpy as np

from .._backends import Array, Backend, get_array_backend, resolve_context
from .._core import ResolvedOptions
from .._kernels.labels.planned_counting import ArrayLayout, BatchPlan, SampleArrays
from .._kernels.labels.table_builder import get_fixed_bounds
from .._runtime.torch_compile import is_compiling
from .._structures.count_table import MAX_DENSE_CELLS
from .conversion import get_dtype_kind
from .label_pairs import collect_label_inputs, read_label_pair

MAX_PLAN_COUNT = 256

_plans: dict[Any, BatchPlan | None] = {}


class PlannedBatch(NamedTuple):
    """The arrays of one call, with the plan of its signature."""

    plan: BatchPlan
    arrays: SampleArrays
    options: ResolvedOptions  # including those that one-hot masks and logits imply


def plan_label_pair(
    labels_true: Any, labels_pred: Any, options: ResolvedOptions
) -> PlannedBatch | None:
    """Return the call with its plan, or None if it has none. Raises as `read_label_pair` does."""
    if (
        type(labels_pred) is np.ndarray
        or (options.n_clusters is None and options.cluster_axis is None)
        or options.contingency is not None
        or is_compiling()
    ):
        return None
    backend = get_array_backend(labels_pred)
    if backend is None or backend.kernel_provider != "triton":
        return None
    arrays = labels_true, labels_pred, options.mask, options.sample_weight, options.groups
    if (description := backend.describe_arrays(arrays)) is None:
        return None
    signature = backend, options.scalar_signature, description
    plan = _plans.get(signature)
    if plan is None and signature not in _plans:
        if len(_plans) >= MAX_PLAN_COUNT:
            _plans.clear()  # atomic, unlike the eviction of one entry
        plan = _plans[signature] = _make_plan(arrays, options)
    if plan is None:
        return None
    implied = plan.implied_options
    return PlannedBatch(plan, arrays, options.replace(**implied) if implied else options)


def _make_plan(arrays: SampleArrays, options: ResolvedOptions) -> BatchPlan | None:
    """Return the plan for the signature of `arrays`, from `read_label_pair`; or None."""
    true, pred, _, _, groups = arrays
    inputs = collect_label_inputs(true, pred, options)
    context = resolve_context(inputs)
    backend = context.kernel_backend
    # Reading would synchronise for undeclared sizes, and copy float labels.
    if (
        (true is not None and options.n_classes is None and options.class_axis is None)
        or (groups is not None and options.n_groups is None)
        or any(
            labels is not None and axis is None and get_dtype_kind(labels, backend) == "f"
            for labels, axis in ((true, options.class_axis), (pred, options.cluster_axis))
        )
    ):
        return None
    with context.scope():
        pair = read_label_pair(inputs, options, context)
    samples, bounds = pair.samples, get_fixed_bounds(pair.declared_bounds)
    if bounds is None or not samples.size or bounds.size > MAX_DENSE_CELLS:
        return None
    for array, view in zip(arrays, samples.arrays, strict=True):
        if array is not None and not _is_view(view, array, backend):
            return None
    batch_shape = (bounds.n_items,) if pair.batch_shape is None else pair.batch_shape
    explicit = options.to_dict()
    return BatchPlan(
        backend,
        samples.map(lambda view: _get_layout(view, backend)),
        bounds,
        batch_shape,
        (bounds.key, batch_shape, pair.categories),
        {name: x for name, x in pair.options.to_dict().items() if name not in explicit},
    )


def _is_view(view: Array, array: Array, backend: Backend) -> bool:
    """Return whether `view` has the dtype of `array`, and starts at its first element."""
    return view.dtype == array.dtype and backend.get_address(view) == backend.get_address(array)


def _get_layout(view: Array, backend: Backend) -> ArrayLayout:
    itemsize = 1 if backend.library == "torch" else view.itemsize
    return ArrayLayout(view.ndim, tuple(view.shape), backend.get_strides(view) or (), itemsize)
