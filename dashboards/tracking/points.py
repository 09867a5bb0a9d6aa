"""A trial's curves and scores as the points of MLflow metrics."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dashboards.tracking.names import metric_name
from search_spaces.plan.trials import Trial
from trainable.metrics.registry import aggregator
from trainable.workspace.paths import SET_PREFIX
from trainable.workspace.records import Epoch, Record

_VALIDATED = ("Bleu_4", "CIDEr")
# An epoch that is trained again takes another time, so its duration would contradict the first point.
_NOT_CURVES = {"epoch", "step", "time", "seconds", "score", "last"}


class Point(NamedTuple):
    name: str
    step: int
    value: float
    time: float


def curves(record: Record) -> Iterator[Point]:
    """A step is an epoch, and a second stage counts on from the first."""
    offset = step = best_step = 0
    for stage, history in record.history.items():
        best: Epoch | None = None
        selecting = record.settings.get(f"{stage}.metric", "bleu")
        validated = dict.fromkeys([*_VALIDATED, aggregator(selecting).main])
        for epoch in history:
            step = offset + int(epoch["epoch"])
            if offset and step == offset:  # its starting weights: the earlier stage's best, already shown
                best = epoch
                continue
            if best is None or epoch["score"] > best["score"]:
                best, best_step = epoch, step
            # MLflow lists the value at the last step, so the best so far needs a name of its own.
            figures = {name: best[name] for name in validated if name in best} | {"epoch": best_step}
            yield from (Point(f"best/{name}", step, value, epoch["time"]) for name, value in figures.items())
            for name in sorted(epoch.keys() - _NOT_CURVES):
                group = "greedy" if name in validated else stage
                yield Point(f"{group}/{name}", step, epoch[name], epoch["time"])
        offset = step


def results(trial: Trial, record: Record, time: float) -> Iterator[Point]:
    for split in trial.evaluations:
        yield from (Point(f"{split}/{name}", 0, value, time) for name, value in trial.scores(split).items())
    if trial.state == "finished":
        seconds = sum(epoch["seconds"] for stage in record.history.values() for epoch in stage)
        sizes = {"parameters": record.parameters, "vocabulary": record.vocabulary_size, "seconds": seconds}
        yield from (Point(f"cost/{name}", 0, size, time) for name, size in sizes.items() if size is not None)


def foreign_scores(trial: Trial) -> list[tuple[str, float]]:
    """Its scores on other sweeps' test splits, which its run must not show."""
    scores = trial.record.scores if trial.record else {}
    return [
        (metric_name(f"test/{name}"), value)
        for evaluation in sorted(scores.keys() - trial.evaluations.values())
        if not evaluation.startswith(SET_PREFIX)
        for values in scores[evaluation].values()
        for name, value in values.items()
        if math.isfinite(value)
    ]


def accepted(points: Sequence[Point]) -> list[Point]:
    """Where two of a user's names become one, the first keeps it."""
    kept: dict[tuple[str, int], Point] = {}
    for name, step, value, time in points:
        if math.isfinite(value):
            kept.setdefault((metric_name(name), step), Point(metric_name(name), step, float(value), time))
    return list(kept.values())
