"""Keeps a running sweep's manifest current, within a small share of the driver's time."""

import time
from dataclasses import replace

from search_spaces.manifests import write_manifest
from search_spaces.plan.planner import Planner
from search_spaces.plan.trials import Plan
from sweeps.scheduling.jobs import Jobs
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
        whole = planner.plan(whole=True) if planner.filters else plan  # other drivers may advance the rest
        # Cells whose data is away must not lose the keys under which they are stored.
        origin = key_of(whole.origin, "incomplete") if whole.problems else whole.origin
        write_manifest(
            planner.store, replace(whole, origin=origin, prepared=self._jobs.prepared_paths(whole.trials))
        )
        self.is_outdated = False
        self._rests_until = started + (1 + _REST) * (time.monotonic() - started)
