"""Error messages for the invalid samples that a table's `error_counts` records."""

from .._core import ResolvedOptions
from .._inputs.sentinels import SENTINEL_OPTIONS, list_sentinels
from .._structures import INVALID_GROUP, INVALID_PRED, INVALID_TRUE, INVALID_WEIGHT, Table

_DROP_HINT = "or drop those samples with mask= or ignore_label="


def sum_error_counts(table: Table) -> list[int]:
    """Return the number of invalid samples of each error kind, summed over all items."""
    return table.backend.to_numpy(table.backend.xp.sum(table.error_counts, axis=0)).tolist()


def check_error_counts(table: Table, options: ResolvedOptions) -> None:
    """Raise ValueError if `table` has recorded invalid samples. Synchronises with the device."""
    if table.error_counts is None:
        return
    totals = sum_error_counts(table)
    templates = {
        INVALID_TRUE: "labels_true has masks that are neither 0 nor 1 in {} sample(s). "
        "Threshold them."
        if options.class_axis is not None
        else _make_range_message("labels_true", "n_classes", options),
        INVALID_PRED: "labels_pred is NaN in {} sample(s). "
        f"Check the model's output, {_DROP_HINT}."
        if options.cluster_axis is not None
        else _make_range_message("labels_pred", "n_clusters", options),
        INVALID_WEIGHT: "sample_weight is negative, infinite or NaN in {} sample(s). "
        f"Use weights of 0 or more, {_DROP_HINT}.",
        INVALID_GROUP: f"groups is outside [0, n_groups={table.bounds.n_items}) in {{}} sample(s). "
        f"Number the groups from 0, increase n_groups, {_DROP_HINT}.",
    }
    messages = [
        template.format(totals[kind]) for kind, template in templates.items() if totals[kind]
    ]
    if messages:
        raise ValueError(" ".join(messages))


def _make_range_message(argument: str, option: str, options: ResolvedOptions) -> str:
    """Return the message for labels outside their declared range, with `{}` for the count.

    `option` names the declared size of `argument`: "n_classes" or "n_clusters".
    """
    size = getattr(options, option)
    bounds = f"[0, {option}{'' if size is None else f'={size}'})"
    message = (
        f"{argument} is outside {bounds} in {{}} sample(s). "
        f"Increase {option}, omit it, {_DROP_HINT}."
    )
    # The counters do not record the dtype, so this cause can only be suggested.
    for name, label in list_sentinels(options, SENTINEL_OPTIONS[argument]):
        if not 0 <= label < 128:  # every integer dtype holds those
            return (
                f"{message} Samples count here too if a cast has wrapped {name}={label}, as -1 "
                f"becomes 255 in uint8. Then pass the wrapped value as {name}."
            )
    return message
