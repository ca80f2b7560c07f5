"""The manual's examples run, its links lead somewhere, and its table of parameters is the estimator's.

A page's examples run in order in one folder, which starts with the small task under the names that the manual uses.
"""

import ast
import re
import shlex
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import sklearn
import typer

from argda_scale import ARGDA
from argda_scale.cli import main
from argda_scale.cli.commands import app
from tests.small_task import fit, small_task

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
API = ROOT / "docs" / "api.md"
# An example that names a cluster, or a path outside the test's folder, is parsed but not run.
REACHES_OUT = re.compile(r"""scheduler|Cluster|Client|["'=](/|~|\.\.)""")
X, Y, TARGET, TRUTH = small_task()
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def examples(page):
    """Yield each Python block as text, and each `argda` command as a list of arguments."""
    for language, block in re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S):
        if language == "python":
            yield block
        else:
            for line in re.findall(r"^(?:\$ )?(?:\S*/)?argda (.*)", block.replace("\\\n", ""), re.M):
                yield shlex.split(line, comments=True)


def inputs_of(arguments):
    """The files that a command reads. Parsing it raises if a flag is unknown."""
    command = typer.main.get_command(app).commands[arguments[0]]
    given = command.make_context(arguments[0], arguments[1:]).params
    return [given[each.name] for each in command.params if each.param_type_name == "argument" and given[each.name]]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """As a new process would find things: the examples' budgets leave no room for what other tests have loaded."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: SimpleNamespace(rss=250 * 10**6))
    for source, target in (("source.npz", "target.npz"), ("s.npz", "t.npz")):
        np.savez(source, X=X, y=Y)
        np.savez(target, X=TARGET, y=TRUTH)
    np.savez("new.npz", X=TARGET)
    with sklearn.config_context(enable_metadata_routing=True):  # as importing skada sets it
        yield tmp_path


def run_command(arguments, capsys):
    """Run it if its files are here, and say whether they were."""
    inputs = [] if arguments[0].startswith("-") or "--help" in arguments else inputs_of(arguments)
    if not inputs or not all(Path(path).exists() for path in inputs) or REACHES_OUT.search(str(arguments)):
        return False
    arguments = arguments + ["--overwrite"] * (arguments[0] != "plan")  # two examples may name one output
    assert main(arguments) == 0, (arguments, capsys.readouterr().err)
    return True


@each_page
def test_the_examples_run(page, folder, capsys):
    names = {"X_source": X, "y_source": Y, "X_target": TARGET, "X_new": TARGET + 0.1}
    ran = []
    for example in examples(page):
        if isinstance(example, list):
            ran.append(run_command(example, capsys))
            continue
        code = compile(example, page.name, "exec")
        if not REACHES_OUT.search(example):
            exec(code, names)
    if page.name == "tutorial.md":
        assert ran[:3] == [True] * 3


def test_the_tutorials_wine_commands_run(folder, data_dir, capsys):
    for path in (data_dir / "formats").glob("winequality-*.csv"):
        shutil.copy(path, folder)
    commands = [each for each in examples(ROOT / "docs" / "tutorial.md") if "winequality-red.csv" in each]
    assert [run_command([*command, "--outputs", "labels"], capsys) for command in commands] == [True] * 3
    assert "holds 91% of the variance" in capsys.readouterr().err


@each_page
def test_links_lead_to_files(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_api_page_gives_every_parameter_with_its_default():
    section = API.read_text("utf-8").split("## Parameters")[1].split("\n## ")[0]
    rows = re.findall(r"^\| `(\w+)` \| `(.*?)` \|", section, re.M)
    assert {name: ast.literal_eval(default) for name, default in rows} == ARGDA().get_params()


def test_the_api_page_gives_every_fitted_attribute_and_key_of_the_history():
    model, section = fit(X, Y, TARGET), API.read_text("utf-8").split("## Fitted attributes")[1].split("\n## ")[0]
    names = [*model.history_[-1], *(name for name in vars(model) if name.endswith("_"))]
    assert [name for name in names if f"`{name}`" not in section] == []
