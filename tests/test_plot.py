"""The contingency, silhouette and sweep plots."""

import itertools

import matplotlib.pyplot as plt
import numpy as np
import pytest
from support.helpers import make_blobs, make_labels

import xmetrics as xm
from xmetrics import plot

plt.switch_backend("agg")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_matched_clusters_lie_on_the_diagonal(backend):
    true, pred = make_labels(2000, 6, 8)
    ax = plot.contingency(backend(true), backend(7 - pred))
    assert ax.images[0].get_array().argmax(1).tolist() == list(range(6))
    assert [label.get_text() for label in ax.get_xticklabels()][:6] == list("765432")


def test_many_clusters_are_pooled_without_loss():
    true, pred = make_labels(50_000, 1001)
    ax = plt.subplots()[1]
    assert plot.contingency(xm.Contingency().update(true, -pred), ax=ax) is ax
    image = ax.images[0].get_array()
    assert (image.shape, image.sum()) == ((167, 167), 50_000)
    assert np.trace(image) > 24_000


@pytest.mark.parametrize("plot_name", ["contingency", "silhouette", "sweep"])
def test_labels_are_not_parsed_as_mathtext(plot_name):
    names = [r"$\broken{$", "_b", "$x$"]
    X, y = make_blobs(30, 2, 3)
    y = np.array(names)[y]
    arguments = {
        "contingency": (y, y),
        "silhouette": (X, y),
        "sweep": ({2: dict.fromkeys(names, 0), 3: dict.fromkeys(names, 1)},),
    }
    ax = getattr(plot, plot_name)(*arguments[plot_name])
    ax.figure.canvas.draw()  # raises if it parses a formula
    texts = ax.get_legend().get_texts() if plot_name == "sweep" else ax.get_yticklabels()
    assert {text.get_text().split(":")[0] for text in texts} == set(names)


def test_the_silhouette_plot_shows_the_mean_and_each_cluster(backend):
    X, y = make_blobs(5000, 2, 3)
    ax, values = plot.silhouette(backend(X), backend(y)), xm.silhouette_samples(X, y)
    assert ax.lines[-1].get_xdata()[0] == pytest.approx(values.mean())
    ax.figure.canvas.draw()
    assert ax.get_legend().get_window_extent().y0 >= ax.get_window_extent().y1 - 1
    for k, path in enumerate(ax.collections[0].get_paths()):
        assert path.vertices[:, 0].max() == pytest.approx(values[y == k].max())


