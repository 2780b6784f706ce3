"""Conversion of lists, data frames and arrays of any library to arrays that kernels can read."""

import struct
from collections import defaultdict
from collections.abc import Iterator, Mapping, Set, ValuesView
from contextlib import suppress
from itertools import combinations, count, product
from typing import Any, NamedTuple

import numpy as np

from .._backends import HOST, HOST_CONTEXT, Array, Backend, ExecutionContext, is_array, is_instance
from .._core import is_array_type, unwrap_arrays
from .._primitives import factorize, make_slices


class LabelColumn(NamedTuple):
    """Labels of any shape: numbers, or integer indices into the list `categories`."""

    values: Array
    categories: list[Any] | None = None


def get_dtype_kind(array: Array, backend: Backend) -> str:
    """Return NumPy's kind code ("b", "i", "u", "f" or "c") for the dtype of `array`."""
    if backend.library in ("numpy", "cupy"):
        return array.dtype.kind
    if backend.library == "torch":
        dtype = array.dtype
        if dtype.is_floating_point or dtype.is_complex:
            return "c" if dtype.is_complex else "f"
        return "b" if dtype == backend.xp.bool else "i" if dtype.is_signed else "u"
    kinds = {"bool": "b", "signed integer": "i", "unsigned integer": "u", "real floating": "f"}
    return next((kinds[kind] for kind in kinds if backend.xp.isdtype(array.dtype, kind)), "c")


def is_scipy_sparse(matrix: Any) -> bool:
    return any(is_instance(matrix, "scipy.sparse", name) for name in ("sparray", "spmatrix"))


def is_arrow_table(value: Any) -> bool:
    return any(is_instance(value, "pyarrow", name) for name in ("Table", "RecordBatch"))


def is_arrow_array(value: Any) -> bool:
    return any(is_instance(value, "pyarrow", name) for name in ("Array", "ChunkedArray"))


def is_dask(value: Any) -> bool:
    return hasattr(value, "__dask_graph__")


def unwrap_containers(arguments: dict[str, Any]) -> dict[str, Any]:
    """Return `arguments` with each xarray DataArray replaced by its data.

    Raises ValueError if two pandas or xarray arguments have the same index in different orders.
    """
    indexed = {
        name: value
        for name, value in arguments.items()
        if type(value).__module__.startswith(("pandas", "xarray", "geopandas"))
    }
    for (first_name, first), (name, value) in combinations(indexed.items(), 2):
        if _is_reordered(first, value):
            raise ValueError(
                f"{first_name} and {name} have the same index or dimensions in different orders. "
                f"To pair by name, reorder {name} first; by position, pass {name}.to_numpy()."
            )
    return arguments | {
        name: x.data for name, x in indexed.items() if is_instance(x, "xarray", "DataArray")
    }


def _is_reordered(first: Any, second: Any) -> bool:
    """Return whether two pandas or xarray objects permute the same dimensions or index."""
    dims, other_dims = (x.dims if hasattr(type(x), "dims") else () for x in (first, second))
    if [dim for dim in dims if dim in other_dims] != [dim for dim in other_dims if dim in dims]:
        return True
    return any(
        len(index) == len(other) and not index.equals(other) and index.isin(other).all()
        for index, other in product(_get_indexes(first), _get_indexes(second))
        if not (dims and other_dims) or index.name == other.name
    )


def _get_indexes(value: Any) -> list[Any]:
    """Return the pandas indexes of a pandas or xarray object, except default range indexes."""
    import pandas as pd

    if hasattr(type(value), "indexes"):
        indexes = list(value.indexes.values())
    else:
        indexes = [value.index] if isinstance(value, pd.Series | pd.DataFrame) else []
    return [index for index in indexes if not index.equals(pd.RangeIndex(len(index)))]


def to_numpy(values: Any, argument: str, dtype: Any = None) -> Array:
    """Return `values` as a NumPy array in native byte order. Errors name `argument`."""
    if values is None or isinstance(values, str | Mapping | Set | Iterator):
        description = "None" if values is None else f"a {type(values).__name__}"
        raise TypeError(f"{argument} must be an array or a list, not {description}.")
    if is_scipy_sparse(values):
        raise TypeError(f"{argument} is a sparse matrix. Pass {argument}.toarray().")
    try:
        array = np.asarray(list(values) if isinstance(values, ValuesView) else values, dtype=dtype)
    except (ValueError, TypeError, RuntimeError) as error:
        raise ValueError(
            f"{argument} is not one regular array: {error} {_suggest_ragged_remedy(values)}"
        ) from error
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _suggest_ragged_remedy(sequences: Any) -> str:
    """Return the error hint for `sequences` of unequal length.

    They are batches of labels if values repeat, and otherwise probably lists of group members.
    """
    with suppress(ValueError, TypeError, RuntimeError):
        members = np.concatenate([np.asarray(sequence) for sequence in sequences])
        if members.ndim == 1 and members.dtype.kind != "f" and len(set(members)) == len(members):
            return (
                "No value repeats, as in lists of the members of each group. Give one label per "
                "sample: labels[members] = k for group k. If these are batches, concatenate them."
            )
    return (
        "If these are batches of one data set, concatenate them, or update an accumulator such as "
        "Contingency with each. For one score per item, concatenate them and pass groups=."
    )


