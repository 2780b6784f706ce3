"""A mapping from clusters to classes, in the user's labels, and the scores derived from it."""

from collections.abc import Iterable, Mapping
from typing import Any, Unpack, override

import numpy as np

from .._backends import HOST, Array, ExecutionContext, get_array_backend, get_context
from .._core import (
    ResolvedOptions,
    check_options,
    make_device_marker,
    make_options,
    to_python_label,
)
from .._inputs.label_encoding import can_be_ids, decode_labels, get_type_name, make_label_array
from .._inputs.label_lookup import match_categories
from .._inputs.sample_vectors import read_codes
from .._kernels.labels.cell_terms import compute_iou
from .._kernels.labels.linear_assignment import find_first_maxima, solve_listed_assignment
from .._primitives import factorize
from .._runtime.torch_compile import break_graph
from .._structures import (
    CLASS_AXIS,
    CLUSTER_AXIS,
    SparseTable,
    SparseTableAxis,
    compute_marginal_sizes,
    get_table_axes,
)
from .lazy_statistics import MatchOn, compute_matching_weights
from .top_k import INHERITED_OPTIONS, TopKOptions, compute_top_k_accuracy


def find_matched_cells(cells: SparseTable, on: MatchOn, *, many_to_one: bool) -> Array:
    """Return the indices of the cells whose cluster maps to their class, sorted by cluster.

    `cells` is an unbatched host table.
    """
    if not (cells.counts.any() or (cells.noise is not None and cells.noise.any())):
        raise ValueError("There are no samples to match. Update the table first.")
    weights = compute_matching_weights(cells, *get_table_axes(cells), on)
    if many_to_one:
        matched_cells = find_best_cells(cells, weights, CLUSTER_AXIS)
    else:
        index = np.flatnonzero(weights > 0)
        matched_cells = index[
            solve_listed_assignment(cells.true[index], cells.pred[index], weights[index])
        ]
    return matched_cells[np.argsort(cells.pred[matched_cells])]


def find_best_cells(cells: SparseTable, weights: Array, axis: int) -> Array:
    """Return, for each class or cluster (`axis`), the index of its cell of maximum weight.

    `weights` has shape (cells.size,). Only positive weights count, and the lowest id wins a tie.
    """
    order = np.lexsort((cells.pred, cells.true))
    order = order[weights[order] > 0]
    ids, codes = factorize(cells.get_ids(axis)[order], HOST)
    return order[find_first_maxima(weights[order], SparseTableAxis(HOST, codes, len(ids)))]


