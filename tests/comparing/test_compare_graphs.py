"""`compare` with an adjacency."""

import numpy as np
import pytest
from scipy.sparse import csr_array
from support.graphs import compute_graph_scores, make_graph

import xmetrics as xm

ADJACENCY, LABELS = make_graph()
CANDIDATES = {"one": 0 * LABELS, "planted": LABELS, "blocks": np.arange(40) // 10}


def test_the_default_scores_rank_the_labellings(backend):
    report = xm.compare(CANDIDATES, adjacency=backend(ADJACENCY), labels_true=LABELS)
    assert list(report) == ["labelling", "n_clusters", "modularity", "conductance", "ari", "nmi"]
    expected = [compute_graph_scores(ADJACENCY, CANDIDATES[key]) for key in ("planted", "blocks")]
    backend.assert_close(report["modularity"], [0, *[row["modularity"] for row in expected]])
    backend.assert_close(
        report["conductance"], [np.nan, *[row["conductance_pooled"] for row in expected]]
    )
    assert report.best("modularity_score") == report.best("conductance") == "planted"


@pytest.mark.parametrize("other_names", [[], ["ari"], ["silhouette"], ["ari", "silhouette"]])
def test_each_option_reaches_the_scores_that_take_it(select_backend, other_names):
    select_backend("numpy-portable")  # spares compiling the kernels of the other scores
    mask, adjacency = np.arange(40) > 2, csr_array(ADJACENCY)
    report = xm.compare(
        [LABELS, 0 * LABELS],
        ["modularity", "conductance", *other_names],
        X=ADJACENCY,
        labels_true=LABELS,
        adjacency=adjacency,
        resolution=0.5,
        average="mean",
        mask=mask,
        noise_label=0,
        progress=False,
    )
    keep = mask & (LABELS != 0)
    expected = compute_graph_scores(ADJACENCY[keep][:, keep], LABELS[keep], resolution=0.5)
    np.testing.assert_allclose(report["modularity"], [expected["modularity"], np.nan])
    np.testing.assert_allclose(report["conductance"], [expected["conductance_mean"], np.nan])


@pytest.mark.parametrize(
    ("names", "options", "error", "message"),
    [
        (["conductance"], {"average": None}, ValueError, "one number to rank"),
        (["ncut", "ari"], {"sample_weight": np.ones(40)}, ValueError, "weights on the edges"),
        (["modularity"], {"resolutoin": 2}, TypeError, "not an option of modularity"),
        (["ncut", "ari"], {"resolution": 2}, TypeError, "'resolution' is not an option"),
    ],
)
def test_unsupported_options_raise(names, options, error, message):
    with pytest.raises(error, match=message):
        xm.compare(CANDIDATES, names, adjacency=ADJACENCY, labels_true=LABELS, **options)
