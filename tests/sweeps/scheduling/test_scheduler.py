"""The scheduler, told by hand what its workers report."""

import copy

import pytest

from search_spaces.manifests import read_manifests
from search_spaces.plan.state import SweepState
from sweeps.request import Request
from sweeps.scheduling import manifest_keeper
from sweeps.scheduling.jobs import Jobs
from sweeps.scheduling.scheduler import Scheduler
from trainable.progress import SILENT
from trainable.syntax.annotators.dispatch import LocalWorkers
from trainable.trial.running import Update
from trainable.workspace.leases import Lease
from trainable.workspace.records import Record

SEARCH = {"train.lr": {"low": 0.001, "high": 0.01, "trials": 3}}


def planner_of(file, only=()):
    return Request(file, "workspace", only=only).planner


def scheduler_of(planner, observe=lambda *_: None):
    return Scheduler(planner, Jobs(planner, LocalWorkers()), observe, Lease(planner.store, [], SILENT))


def report(scheduler, trial, state="finished", score=0.1):
    history = {"train": [{"score": score, "last": int(state == "finished")}]}
    scheduler.report(trial, Update(Record(trial.key, trial.settings, state, history)))


def test_a_plan_is_unchanged_by_later_planning_and_scheduling(sweep_file):
    planner = planner_of(sweep_file(grid={"seed": [0, 1], "decode.beam": [1, 5]}, search=SEARCH), ["seed=0"])
    plans, copies = [], []

    def keep(plan, *_):
        plans.append(plan)
        copies.append(copy.deepcopy(plan))

    state = SweepState(planner.store)
    keep(planner.plan(state))
    scheduler = scheduler_of(planner, keep)
    for outcome in ("finished", "failed", "finished"):
        trial, _job = scheduler.take()
        report(scheduler, trial, "running")
        report(scheduler, trial, outcome)
        keep(planner.plan(whole=True))
    report(scheduler, scheduler.take()[0], "running")
    scheduler.interrupt()
    scheduler_of(planner, keep)  # which retries the failure

    assert plans == copies
    assert {trial.state for plan in plans for trial in plan.trials} == {
        "pending",
        "running",
        "finished",
        "failed",
    }
    assert planner.plan(state) == plans[0]


def test_a_study_goes_on_when_it_asks_for_a_row_that_is_already_running(sweep_file):
    """Without planning, the tag set does not count: the first grid's second seed is the last attempt."""
    grid = [{"tags": "pos", "seed": [0, 1]}, {"tags": "dep", "seed": 1}]
    search = {"planning": {"choices": ["multitask", "standard"], "first": ["multitask"]}}
    scheduler = scheduler_of(planner_of(sweep_file(grid=grid, search=search)))
    (first, _), (slow, _) = scheduler.take(), scheduler.take()
    report(scheduler, first)
    report(scheduler, scheduler.take()[0], score=0.2)
    row, _ = scheduler.take()
    report(scheduler, slow)
    assert (row.study, row.key) == (None, scheduler.plan.studies[1].trial_keys[1])
    report(scheduler, row)
    assert [study.is_done for study in scheduler.plan.studies] == [True, True]


@pytest.mark.parametrize(("rest", "finished", "interrupts"), [(1e9, 3, False), (1e9, 1, True), (0, 1, False)])
def test_the_manifest_lists_the_latest_attempts(sweep_file, monkeypatch, rest, finished, interrupts):
    """However seldom it is rewritten during a run, it is current once the run stops."""
    monkeypatch.setattr(manifest_keeper, "_REST", rest)
    planner = planner_of(sweep_file(grid={"model": "butr"}, search=SEARCH))
    scheduler = scheduler_of(planner)
    first = [trial.key for trial in scheduler.plan.trials]
    for _ in range(finished):
        report(scheduler, scheduler.take()[0])
    if interrupts:
        scheduler.interrupt()
    (stored,) = read_manifests(planner.store)
    assert first != [trial.key for trial in stored.trials] == [trial.key for trial in scheduler.plan.trials]


def test_a_partial_run_leaves_the_whole_sweeps_attempts_in_the_manifest(sweep_file):
    file = sweep_file(grid={"model": "butr", "decode.beam": [1, 5]}, search=SEARCH)
    planner = planner_of(file, ["decode.beam=5"])
    scheduler = scheduler_of(planner)
    (stored,) = read_manifests(planner.store)
    beams = [
        {t.settings["decode.beam"] for t in plan.trials if t.models} for plan in (stored, scheduler.plan)
    ]
    assert beams == [{1}, {5}]
    assert scheduler.plan.studies[0].trial_keys[0] in scheduler.waiting
