"""The subcommands and their arguments. Each imports its work when it runs, so that --help is quick."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from argda_scale import __version__
from argda_scale.cli import options, summary
from argda_scale.cli.adapt import run_adapt, run_demo
from argda_scale.cli.options import Option, Options, parse_arguments
from argda_scale.cli.terminal import Terminal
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
        sections: dict[str, list[Any]] = {title: [] for title in ("Arguments", *options.SECTIONS)}
        for parameter in self.get_params(ctx):
            usual = "Arguments" if parameter.param_type_name == "argument" else options.MAIN
            title = options.OUTPUT if parameter.name == "help" else getattr(parameter, "rich_help_panel", None) or usual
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

            context.obj.configure(**given(options.DISPLAY))
            gathered = {name: given(flags) for name, flags in groups.items()}
            command(context.obj, **gathered, **values)

        def parameter(name: str, annotation: Any, default: Any = None) -> inspect.Parameter:
            return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)

        _, *own = inspect.signature(command).parameters.values()
        parameters = [parameter("context", typer.Context, inspect.Parameter.empty)]
        parameters += [parameter(each.name, each.annotation, each.default) for each in own if each.name not in groups]
        shared = (flag for flags in (*groups.values(), options.DISPLAY) for flag in flags.items())
        parameters += [parameter(name, _annotation(flag)) for name, flag in shared]
        gathered.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        gathered.__annotations__ = {each.name: each.annotation for each in parameters}
        return gathered

    return decorate


def _located(place: str | None) -> str | None:
    return place and locate(place)


def _place(shown: str, text: str) -> Any:
    return typer.Argument(metavar=shown, callback=_located, help=text)


def _out(shown: str, text: str) -> Any:
    return typer.Option("--out", "-o", metavar=shown, callback=_located, help=text)


def _fail_on(*outcomes: str) -> Any:
    def parse(values: list[str] | None) -> list[str]:
        words = [word.strip().lower() for value in values or () for word in value.split(",")]
        if unknown := [word for word in words if word not in outcomes]:
            raise typer.BadParameter(f"{unknown[0]!r} is no outcome of this command; give {' or '.join(outcomes)}.")
        return words + ["worse"] * ("doubtful" in words)

    text = f"Exit with 6 on this outcome, once all is written: {' or '.join(outcomes)}."
    return typer.Option(metavar="OUTCOME", callback=parse, help=text, rich_help_panel=options.RESULT)


def _about_result(*names: str, **details: Any) -> Any:
    return typer.Option(*names, rich_help_panel=options.RESULT, **details)


Given = dict[str, Any]
Source = Annotated[str | None, _place("SOURCE", "The file of labelled rows.")]
Target = Annotated[str | None, _place("TARGET", "The file of rows to label. Without it, SOURCE's rows with no label.")]
Result = Annotated[str, _place("OUT", "The folder of a finished result.")]
Out = Annotated[str, _out("OUT", "The folder or URL for the result.")]
_OUTPUTS = f"What to write. Add parquet for labels.parquet.  [default: {','.join(options.USUAL_OUTPUTS)}]"
Outputs = Annotated[str | None, _about_result(metavar="NAME,...", help=_OUTPUTS)]
Overwrite = Annotated[bool, _about_result("--overwrite", help="Replace a finished result.")]
OverwriteFile = Annotated[bool, _about_result("--overwrite", help="Replace that file if it exists.")]
_EARLIER = "Repeat an earlier run, with any changes that are given."
Earlier = Annotated[str | None, _about_result("--from", metavar="RUN.JSON", callback=_located, help=_EARLIER)]
FailOn = Annotated[list[str] | None, _fail_on("doubtful", "worse")]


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
@with_flags(settings=options.SETTINGS)
def demo(
    terminal: Terminal,
    settings: Given,
    out: Annotated[str | None, _out("OUT", "Keep the result in this folder.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Adapt two generated domains, and print the accuracy."""
    run = terminal.watch(run_demo, settings, out, overwrite)
    terminal.conclude(run, summary.describe_demo(run, out))


def _add_fit(name: str, text: str, file_flags: Options, first: Any = Source, second: Any = Target) -> None:
    @app.command(name, cls=GroupedHelp, help=text)
    @with_flags(flags=file_flags | options.SETTINGS)
    def command(
        terminal: Terminal,
        flags: Given,
        source: first = None,
        target: second = None,
        *,
        out: Out,
        outputs: Outputs = None,
        overwrite: Overwrite = False,
        earlier: Earlier = None,
        fail_on: FailOn = None,
    ) -> None:
        arguments = parse_arguments(name, source, target, flags, outputs, earlier)
        terminal.next_step = "repeat the command, which resumes"
        run = terminal.watch(run_adapt, arguments, out, overwrite)
        terminal.conclude(run, summary.describe_run(run, out), fail_on or ())


