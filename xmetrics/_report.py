"""`Report`: columns of results, rendered as text in a terminal and as HTML in a notebook."""

from collections.abc import Iterable
from html import escape
from typing import Any, override

import numpy as np

from ._backends import Array
from ._core import find_score, is_registered, to_python_label
from ._inputs.label_encoding import make_label_array

MAX_DISPLAY_ROWS = 60  # a longer report shows only its head and tail
EDGE_ROW_COUNT = 15
MAX_LABEL_LENGTH = 40


class Report(dict[str, Array]):
    """A dict from column name to NumPy array, which prints as a table.

    `compare`, `cluster_report` and `Contingency.report` make one. The first column names the rows.
    To sort, filter or save it, pass it to `pandas.DataFrame` or `polars.DataFrame`.

    Examples
    --------
    >>> report = xm.Contingency().update(["a", "a", "b"], [0, 1, 1]).report()
    >>> report["class"].tolist(), report["recall"].tolist()
    (['a', 'b'], [0.5, 1.0])
    """

    def best(self, name: str) -> Any:
        """The key of the row with the best value of a score; the first, if several tie.

        The score's direction decides whether that is the maximum or the minimum. NaN is skipped.

        Parameters
        ----------
        name : str
            Any name of a score that the report holds.
        """
        score, scores = find_score(name), [column for column in self if is_registered(column)]
        column = next((column for column in scores if find_score(column) is score), None)
        if column is None:
            raise ValueError(f"The report has no column for {name!r}. Its scores are {scores}.")
        if np.isnan(self[column]).all():
            raise ValueError(
                f"{name!r} is undefined in every row, so none is best. That happens when "
                f"{score.undefined_cases or 'no sample is left'}. Choose by another score."
            )
        keys = next(iter(self.values()))
        return to_python_label(keys[np.nanargmax(orient_score(column, self[column]))])

    def _format_columns(self) -> tuple[list[list[str]], str]:
        """Return each column as strings, heading first, and a caption if rows are omitted."""
        n_rows = len(next(iter(self.values()), ()))
        is_truncated = n_rows > MAX_DISPLAY_ROWS
        columns: list[list[str]] = []
        rows = np.r_[:EDGE_ROW_COUNT, -EDGE_ROW_COUNT:0] if is_truncated else slice(None)
        for name, column in self.items():
            values = np.asarray(column)[rows]
            is_numeric_score = bool(columns) and values.dtype.kind == "f"
            texts = (
                _format_floats(values)
                if is_numeric_score
                else [format_label(value) for value in values]
            )
            if is_truncated:
                texts.insert(EDGE_ROW_COUNT, "...")
            columns.append([format_label(name), *texts])
        return (
            columns,
            f"{n_rows:,} rows; pandas.DataFrame(report) has them all" if is_truncated else "",
        )

    @override
    def __repr__(self) -> str:
        columns, caption = self._format_columns()
        for column_index, texts in enumerate(columns):
            width, align = max(map(len, texts)), str.rjust if column_index else str.ljust
            texts[:] = [align(text, width) for text in texts]
        lines = ["  ".join(row) for row in zip(*columns, strict=True)]
        return "\n".join([*lines, caption] if caption else lines)

    def _repr_html_(self) -> str:
        columns, caption = self._format_columns()
        rows = [
            "".join(f"<td>{escape(text)}</td>" if i else render_heading(text) for text in row)
            for i, row in enumerate(zip(*columns, strict=True))
        ]
        return render_html_table(rows, caption)


def make_key_array(keys: list[Any]) -> Array:
    """Return the keys of labellings as a NumPy vector. Unlike labels, keys may be fractional."""
    keys = list(map(to_python_label, keys))
    kinds = set(map(type, keys))
    return np.array(keys) if float in kinds and kinds <= {int, float} else make_label_array(keys)


def orient_score(name: str, values: Array) -> Array:
    """Return `values`, negated if `name` is a registered score for which lower is better."""
    return -values if is_registered(name) and find_score(name).best == "min" else values


def format_label(label: Any, max_length: int = MAX_LABEL_LENGTH) -> str:
    """Return a label or key as one line of at most `max_length` characters. None gives "-"."""
    if isinstance(label, tuple):
        text = f"({', '.join('None' if entry is None else format_label(entry) for entry in label)})"
    elif isinstance(label, float):
        text = repr(float(f"{label:.6g}"))  # 0.3, for the 0.30000000000000004 of a linspace
    else:
        text = "-" if label is None else str(label)
    text = text if text.isprintable() else repr(text)[1:-1]
    return text if len(text) <= max_length else f"{text[: max_length - 1]}…"


def _format_floats(values: Array) -> list[str]:
    """Return a float vector as strings in one shared format, so that the digits align."""
    max_magnitude = np.abs(values[np.isfinite(values)]).max(initial=0)
    format_spec = ".3f" if max_magnitude < 100 else ".1f"
    format_spec = ".3e" if 0 < max_magnitude < 1e-3 or max_magnitude >= 1e9 else format_spec
    return [format(value, format_spec) for value in values]


def render_heading(label: Any) -> str:
    return f"<th>{escape(str(label))}</th>"


def render_html_table(rows: Iterable[str], caption: str) -> str:
    """Return an HTML table. Each of `rows` is the HTML of its cells; `caption` is plain text."""
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    # The classes keep MathJax from reading "$" in a label.
    return (
        '<table class="tex2jax_ignore mathjax_ignore">'
        f"<caption>{escape(caption)}</caption>{body}</table>"
    )
