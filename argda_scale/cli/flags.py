"""The flags that several subcommands share. None has a default here: one that is not given is not passed."""

import functools
import inspect
from collections import defaultdict
from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

Flags = dict[str, Any]  # parameter name -> its annotation for typer


def _panel(title: str, **flags: tuple[Any, ...]) -> Flags:
    """Each flag is (type, placeholder or spelling, help)."""

    def option(kind: Any, shown: str | None, text: str) -> Any:
        spelling = [shown] if kind is bool and shown else []
        return typer.Option(
            *spelling, metavar=None if kind is bool else shown, help=text, rich_help_panel=title, show_default=False
        )

    return {name: Annotated[flag[0] | None, option(*flag)] for name, flag in flags.items()}


FILE = _panel(
    "Files",
    features=(str, "NAME", "The feature array, a column of vectors, or columns with commas between."),
    labels=(str, "NAME|FILE", "The label array or column, or a file of labels."),
    id=(str, "NAME", "An array or column of row ids, carried to the CSV of labels."),
    ignore=(list[str], "NAME", "Columns that are not features. Repeat it, or use commas."),
    samples_in_columns=(bool, "--samples-in-columns", "Each column of the matrix is a sample."),
    header=(bool, None, "Whether a CSV file has column names, if that is not evident."),
    decimal=(str, "MARK", "A CSV file's decimal mark, if that is not evident."),
    encoding=(str, "NAME", "A CSV file's encoding, if it is not UTF-8."),
)
FILES = FILE | _panel(
    "Files",
    target_features=(str, "NAME", "The target's features, if they are named differently."),
    target_labels=(str, "NAME|FILE", "The target's true labels, likewise. Only to print accuracy."),
    target_samples_in_columns=(
        bool,
        "--target-samples-in-columns/--target-samples-in-rows",
        "The target's layout, if it differs.",
    ),
)
METHOD = _panel(
    "Method",
    preset=(str, "NAME", "One of the paper's variants: jda, cdda, dga-da, dga+f, dga+a or arg-da."),
    standardize=(str, "joint|domain|none", "Scale each column to unit variance. For features in mixed units."),
    normalize=(str, "auto|true|false", "Scale each row to unit length."),
    balance=(float, "0..1", "How hard the target's class shares are pulled to the expected ones."),
    class_prior=(str, "SHARES", "Those shares, as cat=0.7,dog=0.3 or in sorted class order as 0.7,0.3."),
    base_estimator=(str, "auto|linear|none", "The classifier for first labels. With none, the nearest rows vote."),
    soft=(bool, None, "Weigh votes by distance, and doubtful rows by their probabilities."),
    n_components=(int, "N", "Dimensions of the embedding."),
    max_rank=(int, "N", "Principal components kept of the input."),
    n_neighbors=(int, "N", "Links from each row in the graph."),
    n_votes=(int, "N", "Source rows that vote on a target row's first label."),
    regularization=(float, "X", "Weight of the ridge term."),
    compactness=(float, "X", "Weight of the scatter within classes."),
    repulsion=(float, "0..1", "Weight of the distance between classes."),
    alpha=(float, "0..1", "How far labels spread over the graph."),
    attention=(bool, None, "Weigh the graph's links by the distance between their groups."),
    feel=(bool, None, "Use the graph term in finding the embedding."),
    propagate=(bool, None, "Spread labels over the graph."),
    kernel=(str, "NAME", "A scikit-learn kernel, such as rbf, for a non-linear embedding."),
    kernel_params=(str, "NAME=X,...", "Its parameters, such as gamma=0.5."),
    n_landmarks=(int, "N", "Rows that the kernel is measured against."),
    max_iter=(int, "N", "The most rounds after the first."),
    tol=(float, "0..1", "Stop when a smaller share of the labels changes in a round."),
    neighbors=(str, "NAME", "Neighbour search: auto, exact, cells or nndescent."),
    n_probes=(int, "N", "Cells that each row searches."),
    eigen_solver=(str, "NAME", "auto, eigh or eigsh."),
    random_state=(int, "N", "The seed."),
)
BUDGET = _panel(
    "Resources",
    memory=(str, "SIZE", "The most memory that the process may take, such as 600MB or 2GiB."),
    n_jobs=(int, "N", "Threads."),
)
RESOURCES = BUDGET | _panel(
    "Resources",
    work_dir=(str, "FOLDER", "Where scratch files and checkpoints go, instead of beside the output."),
    scheduler=(str, "ADDRESS", "A dask.distributed scheduler, whose workers can reach the work folder."),
)
DISPLAY = _panel(
    "Display",
    quiet=(bool, "--quiet", "No progress or summary: only warnings and errors."),
    json=(bool, "--json", "Print the summary as JSON."),
    verbose=(bool, "--verbose", "Show the library's log, and the traceback of an error."),
)


class GroupedHelp(TyperCommand):
    """Plain help, with the flags under their groups' titles."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        groups = defaultdict(list)
        for parameter in self.get_params(ctx):
            title = getattr(parameter, "rich_help_panel", None) or f"{parameter.param_type_name.title()}s"
            groups[title].append(parameter.get_help_record(ctx))
        for title, records in groups.items():
            with formatter.section(title):
                formatter.write_dl(records, col_max=24)


def with_flags(**groups: Flags) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a subcommand groups of flags, each of which it receives as one dict of those that were given.

    Its first parameter is the terminal, set up from the display flags.
    """

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def gathered(context: typer.Context, **values: Any) -> None:
            def given(flags: Flags) -> dict[str, Any]:
                return {name: value for name in flags if (value := values.pop(name)) is not None}

            context.obj.configure(**given(DISPLAY))
            gathered = {name: given(flags) for name, flags in groups.items()}
            command(context.obj, **gathered, **values)

        def parameter(name: str, annotation: Any, default: Any = None) -> inspect.Parameter:
            return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)

        _, *own = inspect.signature(command).parameters.values()
        parameters = [parameter("context", typer.Context, inspect.Parameter.empty)]
        parameters += [parameter(each.name, each.annotation, each.default) for each in own if each.name not in groups]
        parameters += [parameter(*flag) for flags in (*groups.values(), DISPLAY) for flag in flags.items()]
        gathered.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        gathered.__annotations__ = {each.name: each.annotation for each in parameters}
        return gathered

    return decorate
