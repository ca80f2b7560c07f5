"""The plots, as SVG in data URIs. They hold no user's text: the page sets that.

They are written directly, since loading a plotting library took longer than all the rest of the report.
"""

import base64
import colorsys
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

SOURCE_COLOR, TARGET_COLOR = "#2563b0", "#e8801a"
UNLABELLED_COLOR = "#1c2430"
# Ten strong hues, and then a pale one of each.
_PALETTE = """
#1f77b4 #ff7f0e #2ca02c #d62728 #9467bd #8c564b #e377c2 #7f7f7f #bcbd22 #17becf
#aec7e8 #ffbb78 #98df8a #ff9896 #c5b0d5 #c49c94 #f7b6d2 #c7c7c7 #dbdb8d #9edae5
""".split()  # noqa: SIM905
_WIDTH, _HEIGHT = 544, 400
_LEFT, _RIGHT, _TOP, _BOTTOM = 100, 524, 44, 330  # of the area between the axes


def class_colors(n_classes: int) -> list[str]:
    """A color for each class. Past twenty, hues step by the golden angle so that neighbours differ."""
    if n_classes <= len(_PALETTE):
        return _PALETTE[:n_classes]
    hues = (
        colorsys.hsv_to_rgb(at * 0.618034 % 1, 0.55 + 0.2 * (at % 3), 0.9 - 0.2 * (at % 2)) for at in range(n_classes)
    )
    return ["#" + bytes(round(255 * part) for part in color).hex() for color in hues]


def _image(shapes: Iterable[str], height: int = _HEIGHT) -> str:
    svg = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" viewBox="0 0 {_WIDTH} {height}" '
        f'font-family="sans-serif" font-size="20" fill="#55606e" style="background:#fff">{"".join(shapes)}</svg>'
    )
    return "data:image/svg+xml;base64," + base64.b64encode(svg.encode()).decode()


def scatter(points: np.ndarray, palette: Sequence[str], keys: np.ndarray) -> str:
    """Points colored by `palette[keys]`, and small for a key of -1. Far outliers move to the edge."""
    low, high = np.percentile(points, [1, 99], axis=0)
    points = points.clip(low - (high - low) / 3, high + (high - low) / 3)
    spans = np.ptp(points, axis=0)
    places = _WIDTH * (0.5 + 0.9 * (points - points.min(axis=0) - spans / 2) / np.where(spans > 0, spans, 1))
    radius = float(np.clip(170 / math.sqrt(len(points)), 2.7, 7))
    dots = (
        f'<circle cx="{x:.0f}" cy="{_WIDTH - y:.0f}" r="{radius * (0.6 if key < 0 else 1):.1f}" fill="{palette[key]}"/>'
        for (x, y), key in zip(places.tolist(), keys.tolist(), strict=True)
    )
    return _image(['<g fill-opacity="0.7">', *dots, "</g>"], _WIDTH)


def _step(span: float) -> float:
    """The round distance at which at most five steps cover the span."""
    unit = 10.0 ** math.floor(math.log10(span / 5))
    return next(unit * factor for factor in (1, 2, 5, 10) if 5 * unit * factor >= span * (1 - 1e-9))


class _Axes:
    """From `left` to `right`, and from 0 to a round number over `highest`."""

    def __init__(
        self, title: str, ticks: Iterable[float], left: float, right: float, highest: float, percent: bool
    ) -> None:
        step = _step(highest := highest or 1)
        steps = math.ceil(highest / step)
        self._left, self._right, self._top = left, right, steps * step
        self.shapes = [_text((_LEFT + _RIGHT) / 2, _HEIGHT - 10, title, "middle")]
        self.shapes += [_text(self.x(tick), _BOTTOM + 28, f"{tick:g}", "middle") for tick in ticks]
        for level in (step * at for at in range(steps + 1)):
            self.shapes += [
                f'<path d="M{_LEFT} {self.y(level):.1f}H{_RIGHT}" stroke="{"#e8ebef" if level else "#aab2bd"}"/>',
                _text(_LEFT - 10, self.y(level) + 7, f"{100 * level:.3g}%" if percent else f"{level:.3g}", "end"),
            ]

    def x(self, value: float) -> float:
        return _LEFT + (_RIGHT - _LEFT) * (value - self._left) / (self._right - self._left)

    def y(self, value: float) -> float:
        return _BOTTOM - (_BOTTOM - _TOP) * value / self._top


def _text(x: float, y: float, text: str, anchor: str, color: str = "inherit") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{color}">{text}</text>'


def per_round(history: Sequence[Mapping[str, Any]], names: Mapping[str, str], shares: bool = False) -> str:
    """A line for each key of `names`, over the rounds that recorded it."""
    recorded = ([(each["round"], each[key]) for each in history if each[key] is not None] for key in names)
    lines = [[(number, max(0, value)) for number, value in line if math.isfinite(value)] for line in recorded]
    last, highest = max(1, history[-1]["round"]), max((value for line in lines for _, value in line), default=0)
    axes = _Axes("round", range(0, last + 1, math.ceil(_step(last))), -0.3, last + 0.3, highest, shares)
    legend = ((SOURCE_COLOR, _LEFT, "start"), (TARGET_COLOR, _RIGHT, "end"))
    for line, name, (color, edge, anchor) in zip(lines, names.values(), legend, strict=False):
        places = [(round(axes.x(number), 1), round(axes.y(value), 1)) for number, value in line]
        path = " ".join(f"{x},{y}" for x, y in places)
        axes.shapes += [f'<polyline points="{path}" fill="none" stroke="{color}" stroke-width="3"/>']
        axes.shapes += [f'<circle cx="{x}" cy="{y}" r="5" fill="{color}"/>' for x, y in places]
        axes.shapes += [_text(edge, 22, f"● {name}", anchor, color)] * (len(names) > 1)
    return _image(axes.shapes)


def histogram(rows: np.ndarray) -> str:
    """The share of rows in equal bins of [0, 1]."""
    shares = (rows / max(1, rows.sum())).tolist()
    axes = _Axes("largest probability", np.linspace(0, 1, 6), 0, 1, max(shares), percent=True)
    width = 0.9 * (_RIGHT - _LEFT) / len(shares)
    tops = ((axes.x(at / len(shares)), axes.y(share)) for at, share in enumerate(shares))
    bars = "".join(f"M{x:.1f} {_BOTTOM}V{y:.1f}h{width:.1f}V{_BOTTOM}" for x, y in tops)
    return _image([*axes.shapes, f'<path d="{bars}" fill="{TARGET_COLOR}"/>'])
