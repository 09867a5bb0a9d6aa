"""Writes the difference between the runs that MLflow has and those that it should have.

Nothing is remembered between passes, so one that was cut short at any point is completed by the next.
"""

import math
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from urllib.parse import unquote, urlparse

from dashboards.mlflow_database import FoundRun
from dashboards.mlflow_runs import KEY_TAG, WantedRun
from dashboards.mlflow_tracker import Tracker

_FILES_TAG = "capsweep.files"
_PARENT_TAG = "mlflow.parentRunId"


class Writer:
    """One pass over an experiment."""

    def __init__(
        self, tracker: Tracker, experiment: str, wanted: Mapping[str, WantedRun], whole: bool
    ) -> None:
        self._tracker, self._experiment, self._wanted = tracker, experiment, wanted
        self._found: dict[str, list[FoundRun]] = defaultdict(list)
        for run in tracker.runs(experiment, None if whole else wanted.keys()):
            self._found[run.tags[KEY_TAG]].append(run)
        self._ids: dict[str, str] = {}
        self.refusals: list[Exception] = []  # each costs only its own run

    def end_abandoned(self, claimed: set[str]) -> None:
        """End the runs that a killed driver left behind, of trials that are not wanted now."""
        for key in self._found.keys() - self._wanted.keys():
            for run in filter(_is_running, self._found[key]):
                if claimed.isdisjoint([key, run.tags.get("capsweep.model")]):
                    self._tracker.client.set_tag(run.id, "capsweep.state", "interrupted")
                    self._tracker.client.set_terminated(run.id, "KILLED")

    def write(self) -> Iterator[None]:
        """Pauses before each run. Those marked as running come first, since time may be short."""
        for key in sorted(self._wanted, key=lambda key: not any(map(_is_running, self._found[key]))):
            yield
            try:
                self._run_id(key)
            except Exception as error:
                if getattr(error, "error_code", None) != "INVALID_PARAMETER_VALUE":
                    raise
                self.refusals.append(error)

    def _run_id(self, key: str) -> str:
        if key not in self._ids:
            wanted = self._wanted[key]
            tags = {KEY_TAG: key, "mlflow.source.name": "capsweep", **wanted.tags}
            if wanted.parent and wanted.parent in self._wanted:
                tags[_PARENT_TAG] = self._run_id(wanted.parent)
            run = self._only_run(wanted, tags)
            self._ids[key] = run.id
            try:
                self._fill(run, wanted, tags)
            finally:
                self._set_status(run, wanted)
        return self._ids[key]

    def _only_run(self, wanted: WantedRun, tags: dict[str, str]) -> FoundRun:
        found = sorted(self._found[wanted.key], key=lambda run: (not run.is_active, run.id))
        kept = next((run for run in found if _agrees(run, wanted)), None)
        for run in found:
            if run is not kept and run.is_active:
                if _is_running(run):
                    self._tracker.client.set_terminated(run.id, "KILLED")
                self._tracker.client.delete_run(run.id)
        if kept is None:
            client = self._tracker.client
            info = client.create_run(self._experiment, _ms(wanted.started), tags, wanted.name).info
            return FoundRun(info.run_id, wanted.name, info.status, None, info.artifact_uri, True, dict(tags))
        if not kept.is_active:
            self._tracker.client.restore_run(kept.id)
        return kept

    def _fill(self, run: FoundRun, wanted: WantedRun, tags: dict[str, str]) -> None:
        if wanted.files:
            tags[_FILES_TAG] = wanted.files
        if run.tags.get(_FILES_TAG) != wanted.files or (wanted.files and _is_lost(run.artifact_uri)):
            try:
                self._replace_files(run, wanted)
            except Exception as error:  # an artifact store can fail while the tracker works
                self.refusals.append(error)
                tags[_FILES_TAG] = "incomplete"
        for name in run.tags.keys() - tags.keys():
            if name.startswith("capsweep.") or name == _PARENT_TAG:
                self._tracker.client.delete_tag(run.id, name)
        # By step and not by time, since an epoch that is trained again after a kill has a later time.
        points = [point for point in wanted.points if point.step > run.latest.get(point.name, (-1,))[0]]
        params = {name: value for name, value in wanted.params.items() if name not in run.params}
        tags = {name: value for name, value in tags.items() if run.tags.get(name) != value}
        if points or params or tags:
            client = self._tracker.client
            from mlflow.entities import Metric, Param, RunTag

            client.log_batch(
                run.id,
                [Metric(point.name, point.value, int(point.time * 1000), point.step) for point in points],
                [Param(*item) for item in params.items()],
                [RunTag(*item) for item in tags.items()],
                synchronous=True,
            )

    def _set_status(self, run: FoundRun, wanted: WantedRun) -> None:
        if run.name != wanted.name:
            self._tracker.client.update_run(run.id, name=wanted.name)
        if wanted.status == "RUNNING":
            if run.status != "RUNNING":
                self._tracker.client.update_run(run.id, "RUNNING")
        elif run.status != wanted.status or _ms(wanted.ended) not in (None, run.ended_ms):
            self._tracker.client.set_terminated(run.id, wanted.status, _ms(wanted.ended))

    def _replace_files(self, run: FoundRun, wanted: WantedRun) -> None:
        uri = self._tracker.client.tracking_uri
        from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

        # The client's own methods remember a run's location, which changes when the workspace moves.
        repository = get_artifact_repository(run.artifact_uri, tracking_uri=uri)
        with tempfile.TemporaryDirectory() as folder:
            if wanted.write_files:
                wanted.write_files(Path(folder))
            if _FILES_TAG in run.tags:
                self._tracker.client.set_tag(run.id, _FILES_TAG, "incomplete")
                run.tags[_FILES_TAG] = "incomplete"
                for file in repository.list_artifacts():
                    repository.delete_artifacts(file.path)
            repository.log_artifacts(folder)


def _agrees(run: FoundRun, wanted: WantedRun) -> bool:
    """MLflow cannot change a point. A GPU may train an epoch differently the second time."""
    values = {(point.name, point.step): point.value for point in wanted.points}
    last_steps = {point.name: point.step for point in wanted.points}
    for name, (step, value) in run.latest.items():
        if not math.isclose(values.get((name, step), value), value, rel_tol=1e-6):
            return False
        if wanted.is_final and step > last_steps.get(name, step):
            return False
    return True


def _is_running(run: FoundRun) -> bool:
    return run.is_active and run.status == "RUNNING"


def _is_lost(artifact_uri: str) -> bool:
    return artifact_uri.startswith("file:") and not Path(unquote(urlparse(artifact_uri).path)).is_dir()


def _ms(seconds: float | None) -> int | None:
    return None if seconds is None else int(seconds * 1000)
