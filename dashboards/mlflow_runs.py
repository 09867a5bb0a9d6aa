"""What a sweep's runs should hold, worked out from the store's records alone."""

import hashlib
import json
import math
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from dashboards.mlflow_names import metric_name, run_name
from search_spaces.plan import Study, Trial
from trainable.credentials import without_credentials
from trainable.keys import key_of
from trainable.records import Epoch, Record, captions_path
from trainable.store import Store

KEY_TAG = "capsweep.key"
SUMMARY_KEY = "summary"
SAMPLE_IMAGES = 25
AXIS_PREFIX = "axis."
_TAG_LENGTH = 5000
_STATUS = {
    "running": "RUNNING",
    "finished": "FINISHED",
    "pruned": "FINISHED",
    "failed": "FAILED",
    "pending": "KILLED",
}
_VALIDATED = ("Bleu_4", "CIDEr")
# An epoch that is trained again takes another time, so its duration would contradict the first point.
_NOT_CURVES = {"epoch", "step", "time", "seconds", "score", "last"}


class Point(NamedTuple):
    name: str
    step: int
    value: float
    time: float


@dataclass
class WantedRun:
    key: str
    name: str
    status: str
    started: float | None = None
    ended: float | None = None
    parent: str | None = None  # its key
    params: dict[str, str] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)
    points: list[Point] = field(default_factory=list)  # ascending in each metric
    is_final: bool = False  # its curves will not grow
    files: str | None = None  # changes whenever the files do
    write_files: Callable[[Path], object] | None = None


def trial_run(store: Store, trial: Trial, axes: Sequence[str], named_by: Sequence[str]) -> WantedRun:
    record = trial.record or Record(trial.key, trial.settings)
    times = [epoch["time"] for stage in record.history.values() for epoch in stage]
    ended = record.ended or max(times, default=record.started) or None
    tags = {
        "capsweep.kind": "trial",
        "capsweep.state": "interrupted" if trial.state == "pending" else trial.state,
        "capsweep.model": trial.models[0],
        **{f"environment.{name}": value for name, value in record.environment.items()},
    }
    run = WantedRun(
        key=trial.key,
        name=run_name(trial.settings, named_by) or str(trial.settings.get("model", trial.key)),
        status=_STATUS[trial.state],
        started=record.started or None,
        ended=ended,
        parent=trial.study,
        params=_params(trial.settings) | _categories(trial.settings, axes),
        tags=tags,
        points=_accepted([*_curves(record), *_results(trial, record, ended or 0.0)]),
        is_final=trial.state == "finished",
    )
    if trial.state == "failed":
        tags["capsweep.failure"] = without_credentials(record.failure or "unknown")[:_TAG_LENGTH]
        if text := without_credentials(record.traceback or ""):
            run.files = key_of(text)
            run.write_files = lambda folder: (folder / "traceback.txt").write_text(text, encoding="utf-8")
    elif "val" in record.scores:
        tags["mlflow.loggedArtifacts"] = json.dumps([{"path": "captions.json", "type": "table"}])
        run.files, run.write_files = "captions", partial(_write_samples, store, record)
    return run


def study_run(
    study: Study, attempts: Sequence[Trial], axes: Sequence[str], named_by: Sequence[str], is_live: bool
) -> WantedRun:
    """`attempts` are those of its trials that have runs."""
    records = {trial.key: trial.record for trial in attempts if trial.record}
    started = min((record.started for record in records.values()), default=None)
    ends = {
        key: record.ended or max([record.started, *(epoch["time"] for epoch in record.epochs)])
        for key, record in records.items()
    }
    points, best, best_key = [], None, None
    for number, (attempt, key) in enumerate(zip(study.attempts, study.trial_keys, strict=False)):
        if attempt.state not in ("finished", "pruned") or attempt.objective is None:
            continue
        if attempt.state == "finished" and (best is None or attempt.objective > max(best.curve)):
            best, best_key = attempt, key
        figures = {"objective": attempt.objective}
        if best:
            figures["best_objective"] = max(best.curve)
            figures |= {f"best_{name}": v for name, v in best.values.items() if not isinstance(v, str)}
        points += [Point(f"study/{name}", number, v, ends.get(key, 0.0)) for name, v in figures.items()]
    # MLflow folds a parent's children away, also from its charts, so the parent stands for the cell.
    for trial in attempts:
        if study.is_done and trial.key == best_key and trial.record:
            points += _results(trial, trial.record, ends[trial.key])
    verdict, meanwhile = "FINISHED" if study.best else "FAILED", "RUNNING" if is_live else "KILLED"
    tags = {"capsweep.kind": "study", "capsweep.budget": str(study.budget)}
    if best:
        tags["capsweep.best"] = " ".join(f"{name}={value}" for name, value in best.values.items())
    return WantedRun(
        key=study.key,
        name=f"{run_name(study.settings, named_by)} (study)".strip(),
        status=verdict if study.is_done else meanwhile,
        started=started or None,
        ended=max(ends.values(), default=None) or None,
        params=_params(study.settings) | _categories(study.settings, axes),
        tags=tags | {f"search.{name}": json.dumps(span)[:_TAG_LENGTH] for name, span in study.space.items()},
        points=_accepted(points),
    )


