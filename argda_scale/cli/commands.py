"""The subcommands and their flags. Each imports its work when it runs, so that --help is quick."""

import inspect
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from argda_scale import __version__
from argda_scale.cli import options
from argda_scale.cli.adapt import run_adapt, run_demo
from argda_scale.cli.options import Flags, Option, Options, parse_arguments, parse_flags
from argda_scale.cli.terminal import Terminal
from argda_scale.errors import InputError
from argda_scale.io.hints import require_file
from argda_scale.io.run_folder import Record
from argda_scale.report.progress import watching

app = typer.Typer(
    help="Label a target data set from a labelled source that looks different. Start with: argda demo",
    add_completion=False,
    rich_markup_mode=None,  # its tables cut long flags short at 80 columns
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"]},
)
Command = Callable[[Terminal, Flags], Record]
_SPELLINGS = {"out": ["--out", "-o"], "n": ["-n"], "from_": ["--from"]}
_VERDICTS = ("doubtful", "worse")


class GroupedHelp(TyperCommand):
    """Plain help, with the flags that matter most first."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        parameters: list[Any] = self.get_params(ctx)
        for title in options.SECTIONS:
            own = [each for each in parameters if (each.rich_help_panel or options.OUTPUT) == title]  # --help has none
            if records := [each.get_help_record(ctx) for each in own]:
                with formatter.section(title):
                    formatter.write_dl(records, col_max=24)


def _parameter(name: str, flag: Option) -> inspect.Parameter:
    """The flag as a parameter of the function that typer is given."""
    text = flag.text + (f"  [default: {flag.default}]" if flag.default else "")
    shown: dict[str, Any] = {"help": text, "rich_help_panel": flag.section, "show_default": False}
    if flag.section == options.ARGUMENTS:
        described = typer.Argument(metavar=flag.shown, **shown)
    elif flag.kind is bool:
        described = typer.Option(*filter(None, [flag.shown]), **shown)
    else:
        described = typer.Option(*_SPELLINGS.get(name, ()), metavar=flag.shown, **shown)
    annotation = Annotated[(str if flag.kind is options.PLACE else flag.kind) | None, described]  # type: ignore[valid-type]
    default = inspect.Parameter.empty if flag.required else None
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def command(*groups: Options, outcomes: Sequence[str] = ()) -> Callable[[Command], Command]:
    """Add a subcommand that takes these flags, and --fail-on for these `outcomes`.

    The function receives the flags that were given, and returns its record. `summary` has its lines under its name.
    """
    table = {name: flag for group in (*groups, options.DISPLAY) for name, flag in group.items()}
    if outcomes:
        text = f"Exit with 6 on this outcome, once all is written: {' or '.join(outcomes)}."
        table["fail_on"] = Option(options.RESULT, list[str], "OUTCOME", text)

    def register(function: Command) -> Command:
        def run(context: typer.Context, **values: Any) -> None:
            terminal: Terminal = context.obj
            terminal.configure(**{name: bool(values.pop(name)) for name in options.DISPLAY})
            fail_on = _outcomes(values.pop("fail_on", None) or (), outcomes)
            with watching(terminal):
                flags = parse_flags({name: value for name, value in values.items() if value is not None}, table)
                record = function(terminal, flags)
            from argda_scale.cli.summary import SUMMARIES  # late: --help needs no NumPy

            terminal.conclude(record, list(SUMMARIES[function.__name__](record)), fail_on)

        parameters = [inspect.Parameter("context", inspect.Parameter.KEYWORD_ONLY, annotation=typer.Context)]
        parameters += [_parameter(name, flag) for name, flag in table.items()]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {each.name: each.annotation for each in parameters}
        app.command(function.__name__, cls=GroupedHelp, help=inspect.getdoc(function))(run)
        return function

    return register


def _outcomes(given: Sequence[str], possible: Sequence[str]) -> list[str]:
    """The outcomes that --fail-on names. `doubtful` includes `worse`."""
    words = [word.strip().lower() for value in given for word in value.split(",")]
    if unknown := [word for word in words if word not in possible]:
        raise InputError(f"--fail-on has {unknown[0]!r}, no outcome of this command; give {' or '.join(possible)}.")
    return words + ["worse"] * ("doubtful" in words)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"argda {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Holds the flags that come before a subcommand."""


_FIT = options.OUT, options.OUTPUTS, options.OVERWRITE, options.FROM
_MODEL = options.argument("source", "MODEL", "A saved model, such as OUT/model.zarr or model.zip.", required=False)
_FINISHED = options.argument("result", "OUT", "The folder of a finished result.")
_OVERWRITE_FILE = options.section(options.RESULT, overwrite=(bool, "--overwrite", "Replace that file if it exists."))


