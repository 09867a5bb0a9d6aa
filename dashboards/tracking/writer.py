"""Writes the difference between the run that MLflow has and the one that it should have.

A write that was cut short at any point is completed by the next.
"""

import json
import math
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from dashboards.tracking.additions import RUN_NAME_TAG, is_renamed, mirrored_paths
from dashboards.tracking.parameters import data_of
from dashboards.tracking.runs import NAME_TAG, PATHS_TAG, TABLE_TAG, WantedRun
from dashboards.tracking.tracker import Tracker

if TYPE_CHECKING:
    from mlflow.entities import Run

_FILES_TAG = "capsweep.files"


def can_become(run: "Run", wanted: WantedRun) -> bool:
    """MLflow's client cannot change or remove a point, a parameter or a file."""
    values = {(point.name, point.step): point.value for point in wanted.points}
    last_steps = {point.name: point.step for point in wanted.points}
    is_final = wanted.tags.get("capsweep.state") == "finished"
    for last in run.data.to_proto().metrics:
        if not math.isclose(values.get((last.key, last.step), last.value), last.value, rel_tol=1e-6):
            return False
        if is_final and last.step > last_steps.get(last.key, last.step):
            return False
        if last.key not in last_steps and (last.key, last.value) in wanted.foreign_scores:
            return False
    # A trial's key covers its data, wherever that lies, but not the test split.
    is_newly_tested = any(name.startswith("test/") for name in last_steps.keys() - run.data.metrics.keys())
    if is_newly_tested and data_of(run.data.params) not in ({}, data_of(wanted.params)):
        return False
    return wanted.is_copy or set(mirrored_paths(run)) <= wanted.files.keys()


def write_values(tracker: Tracker, run: "Run", wanted: WantedRun, tags: dict[str, str]) -> None:
    from mlflow.entities import Metric, Param, RunTag

    client, info, data = tracker.client, run.info, run.data
    for name in data.tags.keys() - {*tags, _FILES_TAG, PATHS_TAG}:
        if name.startswith("capsweep."):
            client.delete_tag(info.run_id, name)
    if not is_renamed(run):
        tags = tags | {RUN_NAME_TAG: tags[NAME_TAG]}
    if "captions.json" in wanted.files and TABLE_TAG[0] not in data.tags:
        tags = tags | dict([TABLE_TAG])
    tags = {name: value for name, value in tags.items() if data.tags.get(name) != value}
    # By step and not by time, since an epoch that is trained again after a kill has a later time.
    steps = {metric.key: metric.step for metric in data.to_proto().metrics}
    points = [point for point in wanted.points if point.step > steps.get(point.name, -1)]
    present = data.params | (data_of(wanted.params) if data_of(data.params) else {})  # one section a run
    params = {name: value for name, value in wanted.params.items() if name not in present}
    try:
        if points or params or tags:
            client.log_batch(
                info.run_id,
                [Metric(point.name, point.value, int(point.time * 1000), point.step) for point in points],
                [Param(*item) for item in params.items()],
                [RunTag(*item) for item in tags.items()],
                synchronous=True,
            )
    finally:
        if wanted.status == "RUNNING":
            if info.status != "RUNNING":
                client.update_run(info.run_id, "RUNNING")
        elif info.status != wanted.status or milliseconds(wanted.ended) not in (None, info.end_time):
            client.set_terminated(info.run_id, wanted.status, milliseconds(wanted.ended))


def write_files(tracker: Tracker, run: "Run", wanted: WantedRun) -> bool:
    """Whether all of them could be made."""
    local = tracker.local_folder(run.info.artifact_uri)
    is_lost = local and not all((local / path).is_file() for path in wanted.files)
    if not wanted.files or (run.data.tags.get(_FILES_TAG) == wanted.files_version and not is_lost):
        return True
    contents = {path: content for path, make in wanted.files.items() if (content := make()) is not None}
    tracker.client.set_tag(run.info.run_id, PATHS_TAG, json.dumps(list(wanted.files)), synchronous=True)
    with tempfile.TemporaryDirectory() as folder:
        for path, content in contents.items():
            Path(folder, path).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, path).write_bytes(content)
        tracker.client.log_artifacts(run.info.run_id, folder)
    if is_complete := contents.keys() == wanted.files.keys():
        tracker.client.set_tag(run.info.run_id, _FILES_TAG, wanted.files_version, synchronous=True)
    return is_complete


def milliseconds(seconds: float | None) -> int | None:
    return None if seconds is None else int(seconds * 1000)
