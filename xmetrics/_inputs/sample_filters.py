"""Applying `ignore_label` to a `LabelBatch`, and encoding the labels of the kept samples."""

from dataclasses import replace
from typing import Any

from .._backends import Backend
from .._core import ResolvedOptions
from .._kernels.labels.histogram import compute_keep_mask
from .._primitives import combine_masks
from .._structures import LabelBatch
from .conversion import LabelColumn
from .label_encoding import are_ids, encode_labels, encode_large_unsigned, is_integer_column
from .label_lookup import find_signed_id, mask_other_labels
from .sample_options import check_declared_labels

# Each argument that may hold labels, its field of `LabelBatch`, and its size option.
_LABEL_ARGUMENTS = (
    ("labels_true", "true", "n_classes"),
    ("labels_pred", "pred", "n_clusters"),
    ("groups", "groups", "n_groups"),
)


def encode_batch_labels(
    samples: LabelBatch,
    categories: dict[str, list[Any] | None],
    options: ResolvedOptions,
    backend: Backend,
) -> tuple[list[Any] | None, ...]:
    """Apply `ignore_label`, and replace the labels in `samples` by validated ids, in place.

    `categories` has an entry for each argument that holds labels rather than one-hot masks or
    logits. Returns the sorted categories of groups, classes and clusters, each None for integers.
    """
    unencoded = {
        argument: LabelColumn(getattr(samples, field), categories[argument])
        for argument, field, _ in _LABEL_ARGUMENTS
        if argument in categories
        and (categories[argument] is not None or not are_ids(getattr(samples, field), backend))
    }
    if options.ignore_label is not None and samples.size:
        true = (
            LabelColumn(samples.true, categories["labels_true"])
            if "labels_true" in categories
            else None
        )
        _apply_ignore_label(samples, options.ignore_label, true, bool(unencoded), backend)
    if not unencoded:
        return None, None, None

    are_all_integers = all(is_integer_column(column, backend) for column in unencoded.values())
    # `samples.ignore` is set here only for one-hot masks, which are not decoded yet.
    keep = None if are_all_integers else compute_keep_mask(replace(samples, ignore=None), backend)
    sorted_categories = {}
    for argument, field, size_option in _LABEL_ARGUMENTS:
        if argument in unencoded:
            size = getattr(options, size_option)
            labels = encode_labels(unencoded[argument], keep, argument, size is not None, backend)
            check_declared_labels(labels.categories, argument, size_option, size)
            if size is None and argument != "groups":
                labels = encode_large_unsigned(labels, backend)
            setattr(samples, field, labels.values)
            sorted_categories[argument] = labels.categories
    return (
        sorted_categories.get("groups"),
        sorted_categories.get("labels_true"),
        sorted_categories.get("labels_pred"),
    )


def list_ignored_labels(ignored: Any, categories: list[Any] | None) -> list[Any]:
    """Return the labels that `ignore_label` names. A tuple is one label only among tuples."""
    is_tuple_of_labels = type(ignored) is tuple and not (
        categories and type(categories[0]) is tuple
    )
    return list(ignored) if is_tuple_of_labels or isinstance(ignored, list) else [ignored]


def _apply_ignore_label(
    samples: LabelBatch,
    ignored: Any,
    true: LabelColumn | None,
    needs_encoding: bool,
    backend: Backend,
) -> None:
    """Make `samples` drop the true labels in `ignored`, in place.

    Kernels drop the ids in `samples.ignore` as they count. If any argument `needs_encoding`, the
    samples go into `samples.mask` instead, so that they are not validated. `true` is None for
    one-hot masks.
    """
    ignored = list_ignored_labels(ignored, true and true.categories)
    if true is None or not needs_encoding:
        ids = [find_signed_id(label, "ignore_label", backend) for label in ignored]
        samples.ignore = tuple([i for i in ids if i is not None]) or None
        return
    for label in ignored:
        samples.mask = combine_masks(
            samples.mask, mask_other_labels(label, true, "ignore_label", backend)
        )
