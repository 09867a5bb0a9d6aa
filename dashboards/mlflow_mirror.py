"""Keeps MLflow in step with the store from one background thread, so that training never waits for it."""

import math
import textwrap
import threading
import time
from collections.abc import Iterable
from pathlib import Path

from dashboards.mlflow_sweep import MirroredSweep, Snapshot
from dashboards.mlflow_tracker import THREAD_NAME, Tracker
from dashboards.mlflow_view import VIEW_TAG
from dashboards.mlflow_writer import Writer
from search_spaces.plan import Plan, Trial
from trainable.credentials import without_credentials
from trainable.leases import claimed
from trainable.progress import SILENT, Progress
from trainable.store import Store

PAUSE_SECONDS = 2.0  # between passes, so that a quick trial is written once and not after every epoch
LONGEST_PAUSE_SECONDS = 30.0
# How long `close` waits for a first answer. A database may have to create its tables before it gives one.
SERVER_PATIENCE_SECONDS = 4.0
DATABASE_PATIENCE_SECONDS = 60.0
_LAST_RUN_SECONDS = 0.5  # no run is begun this close to a deadline, for it could be left as running


class Mirror:
    def __init__(self, store: Store, tracking_uri: str | None, progress: Progress = SILENT) -> None:
        self._store, self._progress = store, progress
        self._tracker = Tracker(store, tracking_uri)
        self._thread = threading.Thread(target=self._work, name=THREAD_NAME, daemon=True)
        self._lock, self._closing = threading.Lock(), threading.Event()
        self._inbox: dict[str, Snapshot] = {}
        self._sweeps: dict[str, MirroredSweep] = {}  # only the thread touches these
        self._deadline = math.inf
        self._problem: str | None = None
        self._is_complete = False
        self.experiments: dict[str, str] = {}  # sweep name -> experiment id

    def submit(self, plan: Plan, trials: Iterable[Trial] | None = None) -> None:
        """Queue the present state of `trials` and their studies, or of the whole plan."""
        self._post(plan.name, Snapshot.of(plan, trials))

    def summarize(self, plan: Plan, report_folder: Path) -> None:
        """Queue the sweep's summary run. The folder must stay until `close` returns."""
        self._post(plan.name, Snapshot(report_folder=report_folder))

    def close(self, timeout: float | None = None) -> bool:
        """End the runs that are still running, write what is left, and tell whether all of it arrived."""
        if self._thread.ident is None:
            return True
        limit = math.inf if timeout is None else time.monotonic() + timeout
        self._deadline = limit - min(_LAST_RUN_SECONDS, (timeout or 0) / 2)
        self._closing.set()
        patience = SERVER_PATIENCE_SECONDS if self._tracker.is_server else DATABASE_PATIENCE_SECONDS
        try:
            while self._thread.is_alive() and time.monotonic() < limit:
                if time.monotonic() - (self._tracker.asked_at or math.inf) > patience:
                    self._problem = "it does not answer"
                    break
                self._thread.join(0.02)
        finally:
            self._deadline = -math.inf
        if not self._is_complete:
            self._progress.note(
                f"MLflow at {self._tracker.description} is behind: {self._problem or 'time ran out'}. "
                "No result is lost; the next run catches up."
            )
        return self._is_complete

    def _post(self, name: str, snapshot: Snapshot) -> None:
        with self._lock:
            self._inbox.setdefault(name, Snapshot()).absorb(snapshot)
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
        for name in list(self._inbox):
            if name not in self._sweeps:
                self._sweeps[name] = MirroredSweep(self._store, name)
            with self._lock:
                snapshot = self._inbox.pop(name)
            self._sweeps[name].absorb(snapshot)

    def _write(self, name: str, sweep: MirroredSweep, is_last: bool) -> bool:
        if sweep.changed == set():
            return True
        keys, sweep.changed = sweep.changed, None  # after a failure, anything may be missing
        with self._tracker.locked():
            self.experiments[name], is_new = self._tracker.experiment(name)
            keys = None if is_new else keys
            writer = Writer(self._tracker, self.experiments[name], sweep.wanted(keys), whole=keys is None)
            if keys is None:
                writer.end_abandoned(claimed(self._store))
            for _ in writer.write():
                if time.monotonic() > self._deadline or self._closing.is_set() != is_last:
                    return False
            if keys is None and (sweep.known.scored or is_new):
                self._tracker.tag_experiment(self.experiments[name], VIEW_TAG, sweep.view())
            if sweep.known.expects_work and not self._closing.is_set():
                _ = self._tracker.client  # now, and not when Ctrl-C leaves only seconds
        if writer.refusals:
            self._problem = _cause(writer.refusals[0])
            return False
        sweep.changed = set()
        return True


def _cause(error: Exception) -> str:
    text = without_credentials(str(error)).strip() or type(error).__name__
    if "Max retries exceeded" in text or "timed out" in text:
        return "it does not answer"
    return textwrap.shorten(text.splitlines()[0].partition(". See http")[0], 500).rstrip(".")
