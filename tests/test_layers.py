"""Imports point one way, as docs/architecture.md lists the layers."""

import ast
from pathlib import Path

import argda_scale

# From the bottom up. A module that is listed by its own name lies apart from the rest of its package.
LAYERS = """
errors messages execution.machine io.sparse io.urls settings io.readers execution.samples class_scores domains
io synthetic execution neighbors parameters job preprocessing method panel model execution.shards evaluation
update results evaluation.methods pipeline report estimator presets tuning cli single_cell __main__
""".split()  # noqa: SIM905
PACKAGE = Path(argda_scale.__file__).parent


def layer(module):
    parts = module.split(".")[1:]
    return next((LAYERS.index(name) for name in (".".join(parts[:2]), ".".join(parts[:1])) if name in LAYERS), -1)


def test_no_module_imports_from_a_layer_above_it():
    upward = set()
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        module = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
        assert layer(module) >= 0, f"{module} is in no layer"
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "argda_scale":
                names = (f"{node.module}.{alias.name}" for alias in node.names)
                upward |= {f"{module} imports {name}" for name in names if layer(name) > layer(module)}
    assert sorted(upward) == []
