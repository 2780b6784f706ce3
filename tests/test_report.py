"""`Report`: conversion to data frames, and its text and HTML representations."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest

import xmetrics as xm


@pytest.mark.parametrize(
    "keys", [[0.5, 2], [(0.5, "a"), (1, None)], ["b", "a"], [np.int64(3), 2**70], [2, "auto"]]
)
@pytest.mark.parametrize("frame_class", [pd.DataFrame, pl.DataFrame], ids=["pandas", "polars"])
def test_keys_survive_pickling_and_conversion_to_data_frames(keys, frame_class):
    candidates = dict(zip(keys, ([0, 0, 1], [0, 1, 1]), strict=True))
    report = pickle.loads(pickle.dumps(xm.compare(candidates, labels_true=[4, 5, 5])))
    assert report.best("ari") == keys[1]
    frame = frame_class(report)
    assert list(frame.columns) == ["labelling", "n_clusters", "ari", "nmi"]
    assert list(frame["labelling"]) == keys


@pytest.mark.parametrize("classes", [["a", "a"], [7, 7]])
def test_a_row_without_a_match_is_null_in_data_frames(classes):
    report = xm.Contingency().update(classes, [0, 1], sample_weight=[1, 2]).report("cluster")
    assert pl.DataFrame(report)["match"].to_list() == [None, classes[0]]
    assert pd.DataFrame(report)["match"].isna().tolist() == [True, False]


def test_a_long_report_shows_its_first_and_last_rows():
    labels = [f"type {i}" for i in range(10_000)]
    report = xm.Contingency().update(labels, labels).report()
    *lines, footer = repr(report).splitlines()
    assert len(lines) < 40
    assert len(set(map(len, lines))) == 1
    assert [lines[3][:7], lines[-1][:9], footer[:11]] == ["type 2 ", "type 9999", "10,000 rows"]
    assert report._repr_html_().count("<tr>") == len(lines)


def test_labels_are_escaped_and_truncated():
    names = ["<script>", "$x$", "two\nlines", "long" * 99]
    report = xm.Contingency().update(names, names).report()
    html = report._repr_html_()
    assert html.count("&lt;script&gt;") == 2
    assert html.startswith('<table class="tex2jax_ignore mathjax_ignore">')
    assert len(repr(report).splitlines()) == 5
    assert len(repr(report)) < 1000


def test_small_and_large_numbers_keep_their_digits():
    columns = {"a": [2e-7, 1e-7], "b": [12345.67, np.nan], "c": [3e12, np.inf]}
    report = xm.Report(labelling=np.array([0.1 + 0.2, 1]), **columns)
    assert repr(report).splitlines()[1].split() == ["0.3", "2.000e-07", "12345.7", "3.000e+12"]
