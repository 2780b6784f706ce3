"""`contingency_matrix`: the counts of one call as a plain matrix."""

from typing import Any, Unpack

import numpy as np

from .._backends import HOST_CONTEXT, Array, ExecutionContext, JaxBackend
from .._core import CountingOptions, check_options, expand_options, select_shared_options
from .._inputs.conversion import get_dtype_kind
from .._kernels.labels.formula_evaluation import find_invalid_items
from .._runtime.torch_compile import break_graph
from .._structures import Table, to_dense
from .compact_table import CompactTable
from .error_counts import check_error_counts
from .scoring import can_trace_counting, count_labels


def _can_trace_matrix(labels_true: Any, labels_pred: Any, **options: Any) -> bool:
    is_dense = not options.get("sparse")
    return is_dense and can_trace_counting(labels_true, labels_pred, select_shared_options(options))


@break_graph(unless=_can_trace_matrix)
@expand_options
def contingency_matrix(
    labels_true: Any,
    labels_pred: Any,
    *,
    eps: float | None = None,
    sparse: bool = False,
    dtype: Any = np.int64,
    **options: Unpack[CountingOptions],
) -> Any:
    """Counts of samples, with the sorted classes in rows and the sorted clusters in columns.

    With declared sizes it works under `jax.jit`, `torch.compile` and CUDA graphs. There an
    invalid label cannot raise: all counts of its batch item are -1, which scores NaN. Background
    and noise then have their row and column even without samples.

    Parameters
    ----------
    labels_true, labels_pred : array-like
        The class and the cluster of each sample.
    eps : float, optional
        Added to every count, which makes them floats.
    sparse : bool
        Return a SciPy CSR matrix on the host. A dense one beyond 8 GiB raises MemoryError.
    dtype : dtype
        Of the result. Weighted counts are float64 unless another than the default is given.
    {options}

    Examples
    --------
    >>> xm.contingency_matrix(["a", "a", "b"], [1, 0, 0]).tolist()
    [[1, 1], [1, 0]]
    """
    if eps is not None and sparse:
        raise ValueError("eps would fill every cell, so it cannot be used with sparse=True.")
    resolved_options = check_options(options, CountingOptions)
    table, resolved_options, context = count_labels(labels_true, labels_pred, resolved_options)
    with context.scope():
        if context.input_backend.is_traced or context.input_backend.is_capturing():
            if sparse:
                context.input_backend.check_values_readable("sparse=True", "Omit it.")
            return _get_traced_matrix(table, eps, dtype, context)
        check_error_counts(table, resolved_options)
        compact = CompactTable(table, resolved_options)
        if sparse:
            return compact.to_csr() if dtype is np.int64 else compact.to_csr().astype(dtype)
        return _convert_counts(compact.to_dense("Pass sparse=True."), eps, dtype, context)


def _convert_counts(
    counts: Array,
    eps: float | None,
    dtype: Any,
    context: ExecutionContext,
    is_invalid: Array | None = None,
) -> Array:
    """Return `counts`, plus `eps` or cast to `dtype`, as an array of the input backend.

    `counts` is int64 or float64, on the accumulator backend. The result is -1 where the boolean
    array `is_invalid`, which broadcasts to `counts`, is True.
    """
    backend, input_backend = context.accumulator_backend, context.input_backend
    counts = counts if eps is None else backend.as_float64(counts) + eps
    counts = counts if is_invalid is None else backend.xp.where(is_invalid, -1, counts)
    if eps is not None or dtype is np.int64:
        return input_backend.convert_counts(counts)
    if isinstance(dtype, type | str | np.dtype) and context is not HOST_CONTEXT:
        dtype = getattr(input_backend.xp, np.dtype(dtype).name)
    counts = input_backend.xp.astype(
        counts if backend is input_backend else context.convert_result(counts), dtype
    )
    if is_invalid is not None and get_dtype_kind(counts, input_backend) in "bu":
        raise ValueError(
            f"dtype={dtype} cannot hold the -1 that marks invalid labels under tracing. Pass a "
            "signed integer or a float type."
        )
    return (
        input_backend.restore_sharding(counts) if isinstance(input_backend, JaxBackend) else counts
    )


def _get_traced_matrix(
    table: Table, eps: float | None, dtype: Any, context: ExecutionContext
) -> Array:
    """Return the matrix of a table of declared size, without synchronisation.

    All counts of a batch item with invalid samples are -1.
    """
    xp, shape = context.input_backend.xp, (*table.batch_shape, *table.bounds.shape[1:])
    if (
        isinstance(context.input_backend, JaxBackend)
        and context.input_backend.user_float == np.float32
        and not table.is_weighted
    ):
        dtype = np.int32 if dtype is np.int64 else dtype  # one call's counts fit, and stay exact
    is_invalid = None
    if table.error_counts is not None:
        is_invalid = xp.reshape(
            find_invalid_items(table.error_counts, xp)[0], (*table.batch_shape, 1, 1)
        )
    counts = xp.reshape(to_dense(table, "Declare smaller sizes.").counts, shape)
    return _convert_counts(counts, eps, dtype, context, is_invalid)
