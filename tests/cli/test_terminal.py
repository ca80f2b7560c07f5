"""Progress and messages."""

import io
import re
import sys

from argda_scale import ARGDA
from argda_scale.cli import main
from argda_scale.cli.options import SETTINGS
from argda_scale.cli.terminal import Terminal
from argda_scale.messages import one_line
from argda_scale.report.progress import Forecast


def test_time_left_follows_the_stage_and_then_the_rounds():
    forecast = Forecast()
    forecast.last_round = 5
    assert forecast.describe("reading", None, 0, 100, now=0) == ("reading", "")
    assert forecast.describe("reading", None, 25, 100, now=10)[1] == "30 s left in this step"
    forecast.describe("solve", 0, 0, 1, now=40)
    forecast.describe("solve", 1, 0, 1, now=60)
    assert forecast.describe("search", 1, 1, 2, now=65) == ("round 1 of at most 5: search", "up to 95 s left")


def test_text_from_a_file_cannot_steer_the_terminal():
    assert one_line("a\n\x1b[2Jé") == r"a \x1b[2Jé"


def test_a_terminal_gets_a_bar_and_its_cursor_back(monkeypatch):
    screen, terminal = io.StringIO(), Terminal()
    screen.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setenv("TERM", "xterm")
    terminal.progress("reading [b].csv", None, 1, 2)
    terminal.fail(2, "stopped")
    drawn, _, after = screen.getvalue().rpartition("\x1b[?25h")
    assert "reading [b].csv" in drawn
    assert after.endswith("error: stopped\n")


def test_a_long_line_of_the_summary_is_wrapped_only_on_a_terminal(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "60")
    for is_terminal, widths in ((False, [105]), (True, [60, 50])):
        monkeypatch.setattr("sys.stdout.isatty", lambda is_terminal=is_terminal: is_terminal)
        Terminal().conclude({}, [("name", "word " * 20)])
        assert list(map(len, capsys.readouterr().out.splitlines())) == widths


def test_help_opens_with_the_main_options_and_ends_with_the_method(capsys):
    assert main(["adapt", "--help"]) == 0
    sections = re.split(r"\n\n(?=\S.*:\n)", capsys.readouterr().out)
    assert re.findall(r"^  (?:-o, )?--([\w-]+)", sections[2], re.M) == "out labels id known baseline memory".split()  # noqa: SIM905
    assert "--max-iter" in sections[-1]
    assert "[default: 10]" in " ".join(sections[-1].split())


def test_help_shows_the_estimators_defaults():
    defaults = {name: value for name, value in ARGDA().get_params().items() if name in SETTINGS and value is not None}
    spelt = {name: "on" if value is True else str(value) for name, value in defaults.items()}
    assert {name: SETTINGS[name].default for name in defaults} == spelt
