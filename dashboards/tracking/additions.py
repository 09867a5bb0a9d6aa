"""What users have added to a run, and how it is carried over to the run that takes its place."""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from dashboards.tracking.parameters import data_of
from dashboards.tracking.runs import NAME_TAG, PARENT_TAG, PATHS_TAG, TABLE_TAG, WantedRun
from dashboards.tracking.tracker import Tracker
from search_spaces.plan.labels import label

if TYPE_CHECKING:
    from mlflow.entities import Run

RUN_NAME_TAG = "mlflow.runName"
_NOTE_TAG = "mlflow.note.content"


@dataclass
class Additions:
    run_id: str
    artifact_uri: str
    mirrored_paths: list[str]  # its other files are the user's
    tags: dict[str, str]  # with the note, and the name if it was changed
    params: dict[str, str]
    points: list[tuple[str, float, int, int]]  # name, value, time and step

    @classmethod
    def of(cls, tracker: Tracker, run: "Run", wanted: WantedRun) -> "Additions":
        params = run.data.params.keys() - wanted.params.keys() - data_of(run.data.params).keys()
        metrics = {name for name, _ in run.data.metrics.items() - wanted.foreign_scores}
        metrics -= {point.name for point in wanted.points}
        history = [
            p for name in sorted(metrics) for p in tracker.client.get_metric_history(run.info.run_id, name)
        ]
        return cls(
            run_id=run.info.run_id,
            artifact_uri=run.info.artifact_uri,
            mirrored_paths=[] if wanted.is_copy else sorted({*mirrored_paths(run), *wanted.files}),
            tags=_user_tags(run, wanted),
            params={name: run.data.params[name] for name in params},
            points=[(point.key, point.value, point.timestamp, point.step) for point in history],
        )

    def add_to(self, tracker: Tracker, run_id: str, wanted: WantedRun) -> None:
        """Where both runs hold something under one name, the name gets this run's id as an ending."""
        from mlflow.entities import Metric, Param, RunTag

        client, ending = tracker.client, self.run_id[:8]
        run = client.get_run(run_id)
        present, tags = _user_tags(run, wanted), dict(self.tags)
        if (note := tags.pop(_NOTE_TAG, "")) not in (other := present.pop(_NOTE_TAG, "")):
            tags[_NOTE_TAG] = f"{other}\n\n{note}" if other else note
        client.log_batch(
            run_id,
            [Metric(*point) for point in self.points],
            [Param(*item) for item in _beside(run.data.params, self.params, ending)],
            [RunTag(*item) for item in _beside(present, tags, ending)],
            synchronous=True,
        )
        self._add_files(tracker, run_id)

    def _add_files(self, tracker: Tracker, run_id: str) -> None:
        client = tracker.client
        with tempfile.TemporaryDirectory() as scratch:
            folder = tracker.local_folder(self.artifact_uri)
            if not folder and client.list_artifacts(self.run_id):
                folder = Path(client.download_artifacts(self.run_id, "", scratch))
            for file in filter(Path.is_file, folder.rglob("*") if folder else ()):
                path = file.relative_to(folder or scratch)
                if str(path) not in self.mirrored_paths:
                    parent = "/".join(path.parent.parts) or None
                    if str(path) in {present.path for present in client.list_artifacts(run_id, parent)}:
                        parent = str(self.run_id[:8] / path.parent)
                    client.log_artifact(run_id, str(file), parent)


def is_renamed(run: "Run") -> bool:
    if NAME_TAG in run.data.tags:
        return bool(run.info.run_name != run.data.tags[NAME_TAG])
    # Earlier runs lack the tag. Their names were made of their settings.
    settings = {name: _number_or_text(text) for name, text in run.data.params.items()}
    words = {*label(settings, list(settings)).split(), "(study)", "summary"}
    return not words.issuperset(run.info.run_name.split())


def mirrored_paths(run: "Run") -> list[str]:
    untagged = '["traceback.txt"]' if "capsweep.failure" in run.data.tags else "[]"
    return list(json.loads(run.data.tags.get(PATHS_TAG, untagged)))


def _user_tags(run: "Run", wanted: WantedRun) -> dict[str, str]:
    ours = {"mlflow.user", "mlflow.source.name", *wanted.tags}
    ours |= {PARENT_TAG} if wanted.parent else set()
    ours |= set() if is_renamed(run) else {RUN_NAME_TAG}
    return {
        name: value
        for name, value in run.data.tags.items()
        if name not in ours and not name.startswith("capsweep.") and (name, value) != TABLE_TAG
    }


def _beside(present: dict[str, str], added: dict[str, str], ending: str) -> list[tuple[str, str]]:
    return [(name if present.get(name, v) == v else f"{name}.{ending}", v) for name, v in added.items()]


def _number_or_text(text: str) -> float | str:
    try:
        return text if text.isdigit() else float(text)
    except ValueError:
        return text
