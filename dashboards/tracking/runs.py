"""What a sweep's runs should hold, worked out from the workspace alone."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from dashboards.tracking.parameters import LONGEST_VALUE
from dashboards.tracking.points import Point, accepted, curves, foreign_scores, results
from search_spaces.plan.trials import Study, Trial
from trainable.credentials import without_credentials
from trainable.keys import key_of
from trainable.store import Store
from trainable.workspace.paths import PLUGINS, captions_path
from trainable.workspace.records import Record

KEY_TAG = "capsweep.key"
NAME_TAG = "capsweep.name"  # the name that the mirror gave; any other is the user's
PATHS_TAG = "capsweep.paths"  # the files that the mirror wrote; any others are the user's
PARENT_TAG = "mlflow.parentRunId"
# Makes MLflow show the sample of captions as a table.
TABLE_TAG = ("mlflow.loggedArtifacts", json.dumps([{"path": "captions.json", "type": "table"}]))
SAMPLE_IMAGES = 25
_STATUS = {"running": "RUNNING", "failed": "FAILED", "pending": "KILLED"}


@dataclass
class WantedRun:
    name: str
    status: str
    started: float | None = None
    ended: float | None = None
    parent: str | None = None  # its key
    params: dict[str, str] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)
    points: list[Point] = field(default_factory=list)  # ascending in each metric
    foreign_scores: list[tuple[str, float]] = field(default_factory=list)
    # Path -> what makes its content, which is None if that cannot be done now.
    files: dict[str, Callable[[], bytes | None]] = field(default_factory=dict)
    files_version: str = ""
    is_copy: bool = False  # it is known only from MLflow, and keeps the points and files that it has there

    def digest(self) -> str:
        return key_of(vars(self) | {"files": list(self.files)})


def trial_run(store: Store, trial: Trial, name: str, params: dict[str, str]) -> WantedRun:
    record = trial.record or Record(trial.key, trial.settings)
    tags = {
        "capsweep.kind": "trial",
        "capsweep.state": "interrupted" if trial.state == "pending" else trial.state,
        "capsweep.model": trial.models[0],
        **{f"environment.{name}": value for name, value in record.environment.items()},
        **dict(map(_code_tag, record.plugins)),
    }
    run = WantedRun(
        name=name or str(trial.settings.get("model", trial.key)),
        status=_STATUS.get(trial.state, "FINISHED"),
        started=record.started or None,
        ended=_ended(record) or None,
        parent=trial.study,
        params=params,
        tags=tags,
        points=accepted([*curves(record), *results(trial, record, _ended(record))]),
        foreign_scores=foreign_scores(trial),
    )
    if trial.state == "failed":
        tags["capsweep.failure"] = without_credentials(record.failure or "unknown")[:LONGEST_VALUE]
        if text := without_credentials(record.traceback or ""):
            run.files, run.files_version = {"traceback.txt": text.encode}, key_of(text)
    elif "val" in record.scores:
        run.files, run.files_version = {"captions.json": partial(_sample, store, record)}, "captions"
    return run


def _code_tag(plugin: dict[str, Any]) -> tuple[str, str]:
    kind = plugin["kind"].replace(" ", "_")
    return f"capsweep.code.{kind}.{plugin['name']}", f"{PLUGINS}/{plugin['origin']['source']}"


def study_run(
    study: Study, attempts: Sequence[Trial], name: str, params: dict[str, str], is_live: bool, sign: int
) -> WantedRun:
    """`attempts` are those of its trials that have runs. `sign` is -1 where a lower objective is better."""
    records = {trial.key: trial.record for trial in attempts if trial.record}
    ends = {key: _ended(record) for key, record in records.items()}
    points, best, best_key = [], None, None
    for number, (attempt, key) in enumerate(zip(study.attempts, study.trial_keys, strict=False)):
        if attempt.state not in ("finished", "pruned") or attempt.objective is None:
            continue
        if attempt.state == "finished" and (best is None or attempt.objective > max(best.curve)):
            best, best_key = attempt, key
        figures = {"objective": sign * attempt.objective}
        if best:
            figures["best_objective"] = sign * max(best.curve)
            figures |= {f"best_{name}": v for name, v in best.values.items() if not isinstance(v, str)}
        points += [Point(f"study/{name}", number, v, ends.get(key, 0.0)) for name, v in figures.items()]
    # MLflow folds a parent's children away, also from its charts, so the parent stands for the cell.
    for trial in attempts:
        if study.is_done and trial.key == best_key and trial.record:
            points += results(trial, trial.record, ends[trial.key])
    verdict, meanwhile = "FINISHED" if study.best else "FAILED", "RUNNING" if is_live else "KILLED"
    tags = {f"search.{name}": json.dumps(span)[:LONGEST_VALUE] for name, span in study.space.items()}
    if best:
        tags["capsweep.best"] = " ".join(f"{name}={value}" for name, value in best.values.items())
    return WantedRun(
        name=f"{name} (study)".strip(),
        status=verdict if study.is_done else meanwhile,
        started=min((record.started for record in records.values()), default=None) or None,
        ended=max(ends.values(), default=None) or None,
        params=params,
        tags=tags | {"capsweep.kind": "study", "capsweep.budget": str(study.budget)},
        points=accepted(points),
        foreign_scores=[score for trial in attempts for score in foreign_scores(trial)],
    )


def summary_run(folder: Path, params: dict[str, str]) -> WantedRun:
    files = {
        file.relative_to(folder).as_posix(): file
        for file in sorted(folder.rglob("*"))
        if file.is_file() and not file.name.startswith(".")
    }
    digests = {path: hashlib.sha256(file.read_bytes()).hexdigest() for path, file in files.items()}
    return WantedRun(
        name=f"summary {folder.name}",
        status="FINISHED",
        params=params,
        tags={"capsweep.kind": "summary"},
        files={path: file.read_bytes for path, file in files.items()},
        files_version=key_of(digests),
    )


def _ended(record: Record) -> float:
    times = [epoch["time"] for stage in record.history.values() for epoch in stage]
    return record.ended or max(times, default=record.started)


def _sample(store: Store, record: Record) -> bytes | None:
    """The same images for every trial on a split, in the format of MLflow's `log_table`."""
    from trainable.preparation.prepared import read_split

    try:
        outputs = store.read_json(captions_path(record.key, "val"))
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
    except Exception:  # however these files are damaged, the rest of the run is written
        return None
    return json.dumps({"columns": list(columns), "data": list(zip(*columns.values(), strict=True))}).encode()
