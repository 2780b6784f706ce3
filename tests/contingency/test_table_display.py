"""The text and HTML representations of a `Contingency`."""

import xmetrics as xm


def make_table_with_markup_labels():
    return xm.Contingency().update(["<script>alert(1)</script>", "b", "b"], ["&", "<b>", "<b>"])


def test_repr_shows_the_shape_storage_and_device():
    expected = "Contingency(2 classes x 2 clusters, 3 samples, dense, numpy on cpu)"
    assert repr(make_table_with_markup_labels()) == expected


def test_html_escapes_labels():
    html = make_table_with_markup_labels()._repr_html_()
    assert "<script>" not in html
    assert "<th>&lt;script&gt;alert(1)&lt;/script&gt;</th>" in html
    assert "<th>&amp;</th><th>&lt;b&gt;</th>" in html


def test_html_truncates_a_large_table():
    assert "first 20 rows" in xm.Contingency().update(range(10**5), range(10**5))._repr_html_()


def test_html_shows_an_empty_table():
    assert "0 samples" in xm.Contingency(2, 2)._repr_html_()
