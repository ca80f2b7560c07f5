"""The subcommands and their arguments. Each imports its work when it runs, so that --help is quick."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from argda_scale import __version__
from argda_scale.cli import summary
from argda_scale.cli.options import (
    BASELINE,
    BUDGET,
    DISPLAY,
    FILE,
    FILES,
    KNOWN,
    MAIN,
    MEMORY,
    OUTPUT,
    RESULT,
    SECTIONS,
    SETTINGS,
    TABLE,
    Option,
    Options,
)
from argda_scale.cli.request import USUAL_OUTPUTS, Request, locate_files, make_request
from argda_scale.cli.terminal import Terminal
from argda_scale.errors import InputError
from argda_scale.io.hints import Hints, require_file
from argda_scale.io.urls import locate

app = typer.Typer(
    help="Label a target data set from a labelled source that looks different. Start with: argda demo",
    add_completion=False,
    rich_markup_mode=None,  # its tables cut long flags short at 80 columns
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"]},
)


def _annotation(flag: Option) -> Any:
    """The flag as typer takes it."""
    is_switch = flag.kind is bool
    option = typer.Option(
        *([flag.shown] if is_switch and flag.shown else []),
        metavar=None if is_switch else flag.shown,
        help=flag.text + (f"  [default: {flag.default}]" if flag.default else ""),
        rich_help_panel=flag.section,
        show_default=False,
    )
    return Annotated[flag.kind | None, option]


class GroupedHelp(TyperCommand):
    """Plain help, with the flags that matter most first."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[Any]] = {title: [] for title in ("Arguments", *SECTIONS)}
        for parameter in self.get_params(ctx):
            usual = "Arguments" if parameter.param_type_name == "argument" else MAIN
            title = OUTPUT if parameter.name == "help" else getattr(parameter, "rich_help_panel", None) or usual
            sections[title].append(parameter.get_help_record(ctx))
        for title, records in sections.items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(records, col_max=24)


def with_flags(**groups: Options) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a subcommand groups of flags, each of which it receives as one dict of those that were given.

    Its first parameter is the terminal, set up from the display flags.
    """

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def gathered(context: typer.Context, **values: Any) -> None:
            def given(flags: Options) -> dict[str, Any]:
                return {name: value for name in flags if (value := values.pop(name)) is not None}

            context.obj.configure(**given(DISPLAY))
            gathered = {name: given(flags) for name, flags in groups.items()}
            command(context.obj, **gathered, **values)

        def parameter(name: str, annotation: Any, default: Any = None) -> inspect.Parameter:
            return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)

        _, *own = inspect.signature(command).parameters.values()
        parameters = [parameter("context", typer.Context, inspect.Parameter.empty)]
        parameters += [parameter(each.name, each.annotation, each.default) for each in own if each.name not in groups]
        shared = (flag for flags in (*groups.values(), DISPLAY) for flag in flags.items())
        parameters += [parameter(name, _annotation(flag)) for name, flag in shared]
        gathered.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        gathered.__annotations__ = {each.name: each.annotation for each in parameters}
        return gathered

    return decorate


def _located(place: str | None) -> str | None:
    return place and locate(place)


Given = dict[str, Any]
SourceFile = Annotated[
    str | None, typer.Argument(metavar="SOURCE", callback=_located, help="The file of labelled rows.")
]
TargetFile = Annotated[
    str | None,
    typer.Argument(
        metavar="TARGET",
        callback=_located,
        help="The file of rows to label. Without it, they are SOURCE's rows with no label.",
    ),
]
Out = Annotated[
    str, typer.Option("--out", "-o", metavar="OUT", callback=_located, help="The folder or URL for the result.")
]
Outputs = Annotated[
    str | None,
    typer.Option(
        metavar="NAME,...",
        help=f"What to write. Add parquet for labels.parquet.  [default: {','.join(USUAL_OUTPUTS)}]",
        rich_help_panel=RESULT,
    ),
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace a finished result.", rich_help_panel=RESULT)]
OverwriteFile = Annotated[bool, typer.Option("--overwrite", help="Replace that file if it exists.")]
Result = Annotated[str, typer.Argument(metavar="OUT", callback=_located, help="The folder of a finished result.")]
Model = Annotated[
    str, typer.Argument(metavar="MODEL", callback=_located, help="A saved model, such as OUT/model.zarr or model.zip.")
]
Earlier = Annotated[
    str | None,
    typer.Option(
        "--from",
        metavar="RUN.JSON",
        callback=_located,
        help="Repeat an earlier run, with any changes that are given.",
        rich_help_panel=RESULT,
    ),
]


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


@app.command(cls=GroupedHelp)
@with_flags(settings=SETTINGS)
def demo(
    terminal: Terminal,
    settings: Given,
    out: Annotated[
        str | None,
        typer.Option("--out", "-o", metavar="OUT", callback=_located, help="Keep the result in this folder."),
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Adapt two generated domains, and print the accuracy."""
    from argda_scale.cli.demo import run_demo

    run = terminal.watch(run_demo, settings, out, overwrite)
    terminal.conclude(run, summary.describe_demo(run, out))


def _fit(terminal: Terminal, request: Request, out: str, overwrite: bool) -> None:
    from argda_scale.cli.adapt import run_adapt

    terminal.next_step = "repeat the command, which resumes"
    run = terminal.watch(run_adapt, request, out, overwrite)
    terminal.conclude(run, summary.describe_run(run, out))


