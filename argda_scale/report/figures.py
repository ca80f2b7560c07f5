"""The plots, as SVG in data URIs. They hold no text of the user's: labels go in the page, which escapes them.

They are written directly, since loading a plotting library took longer than all the rest of the report.
"""

import base64
import colorsys
import math
from bisect import bisect_left, bisect_right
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


Points = Sequence[tuple[float, float]]
Ticks = Mapping[float, str]  # the text at each place on an axis


def _even_ticks(highest: float, percent: bool = False) -> Ticks:
    """From 0 to a round number over `highest`."""
    step = _step(highest := highest or 1)
    levels = (step * at for at in range(math.ceil(highest / step) + 1))
    return {level: f"{100 * level:.3g}%" if percent else f"{level:.4g}" for level in levels}


def _log_ticks(values: Sequence[float]) -> Ticks:
    """Up to six round numbers that enclose the values, at their logarithms."""
    low, high = min(values), max(max(values), 1.01 * min(values))
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    for factors in ((1, 2, 5), (1, 3), (1,)):
        ticks = [factor * 10.0**power for power in powers for factor in factors]
        ticks = ticks[bisect_right(ticks, low) - 1 : bisect_left(ticks, high) + 1]
        if len(ticks) <= 6:
            break
    units = ((1e9, "G"), (1e6, "M"), (1e3, "k"), (1, ""))
    return {
        math.log10(tick): next((f"{tick / size:g}{unit}" for size, unit in units if tick >= size), f"{tick:g}")
        for tick in ticks
    }


class _Axes:
    """Axes that span their ticks, with a `margin` to the left and the right."""

    def __init__(self, title: str, across: Ticks, up: Ticks, margin: float = 0) -> None:
        self._across, self._up = (min(across) - margin, max(across) + margin), (min(up), max(up))
        self.shapes = [_text((_LEFT + _RIGHT) / 2, _HEIGHT - 10, title, "middle")]
        self.shapes += [_text(self.x(tick), _BOTTOM + 28, text, "middle") for tick, text in across.items()]
        for level, text in up.items():
            color = "#aab2bd" if level == min(up) else "#e8ebef"
            self.shapes += [f'<path d="M{_LEFT} {self.y(level):.1f}H{_RIGHT}" stroke="{color}"/>']
            self.shapes += [_text(_LEFT - 10, self.y(level) + 7, text, "end")]

    def x(self, value: float) -> float:
        return round(float(np.interp(value, self._across, (_LEFT, _RIGHT))), 1)

    def y(self, value: float) -> float:
        return round(float(np.interp(value, self._up, (_BOTTOM, _TOP))), 1)

    def add_line(self, points: Points, color: str) -> None:
        places = [(self.x(across), self.y(up)) for across, up in points]
        path = " ".join(f"{x},{y}" for x, y in places)
        self.shapes += [f'<polyline points="{path}" fill="none" stroke="{color}" stroke-width="3"/>']
        self.shapes += [f'<circle cx="{x}" cy="{y}" r="5" fill="{color}"/>' for x, y in places]


def _text(x: float, y: float, text: str, anchor: str, color: str = "inherit") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}" fill="{color}">{text}</text>'


def per_round(history: Sequence[Mapping[str, Any]], names: Mapping[str, str], shares: bool = False) -> str:
    """A line for each key of `names`, over the rounds that recorded it."""
    recorded = ([(each["round"], each[key]) for each in history if each[key] is not None] for key in names)
    lines = [[(number, max(0, value)) for number, value in line if math.isfinite(value)] for line in recorded]
    last, highest = max(1, history[-1]["round"]), max((value for line in lines for _, value in line), default=0)
    step = math.ceil(_step(last))
    axes = _Axes("round", {at: str(at) for at in range(0, last + step, step)}, _even_ticks(highest, shares), 0.3)
    legend = ((SOURCE_COLOR, _LEFT, "start"), (TARGET_COLOR, _RIGHT, "end"))
    for line, name, (color, edge, anchor) in zip(lines, names.values(), legend, strict=False):
        axes.add_line(line, color)
        axes.shapes += [_text(edge, 22, f"● {name}", anchor, color)] * (len(names) > 1)
    return _image(axes.shapes)


def log_plot(curves: Sequence[Points], title: str, log_y: bool) -> str:
    """Curves in the colors of `class_colors`, over a logarithmic axis that is called `title`."""
    across, up = zip(*(point for curve in curves for point in curve), strict=True)
    axes = _Axes(title, _log_ticks(across), _log_ticks(up) if log_y else _even_ticks(max(up)), 0.02)
    for curve, color in reversed(list(zip(curves, class_colors(len(curves)), strict=True))):
        axes.add_line([(math.log10(x), math.log10(y) if log_y else y) for x, y in curve], color)
    return _image(axes.shapes)


def histogram(rows: np.ndarray) -> str:
    """The share of rows in equal bins of [0, 1]."""
    shares = (rows / max(1, rows.sum())).tolist()
    axes = _Axes("confidence", _even_ticks(1), _even_ticks(max(shares), percent=True))
    width = 0.9 * (_RIGHT - _LEFT) / len(shares)
    tops = ((axes.x(at / len(shares)), axes.y(share)) for at, share in enumerate(shares))
    bars = "".join(f"M{x:.1f} {_BOTTOM}V{y:.1f}h{width:.1f}V{_BOTTOM}" for x, y in tops)
    return _image([*axes.shapes, f'<path d="{bars}" fill="{TARGET_COLOR}"/>'])
