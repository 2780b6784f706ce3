"""permetrics programs, with only the import changed."""

import inspect
import math
import pickle

import permetrics
import pytest
from support.helpers import POINTS, PRED, TRUE, TWO_CLUSTER_LABELS, assert_same_scores, make_blobs
from support.registry import SCORES

import xmetrics as xm
from xmetrics.clustering import ClusteringMetric


def test_undefined_scores_follow_force_finite_and_finite_value():
    perfect = ClusteringMetric(y_true=[0, 0, 1, 1, 2, 2], y_pred=[0, 0, 1, 1, 2, 2])
    assert (perfect.CS(), perfect.VMS(), perfect.VMS(beta=0.5)) == (1.0, 1.0, 1.0)
    one_cluster = ClusteringMetric(y_true=[0, 1, 2, 3], y_pred=[0, 0, 0, 0])
    assert (one_cluster.CS(), one_cluster.HS(), one_cluster.CS(finite_value=0.25)) == (
        1.0,
        0.0,
        0.25,
    )
    with pytest.raises(ValueError, match="undefined when there is one cluster"):
        one_cluster.CS(force_finite=False)
    strict = ClusteringMetric([0, 0, 1, 1], [0, 1, 0, 1], None, False, 0.5)
    with pytest.raises(ValueError, match="independent"):
        strict.VMS()
    assert (strict.VMS(force_finite=True), strict.VMS(None, None, 1, True, 0)) == (0.5, 0)


@pytest.mark.parametrize("code", permetrics.ClusteringMetric.SUPPORT)
def test_methods_keep_their_names_and_positional_order(code):
    permetrics_method = getattr(permetrics.ClusteringMetric, code)
    assert getattr(ClusteringMetric, permetrics_method.__name__) is getattr(ClusteringMetric, code)
    expected, actual = (
        [
            parameter.name
            for parameter in inspect.signature(method).parameters.values()
            if parameter.kind == parameter.POSITIONAL_OR_KEYWORD
        ]
        for method in (permetrics_method, getattr(ClusteringMetric, code))
    )
    assert actual[: len(expected)] == expected


@pytest.mark.parametrize("name", [name for name, score in SCORES.items() if score.code])
def test_methods_equal_functions(name):
    score, (X, y) = SCORES[name], make_blobs(6, 2, 2)
    data = TRUE if score.kind == "label" else X, y
    expected = getattr(xm, name)(*data)
    method_name = name if score.code == "VIS" else score.code
    assert getattr(ClusteringMetric(TRUE, y, X), method_name)() == expected
    assert getattr(ClusteringMetric(), name)(*data) == expected


@pytest.mark.also_on("triton")
def test_vis_is_the_whole_variation_in_bits_only_in_this_class(backend):
    true, pred = backend([0, 0, 0, 0, 1, 1, 1, 1]), backend([0, 0, 1, 1, 0, 0, 1, 1])
    metric, bit = ClusteringMetric(true, pred), math.log(2)
    expected = {"VIS": 2, "vis": 2, "variation_of_information_score": 2}
    expected |= {"VI": 2 * bit, "vi_split": bit, "VIM": bit}
    assert_same_scores(backend, metric.get_metrics_by_list_names(list(expected)), expected)
    backend.assert_close(metric.VIS(), 2)
    backend.assert_close(metric.variation_of_information_split(), bit)
    backend.assert_close(xm.evaluate(true, pred, ["VIS"])["VIS"], bit)


def test_vis_behaves_as_any_other_method():
    method = pickle.loads(pickle.dumps(ClusteringMetric.VIS))
    assert method is ClusteringMetric.variation_of_information_score
    assert ClusteringMetric([0, 1], [-1, -1]).VIS(noise_label=-1, finite_value=7) == 7
    assert ClusteringMetric.get_support(method.__name__, False) == ClusteringMetric.SUPPORT["VIS"]


@pytest.mark.parametrize("code", ["CI", "MRI", "GAI", "GPI", "TauI"])
def test_indices_of_pairs_take_the_fallback_options_by_position(code):
    assert getattr(ClusteringMetric(), code)(POINTS, [0] * 4, True, 7) == 7


def test_arrays_that_were_changed_in_place_are_read_again():
    X, y = POINTS.copy(), TWO_CLUSTER_LABELS.copy()
    metric = ClusteringMetric(TWO_CLUSTER_LABELS, y, X)
    assert (metric.CHI(), metric.ARS()) == (32, 1)
    X -= 100
    assert metric.DBI() == 0.25
    y[:] = 0, 1, 0, 1
    assert metric.ARS() == -0.5


def test_lookup_methods_follow_permetrics(capsys):
    metric = ClusteringMetric(TWO_CLUSTER_LABELS, TWO_CLUSTER_LABELS, POINTS, chunk_size=10)
    assert metric.get_metric_by_name("SI", {"chunk_size": 2}) == {"SI": pytest.approx(47 / 63)}
    assert metric.get_metrics_by_list_names(["CHI", "VMS"], [None, {"beta": 2}]) == {
        "CHI": 32,
        "VMS": 1,
    }
    assert metric.get_metrics_by_dict({"dunn_index": {"use_modified": True}}) == {"dunn_index": 3.5}
    assert metric.DBCVI(return_type="both") == (
        pytest.approx(2 / 3),
        pytest.approx({0: 2 / 3, 1: 2 / 3}),
    )
    assert metric.get_support("CS") == {"type": "max", "range": "[0, 1]", "best": "1"}
    assert capsys.readouterr().out.startswith("Metric CS:")
    assert metric.get_support("all", verbose=False)["KDI"]["type"] == "min"


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda metric: metric.CHI(), ValueError, "CHI needs X"),
        (lambda metric: metric.VMS(betta=2), TypeError, "'betta' is not an option"),
        (lambda _: ClusteringMetric(decimal=5), TypeError, "decimal"),
        (lambda _: ClusteringMetric().CS(TRUE, y_true=TRUE), TypeError, "multiple values"),
        (
            lambda metric: metric.get_metrics_by_list_names(["CS", "HS"], [None]),
            ValueError,
            "list_paras has 1 entries",
        ),
    ],
)
def test_invalid_calls_raise(call, error, message):
    metric = ClusteringMetric(TRUE, PRED)
    with pytest.raises(error, match=message):
        call(metric)
