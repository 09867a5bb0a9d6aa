"""What `plan` and `status` print."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from search_spaces.plan.trials import Plan, Trial
from sweeps.cli.display import best_bleu
from sweeps.scheduling.forecast import Forecast
from sweeps.units import duration, size
from trainable.text.planning import Caption


def trial_json(plan: Plan, trial: Trial) -> dict[str, Any]:
    record = trial.record
    epochs = record.epochs if record else []
    sets = {
        name: {"metrics": trial.scores(name), "captions": trial.results_file(name)}
        for name, own in trial.sets.items()
        if not own["is_test"]
    }
    return {
        "key": trial.key,
        "state": trial.state,
        "settings": trial.settings,
        "metrics": trial.scores(),
        "missing": trial.missing() if trial.state == "finished" else trial.unavailable,
        **({"sets": sets} if sets else {}),
        "sweep": plan.name,
        "command": plan.command,
        "provisional": not trial.models,
        "study": trial.study,
        "in_table": trial.is_row,
        "epoch": int(epochs[-1]["epoch"]) if epochs else 0,
        "best_bleu": max((epoch["Bleu_4"] for epoch in epochs), default=None),
        "failure": record.failure if record and trial.state == "failed" else None,
    }


def status_lines(plans: Sequence[Plan]) -> Iterator[str]:
    names = Counter(plan.name for plan in plans)
    for number, plan in enumerate(plans):
        yield from [""] * bool(number)
        yield f"{plan.title}{f' ({plan.reference})' * (names[plan.name] > 1)}: {_counts(plan)}"
        yield from _trial_lines(plan)


def _trial_lines(plan: Plan) -> Iterator[str]:
    rows = [["key", "state", "epoch", "best BLEU-4", "trial"]]
    for trial in plan.trials:
        record = trial.record
        epoch = f"{record.epochs[-1]['epoch']:.0f}" if record and record.epochs else "-"
        cause = f": {record.failure}" if record and trial.state == "failed" else ""
        rows.append([_key(trial), trial.state, epoch, best_bleu(trial), plan.label(trial) + cause])
    yield from aligned(rows)
    yield from (f"Warning: {warning}" for warning in plan.warnings)


def plan_lines(plan: Plan, forecast: Forecast, description: Sequence[str] = ()) -> Iterator[str]:
    def state(trial: Trial) -> str:
        if trial.state == "pending":
            return "interrupted" if trial.record else "new"
        return "to score" if trial.state == "finished" and trial.needs_work else trial.state

    yield from aligned(
        [["key", "state", "trial"], *([_key(t), state(t), plan.label(t)] for t in plan.trials)]
    )
    yield ""
    yield from description
    states = ", ".join(f"{count:,} {name}" for name, count in Counter(map(state, plan.trials)).items())
    studies = (
        f", {len(plan.studies):,} {'study' if len(plan.studies) == 1 else 'studies'}" if plan.studies else ""
    )
    yield f"{plan.name}: {len(plan.rows):,} cells{studies}, {len(plan.trials):,} trials: {states}."
    if plan.collapsed:
        unused = "settings that they do not use" + ", or in copies of the same data" * bool(plan.variants)
        yield f"{plan.collapsed:,} combinations collapsed: they differ only in {unused}."
    if forecast.measured_seconds:
        yield f"Time: about {duration(forecast.measured_seconds)} in all, going by the finished trials."
    elif forecast.core_seconds:
        times = (
            f"{duration(forecast.core_seconds)} of one core, or {duration(forecast.gpu_seconds)} of an H100"
        )
        yield f"Time: roughly {times}, if no trial stops early."
    if forecast.uncounted:
        yield f"{forecast.uncounted:,} trial(s) have no estimate until one with the same model finishes."
    if forecast.disk_bytes:
        yield f"Disk: roughly {size(forecast.disk_bytes)} more."
    for metric, reason in plan.unavailable.items():
        yield f"Will leave out {metric}: {reason}"
    yield from (f"Warning: {warning}" for warning in plan.warnings)


def aligned(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """Plain columns, since Rich takes seconds over thousands of rows."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ("  ".join([*map(str.ljust, row[:-1], widths), row[-1]]) for row in rows)


def _key(trial: Trial) -> str:
    return trial.key if trial.models else "-"


def _counts(plan: Plan) -> str:
    return ", ".join(f"{count:,} {state}" for state, count in Counter(t.state for t in plan.trials).items())


def score_lines(values: dict[str, float], signatures: dict[str, str]) -> Iterator[str]:
    yield from aligned([[key, f"{value:.4f}".removesuffix(".0000")] for key, value in values.items()])
    yield ""
    yield from signatures.values()


def caption_lines(caption: Caption) -> Iterator[str]:
    if len(caption.tags) == len(caption.words) > 0:
        yield from aligned([caption.words, caption.tags])
    else:
        yield caption.text
        if caption.tags:
            yield " ".join(caption.tags)
