"""Keeps a running sweep's manifest current, within a small share of the driver's time."""

import time

from search_spaces.manifests import write_manifest
from search_spaces.plan import Plan
from search_spaces.planner import Planner
from sweeps.jobs import Jobs
from trainable.keys import key_of

_REST = 20  # after a writing, in multiples of its duration


class ManifestKeeper:
    def __init__(self, planner: Planner, jobs: Jobs) -> None:
        self._planner, self._jobs = planner, jobs
        self.is_outdated = True
        self._rests_until = 0.0

    def update(self, plan: Plan, at_once: bool = False) -> None:
        """`plan` is of the chosen cells. The manifest is of the whole sweep."""
        planner, started = self._planner, time.monotonic()
        if not self.is_outdated or not (at_once or started >= self._rests_until):
            return
        own = {study.key for study in plan.studies}
        for study in planner.plan(whole=True).studies if planner.filters else ():
            if study.key not in own:
                study.read(planner.store)  # another driver may be advancing it
        whole = planner.plan(whole=True)
        whole.prepared = self._jobs.prepared_paths(whole.trials)
        if whole.problems:  # cells whose data is away must not lose the keys under which they are stored
            whole.origin = key_of(whole.origin, "incomplete")
        write_manifest(planner.store, whole)
        if planner.filters:
            planner.plan()  # trials are shared between plans, and the latest says which are rows
        self.is_outdated = False
        self._rests_until = started + (1 + _REST) * (time.monotonic() - started)
