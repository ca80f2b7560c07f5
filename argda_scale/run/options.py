"""The flags of a run, by their Python names. None has a default here: one that is not given is not passed."""

from typing import Any, NamedTuple


class Option(NamedTuple):
    kind: Any
    shown: str | None  # the value's placeholder, or a switch's spelling
    text: str
    panel: str


Options = dict[str, Option]


def _panel(title: str, **flags: tuple[Any, str | None, str]) -> Options:
    return {name: Option(*flag, title) for name, flag in flags.items()}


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
    separator=(str, "MARK", "A CSV file's separator, if that is not evident: one character, tab or space."),
    sheet=(str, "NAME", "A workbook's sheet, or the source's and the target's with a comma between."),
    domain=(str, "NAME", "A column or array of sites or batches. Each of its values is a domain of its own."),
)
TABLE = {name: FILE[name] for name in ("encoding", "separator", "sheet")}
FILES = FILE | _panel(
    "Files",
    known=(list[str], "FILE", "Target rows that you have labelled: a column of ids or rows, and one of labels."),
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
    standardize=(str, "auto|joint|domain|none", "Scale columns to unit variance. auto: a table's, if in mixed units."),
    normalize=(str, "auto|true|false", "Scale each row to unit length."),
    balance=(float, "0..1", "How hard the target's class shares are pulled to the expected ones."),
    class_prior=(str, "SHARES", "Those shares: auto, none (the source's), cat=0.7,dog=0.3, or in class order."),
    safeguard=(bool, None, "Retreat towards a plain classifier as far as the evidence says."),
    base_estimator=(str, "auto|linear|none|paper", "What makes the first guess. With none, the nearest rows vote."),
    soft=(bool, None, "Weigh votes by distance, and doubtful rows by their probabilities."),
    unknown=(str, "LABEL", "The label for target rows that are unlike every source class."),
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
MEMORY = {"memory": BUDGET["memory"]}
RESOURCES = BUDGET | _panel(
    "Resources",
    work_dir=(str, "FOLDER", "Where scratch files and checkpoints go, instead of beside the output."),
    scheduler=(str, "ADDRESS", "A dask.distributed scheduler, whose workers can reach the work folder."),
)
SETTINGS = METHOD | RESOURCES
DISPLAY = _panel(
    "Display",
    quiet=(bool, "--quiet", "No progress or summary: only warnings and errors."),
    json=(bool, "--json", "Print the summary as JSON."),
    verbose=(bool, "--verbose", "Show the library's log, and the traceback of an error."),
)
