"""All code in the README, the manual, the examples and the docstrings runs."""

import doctest
import importlib
import inspect
import os
import pickle
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.helpers import ROOT, SCORES

import xmetrics as xm

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def find_code_blocks(page, language):
    return re.findall(
        rf"^```{language}\b.*?\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE
    )


def run_doctests(text, name, namespace):
    test = doctest.DocTestParser().get_doctest(text, namespace, name, name, 0)
    failed_count, attempted_count = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(
        test, clear_globs=False
    )
    assert not failed_count
    return attempted_count


def run_interpreter(*arguments, **options):
    process = subprocess.run(
        [sys.executable, *arguments], capture_output=True, text=True, **options
    )
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize(
    "page", [p for p in PAGES if find_code_blocks(p, "pycon")], ids=lambda p: p.name
)
def test_every_example_in_a_page_runs(page):
    assert run_doctests("\n".join(find_code_blocks(page, "pycon")), page.name, {})


SOURCES = sorted(
    path for path in (ROOT / "xmetrics").rglob("*.py") if ">>>" in path.read_text("utf-8")
)


@pytest.mark.parametrize("path", SOURCES, ids=lambda path: path.stem)
def test_every_example_in_a_docstring_runs(path):
    source = path.read_text("utf-8")
    module = importlib.import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))
    attempted_count = sum(
        run_doctests(text, module.__name__, {**vars(module), "xm": xm})
        for text in re.findall(r'"""(.*?)"""', source, re.DOTALL)
    )
    assert attempted_count == source.count(">>> ")


@pytest.mark.parametrize("name", [name for name in xm.__all__ if name[0].isupper()])
def test_the_source_of_each_class_is_found(name):
    assert f"class {name}" in inspect.getsource(getattr(xm, name))


def test_a_score_added_as_the_manual_says_is_in_every_interface(tmp_path):
    (formula,) = [block for page in PAGES for block in find_code_blocks(page, "python")]
    shutil.copytree(Path(xm.__file__).parent, tmp_path / "xmetrics")
    with (tmp_path / "xmetrics" / "_scores" / "set_overlap.py").open("a") as file:
        file.write(formula)
    code = """import xmetrics as xm
data = [0, 0, 1, 1], [0, 0, 1, 2**60]
print(xm._scores.set_overlap.combined_purity_score(*data), xm.evaluate(*data, ["cps"])["cps"])
print(xm.Contingency().update(*data).score("CPS"))
print(xm.ClusteringMetric(*data).get_metric_by_name("CPS")["CPS"])"""
    output = run_interpreter("-P", "-c", code, env={**os.environ, "PYTHONPATH": str(tmp_path)})
    assert output.split() == ["0.75"] * 4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (
            "quickstart",
            r"numpy +(0\.\d{4}).*torch cpu +\1.*tuned, ms\nnumpy +(0\.\d+).*scikit-learn +\2",
        ),
        ("choose_k", r"^3 clusters; ARI against the cultivars 0\.[89]"),
        ("training_loop", r"epoch 30.*'nmi': 0\.[6-9]"),
        ("foreground_ari", r"ari: mean 0\.[7-9].*nan.*mbo: mean 0\.[23]"),
        ("soft_training", r"step 300.*accuracy 0\.[5-9].*perplexity (9|10)"),
        ("jax_scan", r"NMI 0\.[89].*accuracy 0\.9"),
        ("online_knn", r"epoch 10.*knn_accuracy 0\.9.*map_at_r 0\.[6-9]"),
        ("integration_table", r"uncorrected +0\.[0-2].*centred +0\.[6-9].*best: centred"),
        ("dask_labels", r"'accuracy': 0\.80"),
    ],
)
def test_example_scripts_print_the_expected_scores(name, expected):
    output = run_interpreter(
        ROOT / "docs" / "examples" / f"{name}.py",
        env={**os.environ, "MPLBACKEND": "agg", "PYTHONPATH": str(ROOT)},
    )
    assert re.search(expected, output, re.DOTALL), output


@pytest.mark.parametrize("name", SCORES)
def test_each_score_is_a_documented_picklable_function(name):
    function, score = getattr(xm, name), SCORES[name]
    assert name in xm.__all__
    assert f"def {name}(" in inspect.getsource(function)
    assert pickle.loads(pickle.dumps(function)) is function
    assert f"xm.{name}(" in function.__doc__ or f"xm.{score.sklearn_name}(" in function.__doc__
    for option in set(inspect.signature(function).parameters) - {"metric_params"}:
        assert f"\n{option} : " in function.__doc__, option
    if score.code:
        # In that class, VIS has the meaning that it has in permetrics.
        method = getattr(xm.ClusteringMetric, name if score.code == "VIS" else score.code)
        assert inspect.getsource(method) == inspect.getsource(function)
        assert pickle.loads(pickle.dumps(method)) is getattr(xm.ClusteringMetric, name)
        assert "mask" in inspect.signature(method).parameters


def test_the_list_of_scores_is_current():
    page = (ROOT / "docs" / "scores.md").read_text("utf-8")
    assert page == runpy.run_path(str(ROOT / "docs" / "hooks.py"))["update_tables"](page), (
        "run docs/hooks.py"
    )


@pytest.mark.slow
def test_a_type_checker_checks_score_options(tmp_path):
    program = """import xmetrics as xm
xm.v_measure_score([0], [0], beta=2, mask=[True])
xm.silhouette_score([[0]], [0], metric="minkowski", p=3)
xm.ClusteringMetric([0], [0]).VMS(beta=2)
xm.v_measure_score([0], [0], betta=2)
xm.ClusteringMetric().NMIS(average_method="mean")"""
    command = [sys.executable, "-m", "mypy", "--strict", "-c", program]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert re.findall(r"<string>:(\d+): error", output) == ["5", "6"], output


@pytest.mark.slow
def test_the_benchmark_runs_and_checks_values():
    table = run_interpreter(
        ROOT / "benchmarks" / "run.py", "training_loops", "--only", "ARI per image"
    )
    assert re.search(r"\| ARI per image.*\dx \|", table)


def test_the_benchmark_tables_are_current(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    publish = runpy.run_path(str(ROOT / "benchmarks" / "publish.py"))
    page = (ROOT / "docs" / "benchmarks.md").read_text("utf-8")
    results = publish["Results"](ROOT / "docs" / "benchmarks.json")
    assert page == publish["insert_tables"](page, results), "run benchmarks/publish.py"
    assert "| V-measure" in page
