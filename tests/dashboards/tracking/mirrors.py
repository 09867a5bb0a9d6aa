"""Stored trials to mirror, and ways to read what MLflow then holds."""

import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

from dashboards.tracking.database import sqlite_uri
from dashboards.tracking.mirror import Mirror
from search_spaces.manifests import write_manifest
from search_spaces.plan.trials import Plan, Trial
from tests.conftest import Notes
from tests.processes import mlflow_client
from trainable.keys import key_of
from trainable.workspace.paths import captions_path
from trainable.workspace.records import Record

START = 1_700_000_000.0
SIGNATURES = {"bleu": "bleu|1", "recall": "recall|1"}


def epochs(scores, start=START, first=1):
    return [
        {"epoch": n, "step": 10 * n, "time": start + n, "seconds": start % 7, "loss": 5.0 - n}
        | {"Bleu_4": score, "CIDEr": 2 * score, "score": score, "last": 0}
        for n, score in enumerate(scores, first)
    ]


def make_trial(store, state="finished", curve=(0.1, 0.3, 0.2), start=START, **settings):
    settings = {"model": "butd", "planning": "standard", "seed": 0, "train.lr": 0.001} | settings
    key = key_of(settings)
    record = Record(key, settings, state, {"train": epochs(curve, start)}, started=start, parameters=1234)
    if state == "finished":
        record.ended = start + 100
        record.scores = {"val": {"bleu|1": {"Bleu_4": 0.35}, "recall|1": {"Recall@5": 0.5}}}
        record.inputs = {"splits": {"val": "prepared/val.json"}}
        ids, references = ["1", "2"], [["A dog.", "Dog!"], ["A cat."]]
        store.write_json("prepared/val.json", {"ids": ids, "captions": references})
        outputs = {"image_ids": ids, "captions": [["a dog", "dog"], []], "plans": [["DET", "NOUN"], []]}
        store.write_json(captions_path(key, "val"), outputs)
    record.write(store)
    return Trial(key, settings, (f"model-{key}",), {"val": "val"}, SIGNATURES, state=state, record=record)


def make_plan(store, trials, name="sweep", command="capsweep run", **fields):
    axes = ["model", "planning", "tags", "seed"]
    plan = Plan(name, axes, [], {}, ["bleu"], None, {}, command, tuple(trials), tuple(trials), origin=command)
    plan = replace(plan, **fields)
    write_manifest(store, plan)
    return plan


def make_report(store, name, text, figure="scores.png"):
    folder = store.local_root / "reports" / name
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "figures").mkdir(parents=True)
    for path in ("report.html", ".stamp.json", f"figures/{figure}"):
        (folder / path).write_text(text)
    return folder


def mirror(store, plan, uri=None, report=None):
    notes = Notes()
    mirror = Mirror(store, uri, notes)
    mirror.submit(plan)
    if report:
        mirror.summarize(plan, report)
    assert mirror.close(), notes.notes


def client_of(store, uri=None):
    return mlflow_client(uri or sqlite_uri(store.local_root / "mlflow/mlflow.db"))


def all_runs(client, name="sweep"):
    experiment = client.get_experiment_by_name(name)
    return client.search_runs([experiment.experiment_id]) if experiment else []


def runs_of(client, name="sweep"):
    """The mirrored runs by key, which each must have once."""
    runs = [run for run in all_runs(client, name) if "capsweep.key" in run.data.tags]
    by_key = {run.data.tags["capsweep.key"]: run for run in runs}
    assert len(by_key) == len(runs)
    return by_key


def files_of(client, run):
    """Path -> text."""
    if not client.list_artifacts(run.info.run_id):
        return {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(client.download_artifacts(run.info.run_id, "", scratch))
        return {str(f.relative_to(folder)): f.read_text() for f in folder.rglob("*") if f.is_file()}


def curve_of(client, run, name):
    points = client.get_metric_history(run.info.run_id, name)
    return sorted((point.step, point.value, point.timestamp / 1000 - START) for point in points)