def _fitting_command(name: str, text: str) -> None:
    @app.command(name, cls=GroupedHelp, help=text)
    @with_flags(files=FILES, settings=SETTINGS)
    def command(
        terminal: Terminal,
        files: Given,
        settings: Given,
        source: SourceFile = None,
        target: TargetFile = None,
        *,
        out: Out,
        outputs: Outputs = None,
        overwrite: Overwrite = False,
        earlier: Earlier = None,
    ) -> None:
        _fit(terminal, make_request(name, source, target, files, settings, outputs, earlier), out, overwrite)


_fitting_command("adapt", "Label TARGET from SOURCE.\n\nRepeat a command that was cut short, and it resumes.")
_fitting_command("tune", "Choose settings without target labels, then adapt with them.")


@app.command(cls=GroupedHelp)
@with_flags(files=FILE | KNOWN, settings=SETTINGS)
def update(
    terminal: Terminal,
    files: Given,
    settings: Given,
    model: Annotated[
        str | None, typer.Argument(metavar="MODEL", callback=_located, help="A saved model, such as OUT/model.zarr.")
    ] = None,
    batch: Annotated[
        str | None, typer.Argument(metavar="BATCH", callback=_located, help="The file of the next rows to label.")
    ] = None,
    *,
    out: Out,
    outputs: Outputs = None,
    overwrite: Overwrite = False,
    earlier: Earlier = None,
) -> None:
    """Adapt a saved model to the next batch, and label it.

    It needs no source rows, and leaves MODEL as it is. Settings that are not given are the model's.
    """
    if not (batch or earlier):
        raise InputError("Name the model and the file to label: argda update MODEL BATCH -o OUT")
    _fit(terminal, make_request("update", model, batch, files, settings, outputs, earlier), out, overwrite)


@app.command(cls=GroupedHelp)
@with_flags(files=FILES, settings=SETTINGS)
def plan(
    terminal: Terminal,
    files: Given,
    settings: Given,
    source: SourceFile = None,
    target: TargetFile = None,
    out: Annotated[
        str,
        typer.Option(
            "--out", "-o", metavar="OUT", callback=_located, help="Where the result would go. Nothing is written."
        ),
    ] = ".",
    outputs: Outputs = None,
    earlier: Earlier = None,
) -> None:
    """Print the memory, disk and time that adapt would take."""
    request = make_request("plan", source, target, files, settings, outputs, earlier)
    from argda_scale.cli.adapt import run_plan

    record = terminal.watch(run_plan, request, out)
    terminal.conclude(record, summary.describe_plan(record))


@app.command(cls=GroupedHelp)
@with_flags(files=FILE | BASELINE, budget=BUDGET)
def predict(
    terminal: Terminal,
    files: Given,
    budget: Given,
    model: Model,
    new: Annotated[
        str, typer.Argument(metavar="NEW", callback=_located, help="The file of new rows from the target domain.")
    ],
    out: Annotated[
        str,
        typer.Option(
            "--out", "-o", metavar="FILE", callback=_located, help="The file of labels to write: CSV, or .parquet."
        ),
    ],
    overwrite: OverwriteFile = False,
) -> None:
    """Label new rows with a saved model."""
    require_file(model)
    require_file(new)
    from argda_scale.cli.predict import run_predict

    record = terminal.watch(run_predict, model, new, out, locate_files(files), budget, overwrite)
    terminal.conclude(record, summary.describe_prediction(record))


@app.command(cls=GroupedHelp)
@with_flags(budget=MEMORY)
def suggest(
    terminal: Terminal,
    budget: Given,
    result: Result,
    out: Annotated[
        str, typer.Option("--out", "-o", metavar="FILE", callback=_located, help="The file to write: .csv or .parquet.")
    ],
    n: Annotated[
        int | None, typer.Option("-n", metavar="N", min=1, help="How many rows, if not 50, or 100 for an audit.")
    ] = None,
    audit: Annotated[bool, typer.Option("--audit", help="Draw a random sample, for argda score.")] = False,
    overwrite: OverwriteFile = False,
) -> None:
    """List the target rows whose labels would teach the most.

    Fill in the file's label column, and give it to adapt as --known.
    """
    from argda_scale.cli.review import run_suggest

    record = terminal.watch(run_suggest, result, n, out, audit, budget.get("memory"), overwrite)
    terminal.conclude(record, summary.describe_suggestion(record))


@app.command(cls=GroupedHelp)
@with_flags(files=TABLE, budget=MEMORY)
def score(
    terminal: Terminal,
    files: Given,
    budget: Given,
    result: Result,
    rows: Annotated[
        str,
        typer.Argument(metavar="FILE", callback=_located, help="The file of suggest --audit, with labels filled in."),
    ],
    apply: Annotated[
        bool, typer.Option("--apply", help="Recalibrate OUT's confidence, probabilities and model.")
    ] = False,
) -> None:
    """Measure a result's accuracy, from an audit that you have labelled."""
    require_file(rows)
    from argda_scale.cli.review import run_score

    record = terminal.watch(run_score, result, rows, Hints(**files), budget.get("memory"), apply)
    terminal.conclude(record, summary.describe_score(record))