class Matching:
    """A mapping from clusters to classes, as `Contingency.matching` returns it.

    Attributes
    ----------
    mapping : dict
        Cluster label to class label. Clusters without a class are absent.

    Examples
    --------
    >>> table = xm.Contingency().update(["cat", "cat", "dog", "dog"], [7, 7, 7, 3])
    >>> matching = table.matching()
    >>> matching.mapping
    {3: 'dog', 7: 'cat'}
    >>> matching.accuracy(), matching.accuracy(classes=["dog"])
    (0.75, 0.5)
    >>> matching.relabel([3, 7, 7]).tolist()
    ['dog', 'cat', 'cat']
    """

    _table_options: Mapping[str, Any] = {}  # the default is for pickles that lack them

    def __init__(
        self,
        cells: SparseTable,
        context: ExecutionContext,
        many_to_one: bool,
        on: MatchOn,
        options: ResolvedOptions,
    ) -> None:
        """`cells` is an unbatched host table after `separate_special_labels` with `options`."""
        self._table_options = options.select(INHERITED_OPTIONS)
        matched_cells = find_matched_cells(cells, on, many_to_one=many_to_one)
        counts, (_, columns) = HOST.as_float64(cells.counts), get_table_axes(cells)
        class_ids, row = factorize(cells.true, HOST)
        sizes = np.bincount(row, counts if cells.noise is None else counts + cells.noise)
        cluster_sizes = columns.to_cells(compute_marginal_sizes(counts, cells.background, columns))
        # Pickles fix these attribute names. Per non-empty class: its size, its correctly mapped
        # samples (`_hits`), and the total size of the clusters that map to it (`_claimed`).
        self._origin, self._sizes = context, sizes[sizes > 0]
        self._hits, self._claimed = (
            np.bincount(row[matched_cells], x[matched_cells], len(sizes))[sizes > 0]
            for x in (counts, cluster_sizes)
        )
        self._classes = decode_labels(class_ids[sizes > 0], cells.categories[CLASS_AXIS], HOST)
        clusters = decode_labels(cells.pred[matched_cells], cells.categories[CLUSTER_AXIS], HOST)
        targets = decode_labels(cells.true[matched_cells], cells.categories[CLASS_AXIS], HOST)
        self.mapping: dict[Any, Any] = dict(zip(clusters, targets, strict=True))

    @override
    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_origin": make_device_marker(self._origin)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Release 0.2 saved the host backend itself, and could save no other.
        vars(self).update(state, _origin=get_context(get_array_backend(state["_origin"])))

    @override
    def __repr__(self) -> str:
        return f"Matching({len(self.mapping):,} clusters to {len(self._classes):,} classes)"

    def _convert_result(self, value: Array) -> Any:
        with self._origin.scope():
            return self._origin.convert_result(float(value))

    def _select_classes(self, classes: Iterable[Any] | None) -> Array:
        """Return a boolean mask over `self._classes` that selects `classes` (None: all)."""
        if classes is None:
            return np.ones(len(self._classes), bool)
        if isinstance(classes, str):
            raise TypeError(f"classes must be a collection of labels, such as [{classes!r}].")
        backend = get_array_backend(classes)
        labels = list(
            map(to_python_label, classes if backend is None else backend.to_numpy(classes).tolist())
        )
        label_set = set(labels)
        if {bool} == set(map(type, labels)) and not (
            len(label_set) == len(labels) and set(self._classes) <= {0, 1}
        ):
            raise TypeError(
                "classes holds booleans, like a mask of samples. Pass the labels of the classes, "
                "such as np.unique(labels_true[mask])."
            )
        is_selected = np.array([label in label_set for label in self._classes])
        if not is_selected.any():
            raise ValueError(
                f"classes names none that has samples. Those start with {self._classes[:5]}."
            )
        return is_selected

    @break_graph()
    def accuracy(self, classes: Iterable[Any] | None = None) -> Any:
        """Fraction of samples whose cluster maps to their class.

        Parameters
        ----------
        classes : collection of labels, optional
            Count only samples of these classes, such as the new ones in category discovery.
            The mapping stays the one that was found on all samples.
        """
        is_selected = self._select_classes(classes)
        return self._convert_result(self._hits[is_selected].sum() / self._sizes[is_selected].sum())

    @break_graph()
    def compute_top_k_accuracy(
        self, labels_true: Any, logits: Any, k: int = 5, **options: Unpack[TopKOptions]
    ) -> Any:
        """Fraction of samples for which one of the `k` greatest logits maps to their class.

        As in SCAN (Van Gansbeke et al. 2020), clusters without a class are first paired, in order,
        with classes without a cluster. Of equal logits the first ranks highest, so with `k=1` the
        table's own samples give `accuracy`. The logits stay on their device, and so does the
        result.

        Parameters
        ----------
        labels_true : array-like
            The class of each sample. A class that the table has not seen counts as wrong.
        logits : array of shape (..., n_clusters)
            Logits or probabilities. The table's cluster labels must be indices into them.
        k : int
            At most `n_clusters`.
        **options
            `cluster_axis`, `class_axis`, `ignore_label`, `mask` and `sample_weight`, as in
            `Contingency.update`. They default to the table's own options, and `cluster_axis`
            otherwise to -1. The table's background and noise labels apply too.

        Examples
        --------
        >>> classes, logits = ["a", "a", "b", "c"], [[0, 5, 1], [3, 2, 1], [4, 0, 1], [0, 1, 2]]
        >>> matching = xm.Contingency().update(classes, logits, cluster_axis=-1).matching()
        >>> [matching.compute_top_k_accuracy(classes, logits, k) for k in (1, 2)]
        [0.75, 1.0]
        """
        if isinstance(k, bool) or not isinstance(k, int | np.integer) or k < 1:
            raise ValueError(f"k must be a positive integer, not {k!r}.")
        resolved = make_options({"cluster_axis": -1, **self._table_options})
        resolved = resolved.merge(check_options(options, TopKOptions))
        try:
            return compute_top_k_accuracy(
                labels_true, logits, int(k), self.mapping, self._classes, resolved
            )
        except (TypeError, ValueError) as error:  # the shared input checks use the other name
            error.args = (str(error).replace("labels_pred", "logits"),)
            raise

    def _compute_class_iou(self) -> Array:
        """Return each non-empty class's IoU with the union of its clusters: NumPy, (n_classes,)."""
        return compute_iou(self._hits, self._sizes, self._claimed, np)

    @break_graph()
    def iou(self) -> dict[Any, float]:
        """For each class with samples, its IoU with the union of the clusters that map to it."""
        return dict(zip(self._classes, self._compute_class_iou().tolist(), strict=True))

    @break_graph()
    def mean_iou(self, classes: Iterable[Any] | None = None) -> Any:
        """The mean of `iou` over all classes with samples, or over those among `classes`."""
        return self._convert_result(
            np.mean(self._compute_class_iou()[self._select_classes(classes)])
        )

    def _convert_unmatched_label(self, unmatched: Any) -> Any:
        """Return `unmatched` in the type of the class labels. Raises if it equals a class."""
        type_name, unmatched = get_type_name(self._classes[0]), to_python_label(unmatched)
        if type_name in ("str", "bytes") and get_type_name(unmatched) == "int":
            unmatched = str(unmatched) if type_name == "str" else str(unmatched).encode()
        if any(match_categories(unmatched, self._classes, "unmatched")):
            raise ValueError(
                f"unmatched={unmatched!r} is also a class, so clusters without a class would "
                "count as that one. Pass another value."
            )
        return unmatched

    @break_graph()
    def relabel(self, labels_pred: Any, unmatched: Any = -1) -> Any:
        """Replace each cluster label by its class.

        Integer classes are returned in the library and on the device of `labels_pred`, others in
        a NumPy array.

        Parameters
        ----------
        labels_pred : array or list
            Cluster labels of any shape.
        unmatched : label
            The label for clusters without a class. It must not be a class. If the classes are
            strings, an integer is converted to a string.
        """
        context = get_context(get_array_backend(labels_pred))
        with context.scope():
            backend, xp = context.accumulator_backend, context.accumulator_backend.xp
            codes, ids, categories = read_codes(labels_pred, "labels_pred", context)
            clusters = decode_labels(ids, categories, backend)
            if not all(cluster in self.mapping for cluster in clusters):
                unmatched = self._convert_unmatched_label(unmatched)
            lookup = make_label_array(
                [self.mapping.get(cluster, unmatched) for cluster in clusters]
            )
            if not can_be_ids(self._classes) or lookup.dtype != np.int64:
                return lookup[backend.to_numpy(codes)]
            classes = xp.take(backend.from_numpy(lookup), xp.reshape(codes, (-1,)))
            return context.convert_result(xp.reshape(classes, codes.shape))