def summary_run(report_folder: Path) -> WantedRun:
    digests = {
        file.relative_to(report_folder).as_posix(): hashlib.sha256(file.read_bytes()).hexdigest()
        for file in report_folder.rglob("*")
        if file.is_file() and not file.name.startswith(".")
    }
    return WantedRun(
        key=SUMMARY_KEY,
        name="summary",
        status="FINISHED",
        tags={"capsweep.kind": "summary"},
        files=key_of(digests),
        write_files=partial(
            shutil.copytree, report_folder, ignore=shutil.ignore_patterns(".*"), dirs_exist_ok=True
        ),
    )


def _params(settings: Mapping[str, Any]) -> dict[str, str]:
    return {name: str(value) for name, value in settings.items() if value is not None}


def _categories(settings: Mapping[str, Any], axes: Sequence[str]) -> dict[str, str]:
    """Parallel coordinates silently drop a run that lacks a parameter, or has a number among words."""
    values = {axis: "none" if settings.get(axis) is None else settings[axis] for axis in axes}
    return {
        AXIS_PREFIX + axis: f"[{value}]" if type(value) in (int, float) else str(value)
        for axis, value in values.items()
    }


def _accepted(points: Sequence[Point]) -> list[Point]:
    """Where two of a user's names become one, the first keeps it."""
    names = {name: metric_name(name) for name in {point.name for point in points}}
    kept: dict[tuple[str, int], Point] = {}
    for name, step, value, time in points:
        if math.isfinite(value):
            kept.setdefault((names[name], step), Point(names[name], step, float(value), time))
    return list(kept.values())


def _curves(record: Record) -> Iterator[Point]:
    """A step is an epoch, and a second stage counts on from the first."""
    offset = step = best_step = 0
    for stage, history in record.history.items():
        best: Epoch | None = None
        for epoch in history:
            step = offset + int(epoch["epoch"])
            if offset and step == offset:  # its starting weights: the earlier stage's best, already shown
                best = epoch
                continue
            if best is None or epoch["score"] > best["score"]:
                best, best_step = epoch, step
            # MLflow lists the value at the last step, so the best so far needs a name of its own.
            figures = {name: best[name] for name in _VALIDATED if name in best} | {"epoch": best_step}
            yield from (Point(f"best/{name}", step, value, epoch["time"]) for name, value in figures.items())
            for name in epoch.keys() - _NOT_CURVES:
                group = "greedy" if name in _VALIDATED else stage
                yield Point(f"{group}/{name}", step, epoch[name], epoch["time"])
        offset = step


def _results(trial: Trial, record: Record, time: float) -> Iterator[Point]:
    # Test scores that an earlier run asked for still belong to the trial.
    tested = [name for name in record.scores if name.startswith("test")]
    evaluations = ({"test": tested[-1]} if tested else {}) | trial.evaluations
    for split in evaluations:
        for name, value in replace(trial, evaluations=evaluations).scores(split).items():
            yield Point(f"{split}/{name}", 0, value, time)
    if trial.state == "finished":
        seconds = sum(epoch["seconds"] for stage in record.history.values() for epoch in stage)
        sizes = {"parameters": record.parameters, "vocabulary": record.vocabulary_size, "seconds": seconds}
        yield from (Point(f"cost/{name}", 0, size, time) for name, size in sizes.items() if size is not None)


def _write_samples(store: Store, record: Record, folder: Path) -> None:
    """The same images for every trial on a split, in the format of MLflow's `log_table`."""
    from trainable.preparation.prepared import read_split

    outputs = store.read_json(captions_path(record.key, "val"))
    if outputs is None:
        return
    count = len(outputs["image_ids"])
    chosen = range(0, count, max(1, count // SAMPLE_IMAGES))[:SAMPLE_IMAGES]
    columns = {
        "image": [outputs["image_ids"][i] for i in chosen],
        "caption": [next(iter(outputs["captions"][i]), "") for i in chosen],
    }
    if outputs.get("plans"):
        columns["plan"] = [" ".join(outputs["plans"][i]) for i in chosen]
    if (path := record.inputs.get("splits", {}).get("val")) and store.exists(path):
        references = read_split(store, path).captions
        columns["references"] = [" | ".join(references[i]) for i in chosen]
    table = {"columns": list(columns), "data": list(zip(*columns.values(), strict=True))}
    (folder / "captions.json").write_text(json.dumps(table))
