"""Column names of a feature matrix, which must agree between batches."""

from typing import Any

from .._backends import is_instance

type FeatureNames = tuple[str, ...] | None


def read_feature_names(X: Any) -> FeatureNames:
    """Return the column names of a data frame, an Arrow table or a DataArray; otherwise None."""
    if is_instance(X, "xarray", "DataArray"):
        names = X.indexes.get(X.dims[-1]) if X.ndim == 2 else None
    elif hasattr(type(X), "column_names"):  # Arrow's `columns` are the data
        names = X.column_names
    else:
        names = getattr(X, "columns", None)
    return None if names is None else tuple(map(str, names))


def _is_default_range(names: tuple[str, ...]) -> bool:
    """Return whether `names` is "0", "1", ..., as in a DataFrame made from an array."""
    return names == tuple(map(str, range(len(names))))


def merge_feature_names(earlier: FeatureNames, later: FeatureNames) -> FeatureNames:
    """Return the names of two batches of equal width, or raise if their columns do not match.

    Unnamed columns pair by position. So does pandas' default range, with any other set of names.
    """
    if earlier is None or later is None or earlier == later:
        return earlier or later
    if set(earlier) != set(later) and (_is_default_range(earlier) or _is_default_range(later)):
        return later if _is_default_range(earlier) else earlier
    index = next(i for i, name in enumerate(later) if name != earlier[i])
    raise ValueError(
        f"Column {index} of X is {later[index]!r}, but in earlier samples it is "
        f"{earlier[index]!r}. Select the same columns in the same order in every batch, or pass "
        "np.asarray(X) to pair them by position."
    )
