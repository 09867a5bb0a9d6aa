"""What all figures share. No meaning rests on colour: each series also has its own marker and dashes."""

import re
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from textwrap import shorten
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from dashboards.analysis.arms import Arm, label_of, levels, values_of
from dashboards.report.sheet import printable
from dashboards.table import Table
from trainable.corpus.image_ids import some_of
from trainable.metrics.registry import headline_of

WIDTH_INCHES = 7.0
INK, FAINT = "#1b1f24", "#8a9099"
# Okabe and Ito's colours, without the yellow, which vanishes on white.
_COLOURS = ("#000000", "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#777777")
_MARKERS = "os^Dv<>P"
FILLED = {"marker": "o", "color": INK, "linestyle": ""}
HOLLOW = FILLED | {"markerfacecolor": "white"}
_DASHES = ("-", "--", "-.", ":")
STYLE: Any = {
    "font.size": 8.5,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": FAINT,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8eaed",
    "lines.linewidth": 1.3,
    "lines.markersize": 4.5,
    "legend.frameon": False,
    "legend.handlelength": 3,
    "text.parse_math": False,  # a name may hold dollar signs
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
}


@dataclass(frozen=True)
class Drawing:
    name: str  # of its files
    title: str
    caption: str
    figure: Figure
    files: dict[str, bytes] = field(default_factory=dict)  # by format, once it is rendered


class Series:
    """Sorts cells into a panel for each model, and into few enough lines for a legend."""

    def __init__(self, cells: Sequence[Mapping[str, Any]], axes: Iterable[str]) -> None:
        self._axes = [name for name in axes if name != "model" and len(levels(cells, name)) > 1]
        self.averaged: list[str] = []
        while len({self.label(cell) for cell in cells}) > len(_COLOURS) and len(self._axes) > 1:
            self.averaged.append(next(name for name in reversed(self._axes) if name != "planning"))
            self._axes.remove(self.averaged[-1])
        self.labels = list(dict.fromkeys(map(self.label, cells)))
        self.models = list(dict.fromkeys(cell["model"] for cell in cells))
        self.figure, panels = new_figure(len(self.models), 2.7 + 0.2 * (len(self.labels) > 4))
        self.panels = dict(zip(self.models, panels, strict=True))
        for model, panel in self.panels.items():
            panel.set_title(model)

    @property
    def remark(self) -> str:
        return f" Arms that differ only in {', '.join(self.averaged)} are averaged." if self.averaged else ""

    def label(self, cell: Mapping[str, Any]) -> str:
        return label_of(values_of(cell, self._axes))

    def lines(self, arms: Iterable[Arm]) -> list[tuple[Axes, str, list[Arm]]]:
        groups: dict[tuple[str, str], list[Arm]] = {}
        for arm in arms:
            groups.setdefault((arm.settings["model"], self.label(arm.settings)), []).append(arm)
        return [(self.panels[model], label, own) for (model, label), own in groups.items()]

    def style(self, label: str, **changes: Any) -> dict[str, Any]:
        return style_of(self.labels.index(label)) | changes

    def finish(self, across: str, up: str, keys: Mapping[str, Mapping[str, Any]] | None = None) -> Figure:
        """`keys` are further entries of the legend."""
        for panel in self.panels.values():
            panel.set_xlabel(across)
        self.panels[self.models[0]].set_ylabel(up)
        named = {label: self.style(label) for label in self.labels if len(self.labels) > 1}
        if named or keys:
            legend(self.figure, {**named, **(keys or {})})
        return self.figure


def new_figure(panels: int, height: float) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(WIDTH_INCHES, height), layout="constrained")
    return figure, list(figure.subplots(1, panels, sharey=True, squeeze=False)[0])


def style_of(number: int) -> dict[str, Any]:
    return {
        "color": _COLOURS[number % len(_COLOURS)],
        "marker": _MARKERS[(number + number // len(_MARKERS)) % len(_MARKERS)],
        "linestyle": _DASHES[number % len(_DASHES)],
    }


def legend(figure: Figure, styles: Mapping[str, Mapping[str, Any]], columns: int = 0) -> None:
    handles = [Line2D([], [], **style) for style in styles.values()]
    labels = [short(label) for label in styles]
    columns = columns or max(1, min(4, 105 // (max(map(len, labels)) + 10)))
    figure.legend(handles, labels, loc="outside lower center", ncols=columns)


def short(label: str) -> str:
    return shorten(re.sub(r"(?<!\S)data\.(?=\S+=)", "", printable(label)), 60, placeholder="…")


def omissions(table: Table) -> str:
    """For the caption of a figure of final scores."""
    flawed = [arm.label for arm in table.arms if arm.flaws]
    return f" Arms with a flaw are left out: {some_of(flawed)}." if flawed else ""


def mean_score(arms: Iterable[Arm], key: str) -> float:
    """In the papers' units, and NaN, which is not drawn, where no arm has it."""
    means = [summary.mean for arm in arms if (summary := arm.summary(key))]
    return statistics.fmean(means) * headline_of(key).factor if means else float("nan")
