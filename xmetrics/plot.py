"""Plots of tables, silhouettes and sweeps. Each draws on `ax`, or new axes, and returns it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import LinearSegmentedColormap, PowerNorm
from matplotlib.ticker import EngFormatter, MaxNLocator

from ._backends import HOST, Array, get_array_backend, get_context
from ._contingency.contingency import Contingency
from ._core import check_choice, divide_safely, find_score, is_registered
from ._evaluate import evaluate_internal
from ._inputs.label_encoding import decode_labels
from ._inputs.natural_sort import argsort_naturally, get_category_order
from ._inputs.sample_vectors import read_ids
from ._report import Report, format_label, make_key_array, orient_score

__all__ = ["contingency", "silhouette", "sweep"]

CHARACTER_WIDTH, LINE_SPACING = 0.7, 1.25  # in font sizes
MIN_CELL_FONT_SIZE, MAX_CELL_FONT_SIZE, MIN_TICK_FONT_SIZE = 4.5, 9, 7  # in points
MAX_ANNOTATED_SIZE = 20  # rows and columns whose counts still fit their cells
MAX_IMAGE_SIZE = 200  # per side; larger tables are pooled, so that the diagonal stays visible
MAX_BANDS = 1500  # of a silhouette plot, over all clusters
MAX_LEGEND_ENTRY_LENGTH = 26  # characters per entry of a two-column legend
MIN_LOG_SCALE_RATIO = 50  # of the greatest key of a sweep to the least
LEGEND_STYLE: dict[str, Any] = {
    "loc": "lower left",
    "bbox_to_anchor": (0, 1),  # above the axes, where it hides no data
    "borderaxespad": 0,
    "frameon": False,
    "fontsize": "small",
}


def _to_numpy(values: Any) -> Array:
    return np.asarray((get_array_backend(values) or HOST).to_numpy(values))


def _get_axes(ax: Axes | None) -> Axes:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def _get_axis_length(axis: Any) -> float:
    """Return the length of a matplotlib axis in points, minus room for the other's labels."""
    box = axis.axes.bbox
    return 0.85 * (box.width if axis.axis_name == "x" else box.height) * 72 / axis.figure.dpi


def _set_tick_labels(axis: Any, positions: Array, labels: Sequence[Any]) -> None:
    """Put ticks at as many of the ascending `positions` as fit, rotating wide `labels`.

    The font shrinks, down to `MIN_TICK_FONT_SIZE`, if all ticks then fit.
    """
    texts = [format_label(label, max_length=24) for label in labels]
    font_size = axis.get_major_ticks(1)[0].label1.get_size()
    if len(positions) > 1:
        min_gap = _get_axis_length(axis) * np.diff(positions).min() / (positions[-1] - positions[0])
        fitting_size = 0.99 * min_gap / LINE_SPACING
        if fitting_size >= MIN_TICK_FONT_SIZE:
            font_size = min(font_size, fitting_size)
    length = _get_axis_length(axis) / font_size  # in line heights
    is_rotated = (
        axis.axis_name == "x" and len(texts) * max(map(len, texts)) * CHARACTER_WIDTH > length
    )
    min_spacing, visible = LINE_SPACING * abs(positions[-1] - positions[0]) / length, [0]
    for index, position in enumerate(positions[1:], 1):
        if position - positions[visible[-1]] >= min_spacing:
            visible.append(index)
    # Labels are text: "$" must not start a formula.
    style = {"parse_math": False, "usetex": False, "rotation": 90 * is_rotated, "size": font_size}
    axis.set_ticks(positions[visible], [texts[index] for index in visible], **style)


def _format_cell(value: float) -> str:
    """Return a count in full below 100,000, and any other value with three significant digits."""
    if value < 1e5 and (value >= 100 or value % 1 == 0):
        return f"{value:.0f}"
    return EngFormatter(sep="")(float(f"{value:.3g}")) if value >= 1e5 else f"{value:.3g}"


