"""The score reference, from the registry. MkDocs adds the entries; running this file rewrites the
tables in scores.md, which are committed so that they can be read without building the site.
"""

import inspect
import re
from pathlib import Path

import xmetrics as xm
from xmetrics._core.registry import SCORES
from xmetrics._scores.decorators import describe_score, get_formula_options

PAGE = Path(__file__).parent / "scores.md"


def get_scores(kind):
    return sorted((score for score in SCORES.values() if score.kind == kind), key=lambda s: s.name)


def format_row(score):
    names = [name for name in (score.code, *score.aliases, score.sklearn_name) if name]
    cells = [
        f"`{score.name}`{' †' if score.ambiguous else ''}",
        ", ".join(f"`{name}`" for name in names),
        inspect.getdoc(score.formula).split("\n")[0].replace("|", r"\|"),
        f"{score.range} { {'max': '↑', 'min': '↓', None: ''}[score.best] }".strip(),
        score.fallbacks,
    ]
    return f"| {' | '.join(cells)} |"


def format_table(kind):
    header = ["| Function | Other names | Meaning | Range | Fallback |", "|---|---|---|---|---|"]
    return "\n".join([*header, *map(format_row, get_scores(kind))])


def update_tables(markdown):
    pattern = r"<!-- table: (\w+) -->\n\n(\|.*\n)*"
    return re.sub(pattern, lambda m: f"<!-- table: {m[1]} -->\n\n{format_table(m[1])}\n", markdown)


def format_entry(score):
    text, _, examples = inspect.getdoc(score.formula).partition("\n\nExamples\n--------\n")
    text, _, options = text.partition("\n\nParameters\n----------\n")
    parameters = inspect.signature(getattr(xm, score.name)).parameters.values()
    input_names = [p.name for p in parameters if p.kind == p.POSITIONAL_OR_KEYWORD]
    formula_options = [
        str(p.replace(annotation=p.empty)) for p in get_formula_options(score) if p.name != "shared"
    ]
    parts = [
        f"### {score.name}",
        f"`{score.name}({', '.join([*input_names, '*', *formula_options, '...'])})`",
        text,
        describe_score(score),
        re.sub(r"^(\w+) : (.*)\n ", r"- `\1` (\2):", options, flags=re.MULTILINE),
        f"```pycon\n{examples}\n```",
    ]
    return "\n\n".join(filter(None, parts))


def on_page_markdown(markdown, **_):
    pattern = r"<!-- entries: (\w+) -->"
    if re.search(pattern, markdown):  # link each table row to its entry
        markdown = re.sub(r"^\| `(\w+)`", r"| [`\1`](#\1)", markdown, flags=re.MULTILINE)
    return re.sub(pattern, lambda m: "\n\n".join(map(format_entry, get_scores(m[1]))), markdown)


if __name__ == "__main__":
    PAGE.write_text(update_tables(PAGE.read_text("utf-8")), "utf-8")
