"""Draws whichever figures a sweep has the results for."""

import io
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import matplotlib.style

from dashboards.analysis.same_images import group_name
from dashboards.report.figures import comparisons, training
from dashboards.report.figures.canvas import STYLE, Drawing
from dashboards.report.sheets import titled
from dashboards.table import Table
from trainable.corpus.image_ids import some_of

_DOTS_PER_INCH = 200
_UNDATED: dict[str, dict[str, Any]] = {"png": {}, "pdf": {"CreationDate": None}}


def draw_figures(table: Table, formats: Sequence[str] = ("png", "pdf")) -> list[Drawing]:
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # it shows as a box, which says enough
        drawings = [
            *_by_images(table, table.split, _of_scores),
            *_by_images(table, "val", _of_training),
            *(
                replace(drawing, name=f"{drawing.name}-on-{each.split}", title=titled(each, drawing.title))
                for each in table.further
                for drawing in _by_images(each, each.split, _of_scores)
            ),
        ]
        return [_rendered(drawing, formats) for drawing in drawings]


def _of_scores(table: Table) -> list[Drawing | None]:
    return [
        comparisons.differences(table),
        comparisons.planning_by_tags(table),
        comparisons.vocabulary(table),
        comparisons.train_share(table),
        comparisons.recall_by_category(table),
        comparisons.recall_by_importance(table),
        training.alpha_axis(table),
    ]


def _of_training(table: Table) -> list[Drawing | None]:
    return [
        training.learning_curves(table),
        *(training.search(table, name) for name in table.plan.searched),
        training.gradnorm_weights(table),
    ]


def _by_images(table: Table, split: str, draw: Callable[[Table], list[Drawing | None]]) -> Iterator[Drawing]:
    """Scores on different images never share a figure."""
    parts = table.parts(split)
    for number, part in enumerate(parts):
        for drawing in filter(None, draw(part)):
            if len(parts) > 1:
                arms = some_of([arm.label for arm in part.arms])
                drawing = replace(
                    drawing,
                    name=f"{drawing.name}-{group_name(number).lower()}",
                    caption=f"{drawing.caption} Only arms that were scored on the same images: {arms}.",
                )
            yield drawing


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
