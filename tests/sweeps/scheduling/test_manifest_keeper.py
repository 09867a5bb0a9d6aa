"""However seldom a manifest is rewritten during a run, it is current once the run stops."""

import json

import pytest

from search_spaces.manifests import read_manifests
from sweeps.request import Request
from sweeps.scheduling import manifest_keeper
from sweeps.scheduling.jobs import Jobs
from sweeps.scheduling.scheduler import Scheduler
from tests.processes import QUICK
from trainable.progress import SILENT
from trainable.trial.running import Update
from trainable.workspace.leases import Lease
from trainable.workspace.records import Record

SEARCH = {"search": {"train.lr": {"low": 0.001, "high": 0.01, "trials": 3}}}


def planner_of(folder, only=(), **grid):
    (folder / "sweep.yaml").write_text(json.dumps(QUICK | SEARCH | {"grid": {"model": "butr"} | grid}))
    return Request(folder / "sweep.yaml", folder / "workspace", only=only).planner


@pytest.mark.parametrize(("rest", "finished", "interrupts"), [(1e9, 3, False), (1e9, 1, True), (0, 1, False)])
def test_the_manifest_lists_the_latest_attempts(tmp_path, monkeypatch, rest, finished, interrupts):
    monkeypatch.setattr(manifest_keeper, "_REST", rest)
    planner = planner_of(tmp_path)
    scheduler = Scheduler(planner, Jobs(planner, False), lambda *_: None, Lease(planner.store, [], SILENT))
    first = [trial.key for trial in scheduler.plan.trials]
    for _ in range(finished):
        trial, _job = scheduler.take()
        history = {"train": [{"score": 0.1, "last": 1}]}
        scheduler.report(trial, Update(Record(trial.key, trial.settings, "finished", history)))
    if interrupts:
        scheduler.interrupt()
    (stored,) = read_manifests(planner.store)
    assert first != [trial.key for trial in stored.trials] == [trial.key for trial in scheduler.plan.trials]


def test_a_partial_run_leaves_the_whole_sweeps_attempts_in_the_manifest(tmp_path):
    planner = planner_of(tmp_path, ["decode.beam=5"], **{"decode.beam": [1, 5]})
    scheduler = Scheduler(planner, Jobs(planner, False), lambda *_: None, Lease(planner.store, [], SILENT))
    (stored,) = read_manifests(planner.store)
    beams = [
        {t.settings["decode.beam"] for t in plan.trials if t.models} for plan in (stored, scheduler.plan)
    ]
    assert beams == [{1}, {5}]
    assert scheduler.plan.studies[0].trial_keys[0] in scheduler.waiting
