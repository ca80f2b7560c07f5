"""The manual's examples run, its links lead somewhere, and its table of parameters is the estimator's.

A page's examples run in order in one folder, with the files of `example_files.py`. None is skipped in silence: a block
that cannot run here follows a line `<!-- not run: REASON -->`, and is still parsed. Output is fenced as `text`.
"""

import ast
import json
import re
import shlex
import shutil
import textwrap
from contextlib import chdir
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import sklearn
import typer

from argda_scale import ARGDA
from argda_scale.cli import main
from argda_scale.cli.commands import app
from tests.example_files import TARGET, X, Y, make_files
from tests.small_task import fit

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
API = ROOT / "docs" / "api.md"
BLOCK = re.compile(r"^( *<!-- not run: \w.*? -->\n+)? *```(\w*)\n((?s:.*?))^ *```", re.M)
NOT_CODE = ("text", "json", "csv")
SET_UP = re.compile(r"(\.venv/bin/)?(python3? -m venv|pip install|pytest|source \.venv|\.ci/(run|pin))\b")
REACHES_OUT = re.compile(r"""scheduler|Cluster|Client|["'=](/|~|\.\.)""")
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def commands(block):
    """The words of each command in a block of shell."""
    for line in block.replace("\\\n", "").splitlines():
        yield from filter(None, (shlex.split(part, comments=True) for part in line.removeprefix("$ ").split("&&")))


def run_examples(text):
    """Run a page's blocks here, and fail on any that neither runs nor says why not."""
    names, blocks = {"X_source": X, "y_source": Y, "X_target": TARGET, "X_new": TARGET + 0.1}, BLOCK.findall(text)
    assert 2 * len(blocks) == len(re.findall("```|~~~", text)), "a fence was not understood"
    for excuse, language, indented in blocks:
        block = textwrap.dedent(indented)
        if language == "python":
            code = compile(block, "example", "exec")
            if not excuse:
                prepare(block)
                exec(code, names)
        elif language not in NOT_CODE:
            for words in commands(block):
                run_command(words, excuse)


def prepare(example):
    assert not REACHES_OUT.search(example), f"{example} names a cluster or another folder; mark it as not run"
    make_files(example)


def run_command(words, excuse):
    program, *arguments = words
    if Path(program).name != "argda":
        if arguments[:1] == ["-m"] and arguments[1].startswith("bench."):  # these take minutes, and need the data
            assert find_spec(arguments[1]), f"there is no {arguments[1]}"
        else:
            assert excuse or SET_UP.match(" ".join(words)), f"{words} cannot be run; mark it as not run"
    elif excuse:
        typer.main.get_command(app).commands[arguments[0]].make_context(arguments[0], arguments[1:])
    else:
        prepare(str(arguments))
        # Two examples may name one output.
        again = arguments[0] in ("adapt", "tune") and "--overwrite" not in arguments
        assert main(arguments + ["--overwrite"] * again) == 0, f"{words} failed"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """As a new process would find things: the examples' budgets leave no room for what other tests have loaded."""
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: SimpleNamespace(rss=250 * 10**6))
    with chdir(tmp_path), sklearn.config_context(enable_metadata_routing=True):  # as importing skada sets it
        yield tmp_path


@each_page
def test_the_examples_run(page, folder):
    run_examples(page.read_text("utf-8"))


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("```sh\nargda adapt absent.npz t.npz -o out\n```", "failed"),
        ("1. A step:\n   ```python\n   assert False, 'it ran'\n   ```", "it ran"),
        ("```py\nprint(1)\n```", "cannot be run"),
        ("```python\nname = 'scheduler'\n```", "names a cluster"),
        ("```sh\npython -m bench.absent\n```", "there is no"),
        ("~~~\nargda demo\n~~~", "not understood"),
        ("<!-- not run: a reason -->\n```sh\nargda adapt s.npz t.npz -o out --absent\n```", "--absent"),
    ],
)
def test_a_broken_example_is_noticed(text, complaint, folder):
    with pytest.raises((AssertionError, typer.TyperException), match=complaint):
        run_examples(text)


def test_the_tutorials_wine_figures(folder, data_dir):
    for path in (data_dir / "formats").glob("winequality-*.csv"):
        shutil.copy(path, folder)
    page = (ROOT / "docs" / "tutorial.md").read_text("utf-8")
    wine = page[page.index("## Wine quality") :]
    run_examples(re.sub("^argda .*", r"\g<0> --outputs labels", wine, flags=re.M))
    accuracy = json.loads((folder / "wine" / "run.json").read_text("utf-8"))["accuracy"]
    assert accuracy == pytest.approx(int(re.search(r"about (\d+)%", wine)[1]) / 100, abs=0.03)


def anchors(page):
    titles = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text("utf-8")), re.M)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@each_page
def test_links_lead_to_files_and_headings(page):
    for link, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / link if link else page
        assert path.exists()
        assert not anchor or anchor in anchors(path), f"{link} has no heading {anchor}"


def test_the_readme_leads_to_every_page():
    linked = {ROOT / link for link in re.findall(r"\]\(([^)#]+\.md)\)", PAGES[0].read_text("utf-8"))}
    assert linked == set(PAGES[1:])


def test_the_api_page_gives_every_parameter_with_its_default():
    section = API.read_text("utf-8").split("## Parameters")[1].split("\n## ")[0]
    rows = re.findall(r"^\| `(\w+)` \| `(.*?)` \|", section, re.M)
    assert {name: ast.literal_eval(default) for name, default in rows} == ARGDA().get_params()


def test_the_api_page_gives_every_fitted_attribute_and_key_of_the_history():
    model, section = fit(X, Y, TARGET), API.read_text("utf-8").split("## Fitted attributes")[1].split("\n## ")[0]
    names = [*model.history_[-1], *(name for name in vars(model) if name.endswith("_"))]
    assert [name for name in names if f"`{name}`" not in section] == []


def test_the_tutorials_python_runs_with_every_array_spilled(folder, spill_everything):
    spill_everything()
    run_examples((ROOT / "docs" / "tutorial.md").read_text("utf-8").split("### The same from files")[0])
