"""The subcommands and their arguments. Each imports its work when it runs, so that --help is quick."""

from pathlib import Path
from typing import Annotated, Any

import typer

from argda_scale import __version__
from argda_scale.cli.flags import BUDGET, FILE, FILES, METHOD, RESOURCES, GroupedHelp, with_flags
from argda_scale.cli.request import OUTPUTS, make_request
from argda_scale.cli.terminal import Terminal
from argda_scale.files.hints import Hints, require_file

app = typer.Typer(
    help="Label a target data set from a labelled source that looks different. Start with: argda demo",
    add_completion=False,
    rich_markup_mode=None,  # its tables cut long flags short at 80 columns
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["--help", "-h"]},
)

Given = dict[str, Any]
SourceFile = Annotated[str | None, typer.Argument(metavar="SOURCE", help="The file of labelled rows.")]
TargetFile = Annotated[str | None, typer.Argument(metavar="TARGET", help="The file of rows to label.")]
Out = Annotated[Path, typer.Option("--out", "-o", metavar="OUT", help="The folder for the result.")]
Outputs = Annotated[
    str | None, typer.Option(metavar="NAME,...", help=f"What to write, if not all of: {', '.join(OUTPUTS)}.")
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace a finished result.")]
Earlier = Annotated[
    Path | None,
    typer.Option("--from", metavar="RUN.JSON", help="Repeat an earlier run, with any changes that are given."),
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
@with_flags(settings=METHOD | RESOURCES)
def demo(
    terminal: Terminal,
    settings: Given,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", metavar="OUT", help="Keep the result in this folder.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Adapt two generated domains, and print the accuracy."""
    from argda_scale.cli.demo import run_demo

    run_demo(terminal, settings, out, overwrite)


def _fitting_command(name: str, text: str) -> None:
    @app.command(name, cls=GroupedHelp, help=text)
    @with_flags(files=FILES, settings=METHOD | RESOURCES)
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
        request = make_request(name, source, target, files, settings, outputs, earlier)
        from argda_scale.cli.adapt import adapt
        from argda_scale.cli.summary import describe_run

        run = adapt(terminal, request, out, overwrite)
        terminal.conclude(run, describe_run(run, out))


_fitting_command("adapt", "Label TARGET from SOURCE.\n\nRepeat a command that was cut short, and it resumes.")
_fitting_command("tune", "Choose settings without target labels, then adapt with them.")


@app.command(cls=GroupedHelp)
@with_flags(files=FILES, settings=METHOD | RESOURCES)
def plan(
    terminal: Terminal,
    files: Given,
    settings: Given,
    source: SourceFile = None,
    target: TargetFile = None,
    out: Annotated[
        Path, typer.Option("--out", "-o", metavar="OUT", help="Where the result would go. Nothing is written.")
    ] = Path(),
    outputs: Outputs = None,
    earlier: Earlier = None,
) -> None:
    """Print the memory, disk and time that adapt would take."""
    request = make_request("plan", source, target, files, settings, outputs, earlier)
    from argda_scale.cli.plan import print_plan

    print_plan(terminal, request, out)


@app.command(cls=GroupedHelp)
@with_flags(files=FILE, budget=BUDGET)
def predict(
    terminal: Terminal,
    files: Given,
    budget: Given,
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A saved model, such as OUT/model.zarr.")],
    new: Annotated[str, typer.Argument(metavar="NEW", help="The file of new rows from the target domain.")],
    out: Annotated[Path, typer.Option("--out", "-o", metavar="FILE", help="The CSV file of labels to write.")],
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace that file if it exists.")] = False,
) -> None:
    """Label new rows with a saved model."""
    require_file(model)
    require_file(new)
    from argda_scale.cli.predict import run_predict

    run_predict(terminal, model, new, out, Hints(**files), budget, overwrite)
