"""Generate the tables of docs/benchmarks.md, and the chart, from docs/benchmarks.json."""

import re
import statistics
from pathlib import Path

from results import Results
from tables import COLUMNS, format_megabytes, format_milliseconds, format_ratio, format_table

DOCS = Path(__file__).parent.parent / "docs"
CHART_ROWS = [
    "V-measure, n = 1,000, k = 10",
    "V-measure, n = 10,000,000, k = 100",
    "AMI, n = 1,000,000, k = 100",
    "ARI, n = 1,000, k = 10",
    "ARI, n = 10,000,000, k = 100",
    "accuracy, n = 1,280,000, k = 1,000, agreeing",
    "instance scores at 9 thresholds, 2,048 x 2,048, 2,000 objects",
    "silhouette, 20,000 x 50, k = 20",
    "cosine silhouette, 20,000 x 50, k = 20",
    "Calinski-Harabasz, 500,000 x 64, k = 100",
    "find_neighbors, euclidean, 50,000 x 50, k = 15",
    "MAP@R, 20,000 x 128, 100 classes",
    "ilisi_score, 50,000 points with 89 given neighbours",
    "modularity, 5,000,000 edges, k = 20, directed EdgeList",
]


def compute_ratio(record):
    return record["peer_seconds"] / record["seconds"]


def render_table(results, groups):
    def format_without_numba(record):
        other = results.find_variant(record, "numpy without numba")
        return format_milliseconds(other["seconds"]) if other else ""

    columns = dict(list(COLUMNS.items())[:2]) | {"Without numba": format_without_numba} | COLUMNS
    return format_table(results.select(groups), columns)


def render_growth(results, groups):
    """Return a table with a row for each pair of records: a workload, and ten times its size."""
    records = results.select(groups)
    columns = {
        "Work": lambda pair: pair[0]["name"],
        "ms": lambda pair: format_milliseconds(pair[0]["seconds"]),
        "At ten times, ms": lambda pair: format_milliseconds(pair[1]["seconds"]),
        "Peak MB": lambda pair: format_megabytes(pair[0]),
        "At ten times, MB": lambda pair: format_megabytes(pair[1]),
    }
    return format_table(list(zip(records[::2], records[1::2], strict=True)), columns)


def render_summary(results, groups):
    """Return, for NumPy arrays and for tensors, how the rows with a target compare with peers."""
    ratios = {
        title: [compute_ratio(x) for x in results.select(groups, variant) if x.get("target")]
        for title, variant in (("NumPy arrays", "numpy"), ("CPU tensors", "torch"))
    }
    columns = {
        "Input": str,
        "Rows": lambda title: str(len(ratios[title])),
        "At least 2x": lambda title: str(sum(ratio >= 2 for ratio in ratios[title])),
        "Slower": lambda title: str(sum(ratio < 1 for ratio in ratios[title])),
        "Median ratio": lambda title: f"{statistics.median(ratios[title]):.1f}x",
    }
    return format_table([title for title in ratios if ratios[title]], columns)


def render_shortfalls(results, groups):
    """Return the rows that are slower than their peer, on NumPy arrays or on tensors."""
    records = [
        record
        for record in results.select(groups)
        if any(
            "peer" in x and compute_ratio(x) < 1
            for x in (record, results.find_variant(record, "torch"))
        )
    ]
    on_tensors = {"On tensors": lambda x: format_ratio(results.find_variant(x, "torch"))}
    return format_table(records, dict(list(COLUMNS.items())[:4]) | on_tensors)


def render_environments(results, _):
    def format_versions(python):
        versions = results.environments[python]["versions"]
        return ", ".join(f"{package} {number}" for package, number in versions.items())

    columns = {
        "Python": str,
        "Processor": lambda python: "{processor}, {cores} cores".format(
            **results.environments[python]
        ),
        "Packages": format_versions,
    }
    return format_table(sorted(results.environments, reverse=True), columns).replace("---:", "---")


RENDERERS = {
    "table": render_table,
    "growth": render_growth,
    "summary": render_summary,
    "shortfalls": render_shortfalls,
    "environments": render_environments,
}


def insert_tables(markdown, results):
    """Return `markdown` with a current table after each comment `<!-- renderer: groups -->`."""

    def render(match):
        return f"{match[1]}\n\n{RENDERERS[match[2]](results, match[3].split())}\n"

    return re.sub(r"(<!-- (\w+):([\w ]*) -->)\n(\n(\|.*\n)+)?", render, markdown)


def draw_chart(results, path):
    import matplotlib.pyplot as plt

    by_name = {
        x["name"]: x for x in results.records.values() if x["variant"] == "numpy" and "peer" in x
    }
    records = [by_name[name] for name in CHART_ROWS]
    ratios = [compute_ratio(record) for record in records]
    figure, ax = plt.subplots(figsize=(10, 4.8), layout="constrained")
    colours = ["tab:blue" if ratio >= 1 else "tab:orange" for ratio in ratios]
    ax.barh(CHART_ROWS, [ratio - 1 for ratio in ratios], left=1, color=colours)
    for row, (ratio, record) in enumerate(zip(ratios, records, strict=True)):
        ax.text(1.08 * max(ratio, 1), row, f"{format_ratio(record)} {record['peer']}", va="center")
    ax.axvline(1, color="black", linewidth=0.8)
    ax.set(xscale="log", xlim=(0.2, 5000), xlabel="Speed over the fastest peer's, on two CPU cores")
    ax.xaxis.set_major_formatter("{x:,.0f}x")
    ax.invert_yaxis()
    ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    saved_results, page = Results(DOCS / "benchmarks.json"), DOCS / "benchmarks.md"
    page.write_text(insert_tables(page.read_text("utf-8"), saved_results), "utf-8")
    draw_chart(saved_results, DOCS / "images" / "speed.png")
