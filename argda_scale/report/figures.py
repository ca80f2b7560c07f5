"""The plots, as data URIs. They hold no user's text: the page sets that, in the browser's own fonts."""

import base64
import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, cast

import numpy as np
from matplotlib import colormaps, style
from matplotlib.axes import Axes
from matplotlib.colors import hsv_to_rgb, to_hex, to_rgba_array
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

SOURCE_COLOR, TARGET_COLOR = "#2563b0", "#e8801a"
UNLABELLED_COLOR = "#1c2430"
_STYLE = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#aab2bd",
    "axes.labelcolor": "#55606e",
    "axes.axisbelow": True,
    "xtick.color": "#55606e",
    "ytick.color": "#55606e",
    "grid.color": "#e8ebef",
    "legend.frameon": False,
}


def class_colors(n_classes: int) -> list[str]:
    """A color for each class. Past twenty, hues step by the golden angle so that neighbours differ."""
    if n_classes <= 20:
        palette = colormaps["tab20"](np.r_[0:20:2, 1:20:2][:n_classes])
    else:
        index = np.arange(n_classes)
        palette = hsv_to_rgb(np.c_[index * 0.618034 % 1, 0.55 + 0.2 * (index % 3), 0.9 - 0.2 * (index % 2)])
    return [to_hex(color) for color in palette]


@contextmanager
def _axes(box: tuple[float, float, float, float] = (0.21, 0.18, 0.76, 0.78), height: float = 2.5) -> Iterator[Axes]:
    with style.context(_STYLE, after_reset=True):
        yield Figure(figsize=(3.4, height), dpi=160).add_axes(box)


def _encode(axes: Axes) -> str:
    figure, image = cast(Figure, axes.figure), io.BytesIO()
    figure.savefig(image, format="png", metadata={"Software": None})
    return "data:image/png;base64," + base64.b64encode(image.getvalue()).decode()


def scatter(points: np.ndarray, palette: Sequence[str], keys: np.ndarray) -> str:
    """Points colored by `palette[keys]`, and small for a key of -1. Far outliers move to the edge."""
    low, high = np.percentile(points, [1, 99], axis=0)
    x, y = points.clip(low - (high - low) / 3, high + (high - low) / 3).T
    with _axes((0, 0, 1, 1), height=3.4) as axes:
        size = np.clip(24_000 / len(points), 6, 40)
        sizes = np.where(keys < 0, size / 3, size)
        axes.scatter(x, y, c=to_rgba_array([palette[key] for key in keys], 0.7), s=sizes, linewidths=0)
        axes.set_axis_off()
        return _encode(axes)


def per_round(history: Sequence[Mapping[str, Any]], names: Mapping[str, str], shares: bool = False) -> str:
    """A line for each key of `names`, over the rounds that recorded it."""
    with _axes() as axes:
        rounds = [record["round"] for record in history]
        for (key, name), color in zip(names.items(), (SOURCE_COLOR, TARGET_COLOR), strict=False):
            values = np.array([record[key] for record in history], float)
            axes.plot(rounds, values, "o-", color=color, label=name, markersize=4, clip_on=False)
        axes.set(xlabel="round", xlim=(-0.3, max(1, rounds[-1]) + 0.3), ylim=(0, None))
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        axes.grid(axis="y")
        if shares:
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        else:
            axes.yaxis.set_major_formatter("{x:.3g}")
            axes.legend()
        return _encode(axes)


def histogram(rows: np.ndarray) -> str:
    """The share of rows in equal bins of [0, 1]."""
    with _axes() as axes:
        edges = np.linspace(0, 1, len(rows) + 1)
        axes.bar(edges[:-1], rows / rows.sum(), 0.9 * edges[1], align="edge", color=TARGET_COLOR)
        axes.set(xlabel="largest probability", xlim=(0, 1))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.grid(axis="y")
        return _encode(axes)
