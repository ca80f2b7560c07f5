"""Imports point one way, as docs/architecture.md lists the layers."""

import ast
from pathlib import Path

import argda_scale

LAYERS = """
errors shortfall messages settings blocks class_scores domains synthetic runtime neighbors preparation outliers
method panel model engine files tabular checks report review estimator presets tuning run cli __main__
""".split()  # noqa: SIM905
PACKAGE = Path(argda_scale.__file__).parent


def test_no_module_imports_from_a_layer_above_it():
    upward = []
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        layer = LAYERS.index(path.relative_to(PACKAGE).parts[0].removesuffix(".py"))
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "argda_scale":
                names = node.module.split(".")[1:2] or [alias.name for alias in node.names]
                upward += [(path.name, name) for name in names if name in LAYERS[layer + 1 :]]
    assert upward == []