def _fit(name: str, terminal: Terminal, flags: Flags) -> Record:
    arguments = parse_arguments(name, flags)
    terminal.next_step = "repeat the command, which resumes"
    return run_adapt(terminal, arguments, flags["out"], flags.get("overwrite", False))


@command(options.out("OUT", "Keep the result in this folder.", required=False), options.OVERWRITE, options.SETTINGS)
def demo(terminal: Terminal, flags: Flags) -> Record:
    """Adapt two generated domains, and print the accuracy."""
    return run_demo(terminal, flags)


@command(options.DATA, *_FIT, options.FILES, options.SETTINGS, outcomes=_VERDICTS)
def adapt(terminal: Terminal, flags: Flags) -> Record:
    """Label TARGET from SOURCE.

    Repeat a command that was cut short, and it resumes.
    """
    return _fit("adapt", terminal, flags)


@command(options.DATA, *_FIT, options.FILES, options.SETTINGS, outcomes=_VERDICTS)
def tune(terminal: Terminal, flags: Flags) -> Record:
    """Choose settings without target labels, then adapt with them."""
    return _fit("tune", terminal, flags)


@command(
    _MODEL | options.argument("target", "BATCH", "The file of the next rows to label.", required=False),
    *_FIT,
    options.FILE | options.KNOWN | options.BASELINE | options.SETTINGS,
    outcomes=_VERDICTS,
)
def update(terminal: Terminal, flags: Flags) -> Record:
    """Adapt a saved model to the next batch, and label it.

    It needs no source rows, and leaves MODEL as it is. Settings that are not given are the model's.
    """
    return _fit("update", terminal, flags)


@command(
    options.DATA | options.out("OUT", "Where the result would go. Nothing is written.", required=False),
    options.OUTPUTS | options.FROM | options.FILES | options.SETTINGS,
)
def plan(terminal: Terminal, flags: Flags) -> Record:
    """Print the memory, disk and time that adapt would take."""
    arguments = parse_arguments("plan", flags)
    from argda_scale.cli.fit import run_plan

    return run_plan(terminal, arguments, flags.get("out", "."))


@command(
    options.DATA | options.out("OUT", "The folder for scaling.csv and scaling.html."),
    options.OUTPUTS | options.OVERWRITE | options.FILE | options.TARGET_FILE | options.METHOD | options.BUDGET,
)
def scale(terminal: Terminal, flags: Flags) -> Record:
    """Measure time and memory on samples of the files, and forecast the whole job."""
    arguments = parse_arguments("scale", flags)
    from argda_scale.cli.scale import run_scale

    return run_scale(terminal, arguments, flags["out"], flags.get("overwrite", False))


@command(
    options.argument("model", "MODEL", _MODEL["source"].text),
    options.argument("new", "NEW", "The file of new rows from the target domain."),
    options.out("FILE", "The file of labels to write: CSV, or .parquet."),
    options.section(
        options.RESULT, outputs=(str, "NAME,...", "Columns to add: proba, embeddings, sets (at 90%, after an audit).")
    ),
    _OVERWRITE_FILE | options.FILE | options.BASELINE | options.BUDGET,
    outcomes=["drifted"],
)
def predict(terminal: Terminal, flags: Flags) -> Record:
    """Label new rows with a saved model."""
    require_file(flags["model"])
    require_file(flags["new"])
    from argda_scale.cli.predict import run_predict

    return run_predict(terminal, flags)


@command(
    _FINISHED | options.out("FILE", "The file to write: .csv or .parquet."),
    options.section(
        options.MAIN,
        n=(int, "N", "How many rows, if not 50, or 100 for an audit."),
        audit=(bool, "--audit", "Draw a random sample, for argda score."),
    ),
    _OVERWRITE_FILE | options.MEMORY,
)
def suggest(terminal: Terminal, flags: Flags) -> Record:
    """List the target rows whose labels would teach the most.

    Fill in the file's label column, and give it to adapt as --known.
    """
    from argda_scale.cli.review import run_suggest

    return run_suggest(terminal, **flags)


@command(
    _FINISHED | options.argument("file", "FILE", "The file of suggest --audit, with labels filled in."),
    options.section(options.MAIN, apply=(bool, "--apply", "Recalibrate OUT's confidence, probabilities and model.")),
    options.TABLE | options.MEMORY,
    outcomes=_VERDICTS,
)
def score(terminal: Terminal, flags: Flags) -> Record:
    """Measure a result's accuracy, from an audit that you have labelled."""
    require_file(flags["file"])
    from argda_scale.cli.review import run_score

    return run_score(terminal, **flags)