def _fit_cell_texts(
    values: Array, cell_width: float, are_fractions: bool
) -> tuple[list[str], float]:
    """Return the texts of `values`, and the font size at which they fit `cell_width` points.

    Fractions are cut to two decimals, as in ".25", if they would otherwise be illegible.
    """

    def compute_font_size(texts: list[str]) -> float:
        return min(MAX_CELL_FONT_SIZE, cell_width / (CHARACTER_WIDTH * max(map(len, texts))))

    texts = [_format_cell(value) for value in values]
    if are_fractions and compute_font_size(texts) < MIN_TICK_FONT_SIZE:
        texts = [f"{value:.2f}".removeprefix("0").replace("1.00", "1") for value in values]
    return texts, compute_font_size(texts)


def _compute_diagonal_order(
    table: Contingency, classes: list[Any], clusters: list[Any]
) -> tuple[Array, Array]:
    """Return permutations of `classes` and `clusters` that put matched pairs on the diagonal.

    Unmatched classes and clusters come last, the clusters in the order of their majority class.
    """
    one_to_one, many_to_one = table.matching().mapping, table.matching(many_to_one=True).mapping
    matched = set(one_to_one.values())
    rows = sorted(range(len(classes)), key=lambda i: classes[i] not in matched)
    row_by_class = {classes[i]: row for row, i in enumerate(rows)}

    def get_column_key(j: int) -> tuple[bool, float]:
        label = clusters[j]
        return label not in one_to_one, row_by_class.get(
            one_to_one.get(label, many_to_one.get(label)), math.inf
        )

    return np.array(rows), np.array(sorted(range(len(clusters)), key=get_column_key))


