"""The flags of a run, by their Python names. One that is not given is not passed, so the estimator's default holds."""

from typing import Any, NamedTuple

MAIN, RESULT, COLUMNS, TEXT = "Main options", "The result", "Features and labels", "Text files and workbooks"
TARGET, RESOURCE, OUTPUT, EXPERT = "What you know of the target", "Resources", "Display", "The method (seldom needed)"
SECTIONS = (MAIN, RESULT, COLUMNS, TEXT, TARGET, RESOURCE, OUTPUT, EXPERT)  # of --help, in order


class Option(NamedTuple):
    section: str
    kind: Any
    shown: str | None  # the value's placeholder, or a switch's spelling
    text: str
    default: str | None = None  # for --help, which does not wait for the estimator to load


Options = dict[str, Option]


def _section(title: str, **flags: tuple[Any, ...]) -> Options:
    return {name: Option(title, *flag) for name, flag in flags.items()}


TABLE = _section(
    TEXT,
    encoding=(str, "NAME", "A CSV file's encoding.", "UTF-8"),
    separator=(str, "MARK", "Its separator: one character, tab or space.", "found in the file"),
    sheet=(str, "NAME", "A workbook's sheet, or the source's and the target's with a comma between."),
)
BASELINE = _section(
    MAIN, baseline=(str, "FILE", "Your own model's probabilities for the rows to label: a column for each class.")
)
FILE = {
    **_section(
        MAIN,
        labels=(str, "NAME|FILE", "The label column or array, or a file of labels.", "one named label, class or y"),
        id=(str, "NAME", "A column or array of row ids, carried to the table of labels."),
    ),
    **_section(
        COLUMNS,
        features=(str, "NAME", "The feature array, a column of vectors, or columns with commas between.", "the rest"),
        ignore=(list[str], "NAME", "Columns that are not features. Repeat it, or use commas."),
        domain=(str, "NAME", "A column or array of sites or batches. Each of its values is a domain of its own."),
        samples_in_columns=(bool, "--samples-in-columns", "Each column of the matrix is a sample."),
    ),
    **TABLE,
    **_section(
        TEXT,
        header=(bool, None, "Whether a CSV file has column names.", "found in the file"),
        decimal=(str, "MARK", "A CSV file's decimal mark.", "found in the file"),
    ),
}
KNOWN = _section(
    MAIN, known=(list[str], "FILE", "Target rows that you have labelled: a column of ids or rows, and one of labels.")
)
FILES = {
    **FILE,
    **KNOWN,
    **BASELINE,
    **_section(
        COLUMNS,
        target_features=(str, "NAME", "The target's features, if they are named differently."),
        target_labels=(str, "NAME|FILE", "The target's true labels, likewise. Only to print accuracy."),
        target_samples_in_columns=(
            bool,
            "--target-samples-in-columns/--target-samples-in-rows",
            "The target's layout, if it differs.",
        ),
    ),
}
METHOD = _section(
    TARGET,
    class_prior=(str, "PRIORS", "Its class priors: auto, none (the source's), cat=0.7,dog=0.3, or in order.", "auto"),
    unknown=(str, "LABEL", "It may hold new classes: the label for rows that are unlike every source class."),
) | _section(
    EXPERT,
    preset=(str, "NAME", "One of the paper's variants: jda, cdda, dga-da, dga+f, dga+a or arg-da."),
    safeguard=(bool, None, "Weigh ARG-DA against plain classifiers, as the evidence says.", "on"),
    standardize=(str, "auto|joint|domain|none", "Scale columns to unit variance. auto: if in mixed units.", "auto"),
    normalize=(str, "auto|true|false", "Scale each row to unit length.", "auto"),
    balance=(float, "0..1", "How hard the target's labels are pulled to the class priors.", "0.8"),
    base_estimator=(str, "auto|linear|none|paper", "What makes the first guess. none: the nearest rows vote.", "auto"),
    soft=(bool, None, "Weigh votes by distance, and doubtful rows by their probabilities.", "on"),
    n_components=(int, "N", "Dimensions of the embedding.", "by the number of classes"),
    max_rank=(int, "N", "Principal components kept of the input.", "256"),
    n_neighbors=(int, "N", "Links from each row in the graph.", "8"),
    n_votes=(int, "N", "Source rows that vote on a target row's first label.", "5"),
    regularization=(float, "X", "Weight of the ridge term.", "0.003"),
    compactness=(float, "X", "Weight of the scatter within classes.", "0.5"),
    repulsion=(float, "0..1", "Weight of the distance between classes.", "0.25"),
    alpha=(float, "0..1", "How far labels spread over the graph.", "by the target's size"),
    attention=(bool, None, "Weigh the graph's links by the distance between their groups.", "on"),
    feel=(bool, None, "Use the graph term in finding the embedding.", "auto"),
    propagate=(bool, None, "Spread labels over the graph.", "on"),
    kernel=(str, "NAME", "A scikit-learn kernel, such as rbf, for a non-linear embedding."),
    kernel_params=(str, "NAME=X,...", "Its parameters, such as gamma=0.5."),
    n_landmarks=(int, "N", "Rows that the kernel is measured against.", "1024"),
    max_iter=(int, "N", "The most rounds after the first.", "10"),
    tol=(float, "0..1", "Stop when a smaller share of the labels changes in a round.", "by the job's size"),
    neighbors=(str, "NAME", "Neighbour search: auto, exact, cells (inverted lists) or nndescent.", "auto"),
    n_probes=(int, "N", "Inverted lists that each row searches.", "by the measured recall"),
    eigen_solver=(str, "NAME", "auto, eigh or eigsh.", "auto"),
    random_state=(int, "N", "The seed.", "0"),
)
MEMORY = _section(
    MAIN, memory=(str, "SIZE", "The most memory that the process may take, such as 600MB.", "most of what is free")
)
BUDGET = MEMORY | _section(RESOURCE, n_jobs=(int, "N", "Threads.", "all cores"))
RESOURCES = BUDGET | _section(
    RESOURCE,
    work_dir=(str, "FOLDER", "Where scratch files and checkpoints go.", "in OUT; for a URL, the temporary folder"),
    scheduler=(str, "ADDRESS", "A dask.distributed scheduler, whose workers can reach the work folder."),
)
SETTINGS = METHOD | RESOURCES
DISPLAY = _section(
    OUTPUT,
    quiet=(bool, "--quiet", "No progress or summary: only warnings and errors."),
    json=(bool, "--json", "Print the summary as JSON."),
    verbose=(bool, "--verbose", "Show the library's log, and the traceback of an error."),
)
