"""The paper's plots, on the first task of each of its benchmarks with enough rows to show a trend."""

import numpy as np
from matplotlib.figure import Figure
from sklearn.manifold import TSNE
from sklearn.preprocessing import normalize

from argda_scale import ARGDA
from argda_scale.presets import PRESETS
from bench.accuracy.runner import UNGUARDED, Runner
from bench.accuracy.tasks import BRIEF, PAPER

_TASKS = [tasks[0] for tasks in (*BRIEF.values(), PAPER["SURF"])]
_SWEEPS = {
    "n_components": ((10, 20, 40, 80, 160), "log"),
    "regularization": ((0.0003, 0.001, 0.003, 0.01, 0.03, 0.1), "log"),
    "alpha": ((0.5, 0.8, 0.9, 0.95, 0.99), "logit"),
}
_ACCURACY = "target accuracy, %"


def rounds(runner: Runner) -> Figure:
    """Accuracy after each round."""
    figure = Figure(figsize=(12, 3), layout="constrained")
    for axes, task in zip(figure.subplots(1, len(_TASKS)), _TASKS, strict=True):
        for name, settings in {"defaults": UNGUARDED, "arg-da": PRESETS["arg-da"], "jda": PRESETS["jda"]}.items():
            axes.plot(runner.rounds(task, settings)["accuracy"], marker=".", label=name)
        axes.set(title=task.name, xlabel="round", ylabel=_ACCURACY)
    axes.legend()
    return figure


def sensitivity(runner: Runner) -> Figure:
    """Accuracy as one setting moves from the defaults."""
    figure = Figure(figsize=(12, 3.4), layout="constrained")
    for axes, (name, (values, scale)) in zip(figure.subplots(1, len(_SWEEPS)), _SWEEPS.items(), strict=True):
        for task in _TASKS:
            axes.plot(
                values,
                [runner.accuracy(task, UNGUARDED | {name: value}) for value in values],
                marker=".",
                label=task.name,
            )
        axes.set(xlabel=name, ylabel=_ACCURACY, xscale=scale)
        axes.set_xticks(values, map(str, values))
        axes.minorticks_off()
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=len(_TASKS))
    return figure


def embedding(runner: Runner) -> Figure:
    """t-SNE of every third row of both domains, before and after, coloured by true class."""
    task = PAPER["digits"][1]
    source, target = runner.domains(task)
    model = ARGDA(**UNGUARDED, n_jobs=runner.n_jobs).fit(source.X, source.y, target.X)
    spaces = {
        "before": (normalize(source.X), normalize(target.X)),
        "after": (model.transform(source.X, sample_domain=1), model.transform(target.X)),
    }
    figure = Figure(figsize=(10, 5), layout="constrained")
    for axes, (title, domains) in zip(figure.subplots(1, 2), spaces.items(), strict=True):
        points = TSNE(random_state=0).fit_transform(np.vstack([rows[::3] for rows in domains]))
        parts = np.split(points, [len(source.y[::3])])
        for part, domain, marker, name in zip(parts, (source, target), "o+", ("source", "target"), strict=True):
            axes.scatter(*part.T, c=domain.y[::3], cmap="tab10", marker=marker, s=12, linewidths=0.7, label=name)
        axes.set(title=f"{task.name}, {title}", xticks=[], yticks=[])
    axes.legend()
    return figure


PLOTS = {plot.__name__: plot for plot in (rounds, sensitivity, embedding)}
