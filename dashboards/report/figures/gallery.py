"""Draws whichever figures a sweep has the results for."""

import io
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import matplotlib.style

from dashboards.report.figures import comparisons, training
from dashboards.report.figures.canvas import STYLE, Drawing
from dashboards.table import Table

_DOTS_PER_INCH = 200
_UNDATED: dict[str, dict[str, Any]] = {"png": {}, "pdf": {"CreationDate": None}}


def draw_figures(table: Table, formats: Sequence[str] = ("png", "pdf")) -> list[Drawing]:
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # it shows as a box, which says enough
        drawings = [
            comparisons.differences(table),
            comparisons.planning_by_tags(table),
            comparisons.vocabulary(table),
            comparisons.recall_by_category(table),
            comparisons.recall_by_importance(table),
            training.learning_curves(table),
            *(training.search(table, name) for name in table.plan.searched),
            training.alpha_axis(table),
            training.gradnorm_weights(table),
        ]
        return [_rendered(drawing, formats) for drawing in drawings if drawing]


def _rendered(drawing: Drawing, formats: Sequence[str]) -> Drawing:
    figure, files = drawing.figure, {}
    # Laying out costs more than drawing, so it is done once for all formats.
    figure.set_dpi(_DOTS_PER_INCH)
    if engine := figure.get_layout_engine():
        engine.execute(figure)
    figure.set_layout_engine(None)
    for format in formats:
        content = io.BytesIO()
        figure.savefig(content, format=format, dpi=_DOTS_PER_INCH, metadata=_UNDATED[format])
        files[format] = content.getvalue()
    return replace(drawing, files=files)
