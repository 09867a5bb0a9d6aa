"""Compares two results files. They are fixed, so only the choice of images is left to chance."""

from typing import Any

import numpy as np
from rich.console import RenderableType

from dashboards.analysis.uncertainty import (
    RESAMPLES,
    Estimate,
    Paired,
    draw_weights,
    estimate,
    holm,
    resample,
)
from dashboards.report.sheet import Entry, Sheet, difference_entry, holm_entry, name_of, number, p_entry
from dashboards.report.terminal import render_sheet
from trainable.corpus.image_ids import some_of
from trainable.errors import InputError
from trainable.metrics.registry import HEADLINES, aggregator, headline_of
from trainable.metrics.results_file import FileScores

_FIELDS = ("difference", "low", "high", "p", "p_holm")


def compare_files(first: FileScores, second: FileScores) -> dict[str, dict[str, float | None]]:
    """Score key -> first, second, difference (second minus first), low, high, p and p_holm.

    On pycocoevalcap's scale. The last four are None for a score that cannot be resampled, such as Types.
    """
    if odd := sorted(set(first.image_ids) ^ set(second.image_ids)):
        raise InputError(
            f"The two results files must caption the same images, and only one of them has {some_of(odd)}. "
            "Remove these from it, or caption them in the other."
        )
    weights, estimates = draw_weights(len(first.image_ids)), {}
    for name in (name for name in first.statistics if name in second.statistics):
        if first.signatures[name] != second.signatures[name]:
            raise InputError(
                f"{name} was scored as {first.signatures[name]} and as {second.signatures[name]}. "
                "Score both files with the same options."
            )
        before, after = (resample(aggregator(name), own.statistics[name], weights) for own in (first, second))
        for key in [*HEADLINES, name]:
            if headline_of(key).metric == name and key in first.values and key in second.values:
                drawn = after[key] - before[key] if key in before else np.full(RESAMPLES, np.nan)
                paired = Paired(np.array([second.values[key] - first.values[key]]), drawn[None])
                estimates[key] = estimate([paired], len(first.image_ids))
    return {
        key: {"first": first.values[key], "second": second.values[key]}
        | {field: getattr(corrected, field) for field in _FIELDS}
        for key, corrected in holm(estimates).items()
    }


def render_comparison(
    comparison: dict[str, dict[str, Any]], first: str = "first", second: str = "second", width: int = 80
) -> RenderableType:
    """In the papers' units. `first` and `second` name the files."""
    rows = []
    for key, fields in comparison.items():
        found = Estimate(**{field: fields[field] for field in _FIELDS})
        scores = [Entry(number(key, fields[side]), fields[side]) for side in ("first", "second")]
        tests = [p_entry(found.p), holm_entry(found)]
        rows.append([Entry(name_of(key)), *scores, difference_entry(key, found), *tests])
    header = [*map(Entry, ("score", "A", "B", "B - A [95% interval]", "p", "Holm p"))]
    notes = [
        "*: p < 0.05 after Holm's correction over these scores. The intervals come from a paired bootstrap, "
        "and cover the choice of images only, not the luck of training."
    ]
    return render_sheet(Sheet(f"A: {first}   B: {second}", header, rows, 1, notes), width)