def _has_masked_entries(values: Any) -> bool:
    return is_instance(values, "numpy.ma", "MaskedArray") and np.ma.is_masked(values)


def _is_plain_numpy(values: Any, kinds: str) -> bool:
    """Return whether `values` is exactly an ndarray, in native byte order and of one of `kinds`."""
    return type(values) is np.ndarray and values.dtype.kind in kinds and values.dtype.isnative


def _is_native(values: Any, context: ExecutionContext) -> bool:
    """Return whether `values` is an array of a library other than NumPy, so needs no conversion."""
    return context is not HOST_CONTEXT and not isinstance(values, np.ndarray) and is_array(values)


def read_numbers(values: Any, argument: str, context: ExecutionContext) -> Array:
    """Return real `values` (mask, weights, counts, features) as an array of the kernel backend."""
    if context is HOST_CONTEXT and _is_plain_numpy(values, "biuf"):
        return values
    if not _is_native(values, context):
        if _has_masked_entries(values):
            raise ValueError(f"{argument} has masked entries. Fill them first.")
        array = to_numpy(values, argument)
        if array.dtype.kind == "O":  # nullable columns, and Decimal
            array = to_numpy(array.tolist(), argument)
            array = to_numpy(array, argument, np.float64) if array.dtype.kind == "O" else array
        if array.dtype.kind not in "biuf":
            raise TypeError(f"{argument} must hold real numbers, not {array.dtype}.")
        return context.kernel_backend.from_numpy(array)
    if get_dtype_kind(values, context.input_backend) == "c":
        raise TypeError(f"{argument} must hold real numbers, not {values.dtype}.")
    return context.view(values)


def read_column(values: Any, argument: str, context: ExecutionContext) -> LabelColumn:
    """Return labels from any container as an unvalidated column of `context.kernel_backend`."""
    if _is_native(values, context):
        if get_dtype_kind(values, context.input_backend) == "c":
            raise TypeError(f"{argument} holds {values.dtype}. Labels are integers or strings.")
        return LabelColumn(context.view(values))
    column = _read_host_column(values, argument)
    backend = context.kernel_backend
    return (
        column
        if backend is HOST
        else LabelColumn(backend.from_numpy(column.values), column.categories)
    )


def _read_host_column(values: Any, argument: str) -> LabelColumn:
    """Return labels from any host container as a NumPy column, without merging distinct labels."""
    if _is_plain_numpy(values, "biu"):
        return LabelColumn(values)
    if type(values) is not np.ndarray:
        if isinstance(values, ValuesView):
            values = list(values)
        if is_instance(values, "pandas", "DataFrame") and values.shape[1] == 1:
            return _read_host_column(values.iloc[:, 0], argument)
        if is_instance(values, "polars", "DataFrame") and values.width == 1:
            return _read_host_column(values.to_series(), argument)
        if type(values).__module__.startswith("pandas") and _has_pandas_dtype(values):
            return _read_pandas(values)
        if is_instance(values, "polars", "Series"):
            return _read_polars(values, argument)
        if _has_masked_entries(values):
            return encode_objects(np.where(values.mask, None, values.data.astype(object)), argument)
        if isinstance(values, list | tuple) and values and _is_read_as_object(values[0]):
            return encode_objects(np.fromiter(values, object, len(values)), argument)
        if isinstance(values, list | tuple) and values and type(values[0]) is int:
            with suppress(struct.error, TypeError):  # faster than NumPy, and exact
                return LabelColumn(np.frombuffer(struct.pack(f"{len(values)}q", *values), np.int64))
        if is_arrow_array(values) and values.null_count:  # NumPy would round integers to floats
            return encode_objects(np.fromiter(values.to_pylist(), object, len(values)), argument)
    array = to_numpy(values, argument)
    if array.dtype.kind in "biu" or (array.dtype.kind == "f" and hasattr(values, "dtype")):
        return LabelColumn(array)
    if array.dtype.kind in "fUS" and not hasattr(values, "dtype"):
        # NumPy converts large integers to floats and mixed types to strings, which merges labels.
        if array.dtype.kind == "f" and not np.any(np.abs(array) >= np.float64(2**53)):
            return LabelColumn(array)
        array = to_numpy(values, argument, object)
    if array.dtype.kind == "M":  # as Python objects, nanoseconds would become integers
        distinct, codes = factorize(array.astype(np.int64).reshape(-1), HOST)
        return LabelColumn(codes.reshape(array.shape), list(distinct.view(array.dtype)))
    if array.dtype.kind in "US" and array.size >= 1 << 10 and array.itemsize:
        return _encode_strings(array, argument)
    return encode_objects(array, argument)


