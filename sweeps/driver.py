"""One run of a sweep, from its checks to its report. Running it again is the resume."""

import copy
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from dashboards.report.folder import write_report
from dashboards.table import Table
from dashboards.tracking.mirror import Mirror
from search_spaces.manifests import changed_code
from search_spaces.plan.planner import Planner
from search_spaces.plan.state import SweepState
from search_spaces.plan.trials import Plan, Trial
from sweeps.cluster.annotation import ClusterWorkers
from sweeps.cluster.session import is_cluster, ray_session
from sweeps.request import Request
from sweeps.scheduling.capacity import Machine, misfits, this_machine
from sweeps.scheduling.forecast import Forecaster
from sweeps.scheduling.jobs import Jobs
from sweeps.scheduling.plugin_checks import check_plugins
from sweeps.scheduling.repair import repair
from sweeps.scheduling.scheduler import RETRY_SECONDS, Scheduler
from sweeps.scheduling.watcher import Watcher
from trainable.errors import InputError, SupersededError
from trainable.progress import Progress
from trainable.syntax.annotators.dispatch import LocalWorkers
from trainable.trial.running import Update, run_trial
from trainable.workspace.leases import Lease, claim

_CLOSING_SECONDS = 3.0


@dataclass(frozen=True)
class Outcome:
    plan: Plan
    table: Table
    report: Path | None


def run_sweep(request: Request, address: str | None = None, foreground: bool = False) -> Outcome:
    planner, store, progress = request.planner, request.store, request.progress
    plan = planner.plan()
    for line in planner.description():
        progress.note(line)
    if plan.problems:
        raise InputError("\n".join(plan.problems))
    if foreground:
        _check_one_cell(planner)
    if problems := misfits(planner, plan, partial(_machines, planner, address, foreground, progress)):
        raise InputError("\n".join(problems))
    for sentence in changed_code(store, plan):
        progress.note(sentence)
    check_plugins(planner, plan)
    # What a study picks is not the user's choice, so it is waited for and never refused.
    claims = {trial.models[0] for trial in plan.trials if trial.models and not trial.search} | {
        study.key for study in plan.studies
    }
    for variant, data in planner.chosen_data.items():
        data.availability.fetch(
            [cell.settings.used for cell in planner.cells if cell.data.variant == variant]
        )
    with claim(store, claims, progress) as lease:
        plan = planner.plan(SweepState(store, live=()))  # another driver may have worked until now
        if repair(store, plan, progress):
            plan = planner.plan(SweepState(store, live=()))
        for metric, reason in plan.unavailable.items():
            progress.note(f"Leaving out {metric}: {reason}")
        for images, captions in {tuple(data.sources.skipped): None for data in planner.chosen_data.values()}:
            if images:
                progress.note(f"Skipping {captions:,} captions of {images:,} images that are in no split.")
        planner.sweep.code.copy_to(store)
        jobs = _prepared_jobs(planner, plan, address, not foreground and is_cluster(address))
        mirror = Mirror(store, planner.sweep.tracking_uri, progress)
        try:
            execute = (
                _run_here if foreground else partial(_run_on_ray, planner, address, lease.path, progress)
            )
            plan = _work(planner, jobs, mirror, lease, execute, progress)
            table, report = Table.of(plan, store, request.split), None
            if not foreground:
                whole = table
                if planner.filters:  # the stored report is of the sweep, not of the part that just ran
                    whole = Table.of(planner.plan(whole=True), store, request.split)
                report = write_report(whole, request.report_folder(plan))
                mirror.summarize(plan, report.parent)
            mirror.close()
        except BaseException:
            mirror.close(_CLOSING_SECONDS)
            raise
    return Outcome(plan, table, report)


def _prepared_jobs(planner: Planner, plan: Plan, address: str | None, is_distributed: bool) -> Jobs:
    limit = planner.sweep.resources.max_concurrent
    workers = ClusterWorkers(limit, address, planner.store) if is_distributed else LocalWorkers(limit)
    jobs = Jobs(planner, workers, is_distributed)
    # A failed attempt is prepared when it is retried, where it cannot stop the others.
    due = [
        trial for trial in plan.trials if trial.needs_work and not (trial.study and trial.state == "failed")
    ]
    jobs.prepare(due + [trial for study in plan.studies if not study.is_done for trial in study.extremes])
    return jobs


def _work(
    planner: Planner,
    jobs: Jobs,
    mirror: Mirror,
    lease: Lease,
    execute: Callable[[Scheduler], None],
    progress: Progress,
) -> Plan:
    watcher = progress if isinstance(progress, Watcher) else Watcher()

    def observe(plan: Plan, changed: Sequence[Trial], epochs: dict[str, float]) -> None:
        if changed:
            mirror.submit(plan, changed)
        watcher.show(plan, changed, epochs)

    scheduler = Scheduler(planner, jobs, observe, lease, progress)
    try:
        if not scheduler.is_done:
            execute(scheduler)
    except BaseException:
        scheduler.interrupt()
        raise
    finally:
        watcher.close()
    mirror.submit(scheduler.plan)
    return scheduler.plan


def _run_here(scheduler: Scheduler) -> None:
    while not scheduler.is_done:
        if (taken := scheduler.take()) is None:
            time.sleep(0 if scheduler.is_done else RETRY_SECONDS)
            continue
        trial, job = taken
        try:
            for update in run_trial(job):
                if not scheduler.report(trial, Update(copy.deepcopy(update.record), update.epochs)):
                    break
        except SupersededError as error:
            scheduler.lose(trial, str(error))


def _run_on_ray(
    planner: Planner, address: str | None, lease: str, progress: Progress, scheduler: Scheduler
) -> None:
    with ray_session(address) as scratch:
        from sweeps.cluster.placement import check_nodes, place
        from sweeps.cluster.tuner import Dispatcher, tune_trials

        is_private, wanted = not is_cluster(address), planner.sweep.resources
        if not is_private:
            check_nodes(planner.store, lease, progress)
        placement = place(wanted, len(_trainings(planner)), is_private, progress)
        costs, home = Forecaster(planner), os.environ.get("HOME") if is_private else None
        tune_trials(Dispatcher(scheduler, placement, costs, wanted.max_concurrent, home, progress), scratch)


def _machines(planner: Planner, address: str | None, foreground: bool, progress: Progress) -> list[Machine]:
    if foreground or not is_cluster(address):
        return [this_machine(uses_gpus=foreground or planner.sweep.resources.gpus != 0)]
    with ray_session(address):
        from sweeps.cluster.placement import cluster_machines

        return cluster_machines(planner.sweep.resources, progress)


def _trainings(planner: Planner) -> set[frozenset[tuple[str, object]]]:
    """The cells' distinct first stages."""
    return {
        frozenset([*cell.settings.of_stage("train").items(), *cell.data.labels]) for cell in planner.cells
    }


def _check_one_cell(planner: Planner) -> None:
    firsts = _trainings(planner)
    if len(firsts) > 1:
        varying = sorted({name for first in firsts for name, _ in first - frozenset.intersection(*firsts)})
        axes = [name for name in varying if any(name in grid for grid in planner.sweep.grid)]
        raise InputError(
            f"`train` runs one cell, and {len(firsts)} match. Add --only for: {', '.join(axes)}."
        )