def contingency(
    labels_true: Any,
    labels_pred: Any = None,
    *,
    normalize: Literal["true", "pred"] | None = None,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """The table as a heat map, with matched clusters on the diagonal.

    Parameters
    ----------
    labels_true : array-like or Contingency
        The classes, or an unbatched table.
    labels_pred : array-like
        The clusters, unless a table is given.
    normalize : {"true", "pred"}, optional
        Show each cell as a fraction of its class ("true") or its cluster ("pred"), so that rare
        ones are visible.
    ax : matplotlib Axes, optional
    **options
        `mask`, `ignore_label` and `sample_weight`, for labels.
    """
    if normalize is not None:
        check_choice("normalize", normalize, ("true", "pred"))
    table = labels_true
    if not isinstance(table, Contingency):
        table = Contingency().update(labels_true, labels_pred, **options)
    elif labels_pred is not None or options:
        raise TypeError("A Contingency is already counted. Pass it alone, or pass labels.")
    classes, clusters = _to_numpy(table.classes).tolist(), _to_numpy(table.clusters).tolist()
    rows, columns = _compute_diagonal_order(table, classes, clusters)
    cells = table.sparse_counts()[rows][:, columns].tocoo()
    block_height, block_width = (math.ceil(n / MAX_IMAGE_SIZE) for n in cells.shape)
    image = np.zeros((math.ceil(len(rows) / block_height), math.ceil(len(columns) / block_width)))
    np.add.at(image, (cells.row // block_height, cells.col // block_width), cells.data)
    if normalize is not None:
        image = divide_safely(image, image.sum(axis=int(normalize == "true"), keepdims=True), np)

    ax = _get_axes(ax)
    norm = PowerNorm(0.5, 0, image.max())
    colormap = LinearSegmentedColormap.from_list(
        "counts", plt.get_cmap("Blues")(np.linspace(0.08, 1))
    )
    heat_map = ax.imshow(
        np.ma.masked_equal(image, 0),
        cmap=colormap,
        norm=norm,
        aspect="auto",
        interpolation="nearest",
        extent=(
            -0.5,
            image.shape[1] * block_width - 0.5,
            image.shape[0] * block_height - 0.5,
            -0.5,
        ),
    )
    pooling_note = (
        f" in each block of {block_height} x {block_width} cells"
        if block_height * block_width > 1
        else ""
    )
    quantity = {None: "samples", "true": "fraction of the class", "pred": "fraction of the cluster"}
    ax.figure.colorbar(heat_map, ax=ax, label=quantity[normalize] + pooling_note)
    if max(cells.shape) <= MAX_ANNOTATED_SIZE:
        values = image[cells.row, cells.col]
        cell_width = _get_axis_length(ax.xaxis) / len(columns)
        texts, font_size = _fit_cell_texts(values, cell_width, normalize is not None)
        if font_size >= MIN_CELL_FONT_SIZE:
            for i, j, value, text in zip(cells.row, cells.col, values, texts, strict=True):
                colour = "white" if norm(value) > 0.6 else "black"
                ax.text(j, i, text, ha="center", va="center", color=colour, size=font_size)
    _set_tick_labels(ax.yaxis, np.arange(len(rows)), [classes[i] for i in rows])
    _set_tick_labels(ax.xaxis, np.arange(len(columns)), [clusters[j] for j in columns])
    ax.set(
        xlabel="cluster",
        ylabel="class",
        xlim=(-0.5, len(columns) - 0.5),
        ylim=(len(rows) - 0.5, -0.5),
    )
    return ax


def silhouette(X: Any, labels: Any, *, ax: Axes | None = None, **options: Any) -> Axes:
    """Each point's silhouette, sorted within its cluster, and their mean.

    Parameters
    ----------
    X, labels, **options
        As for `silhouette_samples`.
    ax : matplotlib Axes, optional
    """
    values = _to_numpy(
        evaluate_internal(X, labels, "silhouette_samples", **options)["silhouette_samples"]
    )
    kept = ~np.isnan(values)
    if not kept.any():
        raise ValueError("No sample has a silhouette. Pass a clustering of two or more clusters.")
    context = get_context(get_array_backend(labels))
    with context.scope():
        ids, cluster_labels = read_ids(
            labels, "labels", context, context.accumulator_backend.from_numpy(kept)
        )
        ids, codes = np.unique(_to_numpy(ids).ravel()[kept], return_inverse=True)
    cluster_labels, values = decode_labels(ids, cluster_labels, HOST), values[kept]
    order = argsort_naturally(cluster_labels, get_category_order(labels))
    cluster_labels, codes = [cluster_labels[i] for i in order], np.argsort(order)[codes]
    weights = options.get("sample_weight")
    weights = np.broadcast_to(_to_numpy(1.0 if weights is None else weights).ravel(), kept.shape)
    mean = np.average(values, weights=weights[kept])
    sizes = np.bincount(codes)
    starts = np.cumsum(sizes) - sizes
    y_offsets = starts + np.arange(len(sizes)) * 0.15 * sizes.mean()
    sorted_values = values[np.lexsort((-values, codes))]
    polygons = []
    for start, y_offset, size in zip(starts, y_offsets, sizes.tolist(), strict=True):
        edges = np.linspace(0, size, min(size, max(MAX_BANDS * size // len(values), 2)) + 1)
        band_samples = np.linspace(0, size - 1, len(edges) - 1).round().astype(int)
        outline = np.concatenate([[0], np.repeat(sorted_values[start + band_samples], 2), [0]])
        polygons.append(np.column_stack([outline, y_offset + np.repeat(edges, 2)]))

    ax = _get_axes(ax)
    ax.add_collection(
        PolyCollection(polygons, facecolors=[f"C{i % 10}" for i in range(len(polygons))])
    )
    ax.axvline(0, color="grey", linewidth=0.8)
    ax.axvline(mean, color="black", linestyle="--", label=f"mean {mean:.3f}")
    ax.autoscale_view()
    ax.set(xlabel="silhouette", ylabel="cluster", ylim=(y_offsets[-1] + sizes[-1], 0))
    _set_tick_labels(ax.yaxis, y_offsets + sizes / 2, cluster_labels)
    ax.legend(**LEGEND_STYLE)
    return ax


def _make_report(results: Mapping[Any, Mapping[str, Any]]) -> Report:
    """Return a dict of score dicts as a `Report`, with NaN for fallbacks of internal indices."""
    keys = list(results)
    if not keys or not all(
        isinstance(row, Mapping) and row.keys() == results[keys[0]].keys()
        for row in results.values()
    ):
        raise ValueError(
            "results must be what compare returns, or map each key to a dict of the same scores."
        )
    report = Report(labelling=make_key_array(keys))
    for name in results[keys[0]]:
        values = report[name] = np.array([float(row[name]) for row in results.values()])
        score = find_score(name) if is_registered(name) else None
        # Only its value identifies a fallback. A real index hardly ever equals its worst value.
        if score and score.kind != "label" and score.undefined and score.fallback != score.high:
            values[values == score.fallback] = np.nan
    return report


def _is_geometric(keys: Array) -> bool:
    """Return whether the ascending `keys` span a wide range, more evenly on a log scale."""
    if keys[0] <= 0 or keys[-1] / keys[0] < MIN_LOG_SCALE_RATIO:
        return False
    linear_gaps, log_gaps = np.diff(keys), np.diff(np.log(keys))
    return bool(log_gaps.max() / log_gaps.sum() < linear_gaps.max() / linear_gaps.sum())


def sweep(results: Report | Mapping[Any, Mapping[str, Any]], *, ax: Axes | None = None) -> Axes:
    """The scores of several labellings, with the best value of each circled.

    Unless all lie in [-1, 1] by definition, each is drawn from its worst (0) to its best (1).
    Undefined values are left out. Keys such as 0.01, 0.1, 1 get a logarithmic axis.

    Parameters
    ----------
    results : Report or dict
        What `compare` returned, or a dict from each number of clusters (or other key) to what
        `evaluate` or `evaluate_internal` returned for it.
    ax : matplotlib Axes, optional

    Examples
    --------
    >>> candidates = {0.5: [0, 0, 1, 1], 1.0: [0, 0, 1, 2]}
    >>> ax = sweep(xm.compare(candidates, ["silhouette"], X=[[0], [1], [4], [5]]))
    >>> ax.get_legend().get_texts()[0].get_text()
    'silhouette: 0.746 at 0.5'
    """
    report = results if isinstance(results, Report) else _make_report(results)
    if "labelling" not in report:
        raise ValueError("results is a report on one clustering. Pass what compare returns.")
    keys, names = (
        report["labelling"],
        [name for name in report if name not in ("labelling", "n_clusters")],
    )
    are_numbers = keys.dtype.kind in "iuf"
    order = np.argsort(keys, kind="stable") if are_numbers else np.arange(len(keys))
    positions = keys[order] if are_numbers else order
    are_bounded = all(
        is_registered(name) and find_score(name).low >= -1 and find_score(name).high <= 1
        for name in names
    )
    is_rescaled = len(names) > 1 and not are_bounded
    ax, lines, entries = _get_axes(ax), [], []
    for name in names:
        values = report[name]
        oriented = np.ma.masked_invalid(orient_score(name, values))
        y_values, summary = values, "undefined"
        if is_rescaled and oriented.count():
            y_values = 1 - ((oriented.max() - oriented) / (np.ma.ptp(oriented) or 1)).filled(np.nan)
        lines += ax.plot(
            positions, y_values[order], marker=".", linestyle="-" if are_numbers else ":"
        )
        if oriented.count():
            best, colour = oriented.argmax(), lines[-1].get_color()
            best_x = keys[best] if are_numbers else best
            area = (8 + 3 * len(lines)) ** 2  # circles around the same point stay distinct
            ax.scatter(
                best_x, y_values[best], area, facecolors="none", edgecolors=colour, clip_on=False
            )
            summary = f"{values[best]:.3g} at {format_label(keys[best])}"
        entries.append(f"{name}: {summary}")
    legend = ax.legend(
        lines,
        entries,
        ncols=2 if all(len(entry) <= MAX_LEGEND_ENTRY_LENGTH for entry in entries) else 1,
        **LEGEND_STYLE,
    )
    for text in legend.get_texts():
        text.set(parse_math=False, usetex=False)
    are_integers = keys.dtype.kind in "iu"
    if are_numbers and _is_geometric(positions):
        ax.set_xscale("log")
    elif are_integers:
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    elif not are_numbers:
        _set_tick_labels(ax.xaxis, positions, keys.tolist())
    are_counts = are_integers and np.all(keys == report.get("n_clusters", keys))
    ax.margins(y=0.08)
    ax.set_xlabel("number of clusters" if are_counts else "labelling")
    ax.set_ylabel("worst (0) to best (1)" if is_rescaled else "score")
    return ax