_add_fit("adapt", "Label TARGET from SOURCE.\n\nRepeat a command that was cut short, and it resumes.", options.FILES)
_add_fit("tune", "Choose settings without target labels, then adapt with them.", options.FILES)
_add_fit(
    "update",
    "Adapt a saved model to the next batch, and label it.\n\n"
    "It needs no source rows, and leaves MODEL as it is. Settings that are not given are the model's.",
    options.FILE | options.KNOWN | options.BASELINE,
    Annotated[str | None, _place("MODEL", "A saved model, such as OUT/model.zarr.")],
    Annotated[str | None, _place("BATCH", "The file of the next rows to label.")],
)


@app.command(cls=GroupedHelp)
@with_flags(flags=options.FILES | options.SETTINGS)
def plan(
    terminal: Terminal,
    flags: Given,
    source: Source = None,
    target: Target = None,
    out: Annotated[str, _out("OUT", "Where the result would go. Nothing is written.")] = ".",
    outputs: Outputs = None,
    earlier: Earlier = None,
) -> None:
    """Print the memory, disk and time that adapt would take."""
    arguments = parse_arguments("plan", source, target, flags, outputs, earlier)
    from argda_scale.cli.fit import run_plan

    record = terminal.watch(run_plan, arguments, out)
    terminal.conclude(record, summary.describe_plan(record))


_SAMPLED = {name: flag for name, flag in options.FILES.items() if name not in options.KNOWN | options.BASELINE}


@app.command(cls=GroupedHelp)
@with_flags(flags=_SAMPLED | options.METHOD | options.BUDGET)
def scale(
    terminal: Terminal,
    flags: Given,
    source: Source = None,
    target: Target = None,
    *,
    out: Annotated[str, _out("OUT", "The folder for scaling.csv and scaling.html.")],
    outputs: Outputs = None,
    overwrite: Overwrite = False,
) -> None:
    """Measure time and memory on samples of the files, and forecast the whole job."""
    arguments = parse_arguments("scale", source, target, flags, outputs, None)
    from argda_scale.cli.scale import run_scale
    from argda_scale.report.scaling import scaling_lines

    study = terminal.watch(run_scale, arguments, out, overwrite)
    terminal.conclude(study, scaling_lines(study))


@app.command(cls=GroupedHelp)
@with_flags(files=options.FILE | options.BASELINE, budget=options.BUDGET)
def predict(
    terminal: Terminal,
    files: Given,
    budget: Given,
    model: Annotated[str, _place("MODEL", "A saved model, such as OUT/model.zarr or model.zip.")],
    new: Annotated[str, _place("NEW", "The file of new rows from the target domain.")],
    out: Annotated[str, _out("FILE", "The file of labels to write: CSV, or .parquet.")],
    outputs: Annotated[
        str | None,
        _about_result(metavar="NAME,...", help="Columns to add: proba, embeddings, sets (at 90%, after an audit)."),
    ] = None,
    overwrite: OverwriteFile = False,
    fail_on: Annotated[list[str] | None, _fail_on("drifted")] = None,
) -> None:
    """Label new rows with a saved model."""
    require_file(model)
    require_file(new)
    from argda_scale.cli.predict import run_predict

    record = terminal.watch(run_predict, model, new, out, options.locate_files(files), budget, overwrite, outputs)
    terminal.conclude(record, summary.describe_prediction(record), fail_on or ())


@app.command(cls=GroupedHelp)
@with_flags(budget=options.MEMORY)
def suggest(
    terminal: Terminal,
    budget: Given,
    result: Result,
    out: Annotated[str, _out("FILE", "The file to write: .csv or .parquet.")],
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
@with_flags(files=options.TABLE, budget=options.MEMORY)
def score(
    terminal: Terminal,
    files: Given,
    budget: Given,
    result: Result,
    rows: Annotated[str, _place("FILE", "The file of suggest --audit, with labels filled in.")],
    apply: Annotated[
        bool, typer.Option("--apply", help="Recalibrate OUT's confidence, probabilities and model.")
    ] = False,
    fail_on: FailOn = None,
) -> None:
    """Measure a result's accuracy, from an audit that you have labelled."""
    require_file(rows)
    from argda_scale.cli.review import run_score

    record = terminal.watch(run_score, result, rows, Hints(**files), budget.get("memory"), apply)
    terminal.conclude(record, summary.describe_score(record), fail_on or ())