def _is_read_as_object(label: Any) -> bool:
    """Return whether a list that starts with `label` must bypass NumPy's dtype inference.

    NumPy converts any label beside a string to a string, and cannot read every 0-d tensor.
    """
    return isinstance(label, str) or (is_instance(label, "torch", "Tensor") and not label.ndim)


def _has_pandas_dtype(values: Any) -> bool:
    """Return whether a pandas object is a vector with an extension dtype, such as categorical."""
    return hasattr(values, "factorize") and not isinstance(values.dtype, np.dtype)


def _read_pandas(values: Any) -> LabelColumn:
    """Return a pandas vector with an extension dtype as a column. Nulls get the category None."""
    values = getattr(values, "array", values)
    if hasattr(values, "categories"):
        codes, categories = values.codes, values.categories.tolist()
    elif (
        hasattr(values.dtype, "numpy_dtype")
        and values.dtype.kind in "iub"
        and not values.isna().any()
    ):
        return LabelColumn(values.to_numpy(values.dtype.numpy_dtype))
    else:
        codes, distinct = values.factorize()
        categories = distinct.tolist()
    if codes.size and codes.min() < 0:
        return LabelColumn(
            np.where(codes < 0, np.int64(len(categories)), codes), [*categories, None]
        )
    return LabelColumn(codes, categories)


def _read_polars(values: Any, argument: str) -> LabelColumn:
    """Return a polars Series as a column. Nulls get the category None."""
    import polars as pl

    if values.dtype in (pl.String, pl.Categorical, pl.Enum):
        categories = values.drop_nulls().unique().cast(pl.String).sort()
        codes = (
            values.cast(pl.Enum(categories))
            .to_physical()
            .cast(pl.UInt32)
            .fill_null(len(categories))
        )
        return LabelColumn(codes.to_numpy(), categories.to_list() + [None] * values.has_nulls())
    if values.has_nulls() or str(values.dtype).endswith("Int128"):
        return encode_objects(np.fromiter(values, object, len(values)), argument)
    return _read_host_column(values.to_numpy(), argument)


def _encode_strings(array: Array, argument: str) -> LabelColumn:
    """Return an array of fixed-width strings as a column of codes, by hashing the characters.

    On a hash collision this falls back to `encode_objects`.
    """
    flat = np.ascontiguousarray(array).reshape(-1)
    characters: Array = flat.view(np.uint32 if flat.dtype.kind == "U" else np.uint8).reshape(
        flat.size, -1
    )
    powers = np.cumprod(np.full(characters.shape[1], 0x5851F42D4C957F2D))
    distinct, codes = factorize(np.einsum("ij,j->i", characters, powers), HOST)
    representatives = np.empty(len(distinct), np.int64)
    representatives[codes] = np.arange(len(codes))
    if not np.array_equal(characters[representatives].take(codes, axis=0), characters):
        return encode_objects(array, argument)
    return LabelColumn(codes.reshape(array.shape), flat[representatives].tolist())


def encode_objects(array: Array, argument: str) -> LabelColumn:
    """Return a NumPy array of any dtype as a column of int64 codes of the same shape.

    The categories are in order of first occurrence: hashing is faster than sorting.
    """
    try:
        codes, categories = _factorize_by_hash(array)
    except TypeError:  # NumPy's and JAX's 0-d arrays have no hash
        return LabelColumn(*_factorize_by_value(array, argument))
    # Tensors hash by identity, so categories that are or contain tensors may repeat a value.
    if any(issubclass(kind, tuple) or is_array_type(kind) for kind in set(map(type, categories))):
        merged_codes, categories = _factorize_by_value(
            np.fromiter(categories, object, len(categories)), argument
        )
        codes = merged_codes[codes]
    return LabelColumn(codes, categories)


def _factorize_by_hash(array: Array) -> tuple[Array, list[Any]]:
    """Return int64 codes of `array`'s shape, and the distinct objects that they index."""
    code_by_label: dict[Any, int] = defaultdict(count().__next__)
    flat = array.reshape(-1)
    codes = np.empty(flat.size, np.int64)
    for block in make_slices(flat.size, 1 << 16):
        codes[block] = np.fromiter(map(code_by_label.__getitem__, flat[block].tolist()), np.int64)
    return codes.reshape(array.shape), list(code_by_label)


def _factorize_by_value(array: Array, argument: str) -> tuple[Array, list[Any]]:
    """Return int64 codes and distinct labels of an object array that may hold 1-element arrays."""
    try:
        labels = np.fromiter(map(unwrap_arrays, array.flat), object, array.size)
        return _factorize_by_hash(labels.reshape(array.shape))
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(
            f"{argument} must hold one label per sample, but: {error}. "
            "Pass integers or strings; concatenate batches first."
        ) from error
