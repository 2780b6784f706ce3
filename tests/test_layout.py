"""Tests of public behaviour import no private module, so a reorganisation cannot break them."""

import ast
from collections import Counter

import pytest
from support.helpers import ROOT

TEST_DIRECTORY = ROOT / "tests"
INTERNAL_DIRECTORIES = {"support", "backends", "runtime", "primitives", "kernels", "diagnostics"}
TEST_FILES = sorted(path.relative_to(TEST_DIRECTORY) for path in TEST_DIRECTORY.rglob("test_*.py"))
PUBLIC_TEST_FILES = [
    path
    for path in TEST_FILES
    if path.parts[0] not in INTERNAL_DIRECTORIES and not path.name.endswith("_internals.py")
]


def find_private_imports(source):
    """Return the dotted names of the private parts of xmetrics that `source` imports."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names += [f"{node.module}.{alias.name}" for alias in node.names]
    return [
        name for name in names if name.startswith("xmetrics.") and "._" in name.replace(".__", "")
    ]


@pytest.mark.parametrize("path", PUBLIC_TEST_FILES, ids=str)
def test_a_public_test_imports_no_private_module(path):
    private_imports = find_private_imports((TEST_DIRECTORY / path).read_text("utf-8"))
    assert not private_imports, "Use tests/support, or move the test to a test_*_internals.py."


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("import xmetrics._core.registry", ["xmetrics._core.registry"]),
        ("from xmetrics import _backends, evaluate", ["xmetrics._backends"]),
        ("def f():\n    from xmetrics._core import registry", ["xmetrics._core.registry"]),
        ("from xmetrics.torchmetrics import _Mean", ["xmetrics.torchmetrics._Mean"]),
        ("from xmetrics import __version__, plot", []),
        ("import torch._dynamo", []),
    ],
)
def test_private_imports_are_detected_in_every_form(source, expected):
    assert find_private_imports(source) == expected


def test_file_names_are_unique_across_directories():
    """The directories are not packages, so pytest imports each file by its base name."""
    name_counts = Counter(path.name for path in TEST_FILES)
    assert [name for name, count in name_counts.items() if count > 1] == []


def test_forward_references_are_postponed():
    """Python 3.12, which the GPU tests run on, evaluates annotations at once."""
    offenders = []
    for path in (ROOT / "xmetrics").rglob("*.py"):
        source = path.read_text("utf-8")
        if "from __future__ import annotations" in source:
            continue
        tree = ast.parse(source)
        class_ends = {x.name: x.end_lineno for x in tree.body if isinstance(x, ast.ClassDef)}
        for node in ast.walk(tree):
            annotation = getattr(node, "annotation", None) or getattr(node, "returns", None)
            offenders += [
                f"{path.name}:{name.lineno}"
                for name in (ast.walk(annotation) if annotation else ())
                if isinstance(name, ast.Name) and class_ends.get(name.id, 0) >= name.lineno
            ]
    assert offenders == []
