"""Keeps MLflow in step with the store from one background thread, so that training never waits for it."""

import math
import textwrap
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from dashboards.tracking.experiment import Experiment
from dashboards.tracking.sweep import MirroredSweep
from dashboards.tracking.tracker import THREAD_NAME, Tracker
from search_spaces.plan.trials import Plan, Trial
from trainable.credentials import without_credentials
from trainable.keys import key_of
from trainable.progress import SILENT, Progress
from trainable.store import Store

PAUSE_SECONDS = 2.0  # between passes, so that a quick trial is written once and not after every epoch
LONGEST_PAUSE_SECONDS = 30.0
# How long `close` waits for a first answer. A database may have to create its tables before it gives one.
SERVER_WAIT_SECONDS = 4.0
DATABASE_WAIT_SECONDS = 60.0
_LAST_RUN_SECONDS = 0.5  # no run is begun this close to a deadline, for it could be left as running


class Mirror:
    def __init__(self, store: Store, tracking_uri: str | None, progress: Progress = SILENT) -> None:
        self._store, self._progress = store, progress
        self._tracker = Tracker(store, tracking_uri)
        self._thread = threading.Thread(target=self._work, name=THREAD_NAME, daemon=True)
        self._closing = threading.Event()
        self._inbox: deque[tuple[str, Callable[[MirroredSweep], None]]] = deque()
        self._sweeps: dict[str, MirroredSweep] = {}  # only the thread touches these
        self._deadline = math.inf
        self._problem: str | None = None
        self._is_complete = False
        self.experiments: dict[str, Experiment] = {}  # by sweep name

    def submit(self, plan: Plan, trials: Iterable[Trial] | None = None) -> None:
        """Queue the present state of `trials` and their studies, or of the whole plan."""
        chosen = plan.trials if trials is None else tuple(trials)
        studies = {trial.study for trial in chosen}
        part = replace(plan, trials=chosen, studies=tuple(s for s in plan.studies if s.key in studies))
        self._post(plan.name, lambda sweep: sweep.add(part, is_whole=trials is None))

    def summarize(self, plan: Plan, report_folder: Path) -> None:
        """Queue the summary run of this report. The folder must stay until `close` returns."""
        self._post(plan.name, lambda sweep: sweep.add_report(plan, report_folder))

    def close(self, timeout: float | None = None) -> bool:
        """End the runs that are still running, write what is left, and tell whether all of it arrived."""
        if self._thread.ident is None:
            return True
        limit = math.inf if timeout is None else time.monotonic() + timeout
        self._deadline = limit - min(_LAST_RUN_SECONDS, (timeout or 0) / 2)
        self._closing.set()
        longest_wait = SERVER_WAIT_SECONDS if self._tracker.is_server else DATABASE_WAIT_SECONDS
        try:
            while self._thread.is_alive() and time.monotonic() < limit:
                if time.monotonic() - (self._tracker.asked_at or math.inf) > longest_wait:
                    self._problem = "it does not answer"
                    break
                self._thread.join(0.02)
        finally:
            self._deadline = -math.inf
        if not self._is_complete:
            self._progress.note(self.why_behind())
        return self._is_complete

    def why_behind(self) -> str:
        return (
            f"MLflow at {self._tracker.description} is behind: {self._problem or 'time ran out'}. "
            "No result is lost; the next run catches up."
        )

    def _post(self, name: str, change: Callable[[MirroredSweep], None]) -> None:
        self._inbox.append((name, change))
        if self._thread.ident is None:
            self._thread.start()

    def _work(self) -> None:
        pause, has_warned = PAUSE_SECONDS, False
        while not self._closing.is_set():
            if self._pass(is_last=False):
                pause = PAUSE_SECONDS
            elif pause > PAUSE_SECONDS and not has_warned and not self._closing.is_set():  # the second time
                has_warned = True
                self._progress.note(
                    f"MLflow at {self._tracker.description} cannot be updated: {self._problem}. "
                    "Training goes on, and MLflow catches up later."
                )
            self._closing.wait(pause)
            if self._problem:
                pause = min(2 * pause, LONGEST_PAUSE_SECONDS)
        self._is_complete = self._pass(is_last=True) or self._pass(is_last=True)

    def _pass(self, is_last: bool) -> bool:
        """Whether everything that had been submitted is now in MLflow."""
        if time.monotonic() > self._deadline:
            return False
        try:
            self._collect()
            if is_last:
                for sweep in self._sweeps.values():
                    sweep.interrupt()
            written = [self._write(name, sweep, is_last) for name, sweep in self._sweeps.items()]
        except Exception as error:  # whatever MLflow or its server does, training must go on
            self._problem = _cause(error)
            return False
        if all(written):
            self._problem = None
        return all(written)

    def _collect(self) -> None:
        while self._inbox:
            name, change = self._inbox[0]
            if name not in self._sweeps:
                self._sweeps[name] = MirroredSweep(self._store, name)
            change(self._sweeps[name])
            self._inbox.popleft()

    def _write(self, name: str, sweep: MirroredSweep, is_last: bool) -> bool:
        if sweep.changed == set():
            return True
        keys, sweep.changed = sweep.changed, None  # after a failure, anything may be missing
        database, entry = self._tracker.database, key_of(self._store.location, name)
        with self._tracker.locked():
            mirrored = database.mirrored() if database else {}
            if name not in self.experiments or (database and entry not in mirrored):
                keys = None
            wanted, known = sweep.wanted(keys), mirrored.get(entry, {})
            digests = {key: run.digest() for key, run in wanted.items()} | {"view": key_of(sweep.view())}
            if None in known.values() or not digests.items() <= known.items():
                if keys is None:
                    self.experiments[name] = Experiment(self._store, self._tracker, name, sweep.view())
                    known = {key: digest for key, digest in known.items() if digest}
                for _ in self.experiments[name].write(wanted, is_whole=keys is None):
                    if time.monotonic() > self._deadline or self._closing.is_set() != is_last:
                        if database:  # the other sweeps are still as they were
                            database.remember(mirrored | {entry: {"view": None}})
                        return False
                if database:
                    unsettled = [key for key, run in wanted.items() if run.status == "RUNNING"]
                    unsettled += [*self.experiments[name].incomplete, *(["view"] if keys else [])]
                    database.remember(mirrored | {entry: known | digests | dict.fromkeys(unsettled)})
        sweep.changed = set()
        return True


def _cause(error: Exception) -> str:
    text = without_credentials(str(error)).strip() or type(error).__name__
    if "Max retries exceeded" in text or "timed out" in text:
        return "it does not answer"
    return textwrap.shorten(text.splitlines()[0].partition(". See http")[0], 500).rstrip(".")