def test_sweep_marks_the_best_of_each_score(backend):
    X, y = make_blobs(200, 5, 4, spread=0.1)
    candidates = {1: 0 * y, 2: y // 2, 4: y, 8: 2 * y + np.arange(200) % 2}
    ax = plot.sweep(
        {k: xm.evaluate_internal(backend(X), backend(c)) for k, c in candidates.items()}
    )
    assert [marker.get_offsets()[0].tolist() for marker in ax.collections] == [[4, 1]] * 3


@pytest.mark.parametrize(
    ("keys", "position"),
    [([0.1, 2, 0.5, 0.7], 0.5), ([(1, "a"), (2, "a"), (1, "b"), (2, "b")], 2), (list("dcba"), 2)],
)
def test_sweep_draws_a_report_for_any_keys(keys, position):
    X, y = make_blobs(200, 5, 4, spread=0.1)
    candidates = dict(zip(keys, [0 * y, y // 2, y, np.arange(200)], strict=True))
    ax = plot.sweep(xm.compare(candidates, ["DB", "CH", "ari"], X=X, labels_true=y))
    assert [marker.get_offsets()[0].tolist() for marker in ax.collections] == [[position, 1]] * 3
    assert [np.isnan(line.get_ydata()).sum() for line in ax.lines] == [2, 2, 0]
    assert np.all(np.diff(ax.lines[0].get_xdata()) > 0)
    ax.figure.canvas.draw()
    assert ax.get_legend().get_window_extent().y0 >= ax.get_window_extent().y1 - 1


def test_sweep_omits_fallbacks_and_scores_that_are_never_defined():
    ax = plot.sweep({1: {"SI": -1, "DB": 1e10}, 2: {"SI": 0.5, "DB": 1e10}})
    np.testing.assert_equal([line.get_ydata() for line in ax.lines], [[np.nan, 1], [np.nan] * 2])
    assert ax.get_legend().get_texts()[1].get_text() == "DB: undefined"


@pytest.mark.parametrize(
    "results",
    [{}, {2: 0.5}, {2: {"ari": 1}, 3: {}}, xm.cluster_report([[0], [1]], [0, 1])],
    ids=["empty", "scalars", "unequal keys", "cluster report"],
)
def test_sweep_raises_for_other_results(results):
    with pytest.raises(ValueError, match="what compare returns"):
        plot.sweep(results)


def test_a_silhouette_plot_shows_the_samples_that_were_scored():
    X, y = make_blobs(240, 2, 12)
    names = np.where(np.arange(240) < 9, "-1", y.astype(str))
    options = {"noise_label": "-1", "mask": np.arange(240) % 5 > 0, "sample_weight": 1 + y % 3}
    ax = plot.silhouette(X, names, **options)
    assert ax.lines[-1].get_xdata()[0] == pytest.approx(xm.silhouette_score(X, names, **options))
    assert [label.get_text() for label in ax.get_yticklabels()] == list(map(str, range(12)))


@pytest.mark.parametrize(
    ("counts", "normalize", "expected"),
    [
        ([[24500, 14999], [9827, 15001]], None, ["24500", "14999", "9827", "15001"]),
        ([[1_234_567, 0.25], [0, 150_499]], None, ["1.23M", "0.25", "150k"]),
        ([[3000, 1000], [1, 2]], "true", ["0.75", "0.25", "0.333", "0.667"]),
        ([[3000, 1], [1000, 2]], "pred", ["0.75", "0.333", "0.25", "0.667"]),
    ],
)
def test_cells_show_three_digits(counts, normalize, expected):
    ax = plot.contingency(xm.Contingency.from_counts(counts), normalize=normalize)
    assert sorted(text.get_text() for text in ax.texts) == sorted(expected)


@pytest.mark.parametrize(
    ("count", "normalize", "expected"), [(1, "true", {".06"}), (12345, None, set())]
)
def test_narrow_cells_get_short_texts_or_none(count, normalize, expected):
    ax = plot.contingency(xm.Contingency.from_counts(np.full((18, 18), count)), normalize=normalize)
    assert {text.get_text() for text in ax.texts} == expected


def test_tick_labels_shrink_before_any_is_omitted():
    labels, ax = np.arange(18), plt.subplots(figsize=(5, 3.6))[1]
    assert len(plot.contingency(labels, labels, ax=ax).get_yticklabels()) == 18


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ([0.01, 0.1, 1], "log"),
        ([2, 16, 128], "log"),
        ([1, 50, 100], "linear"),
        ([1, 2, 4], "linear"),
        ([0, 1, 100], "linear"),
    ],
)
def test_sweep_draws_geometric_keys_on_a_log_scale(keys, expected):
    assert plot.sweep({key: {"ari": 0.5} for key in keys}).get_xscale() == expected


def test_an_unknown_normalization_raises():
    with pytest.raises(ValueError, match="normalize must be one of 'true', 'pred'"):
        plot.contingency([0], [0], normalize="all")


@pytest.mark.parametrize("size", [(6.4, 4.8), (3.5, 3)])
@pytest.mark.parametrize(("label_count", "prefix"), [(12, ""), (30, "type "), (90, ""), (400, "")])
def test_tick_labels_do_not_overlap(size, label_count, prefix):
    names = np.array([f"{prefix}{i}" for i in range(label_count)])
    true, pred = make_labels(20_000, label_count)
    ax = plt.subplots(figsize=size, layout="constrained")[1]
    plot.contingency(names[true], names[pred], ax=ax).figure.canvas.draw()
    for ticks in (ax.get_xticklabels(), ax.get_yticklabels()):
        boxes = [tick.get_window_extent() for tick in ticks]
        assert len(boxes) >= 6
        assert not any(a.overlaps(b) for a, b in itertools.pairwise(boxes))
