"""Decides what runs next, and draws the consequences of what workers report. It knows nothing of Ray."""

import random
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from search_spaces.plan import Attempt, Plan, Study, Trial
from search_spaces.planner import Planner
from sweeps.jobs import Jobs
from sweeps.manifest_keeper import ManifestKeeper
from trainable.errors import InputError
from trainable.job import Job
from trainable.leases import Lease
from trainable.ownership import take_ownership
from trainable.progress import SILENT, Progress
from trainable.records import Record, State, done_path, read_record
from trainable.trial import OUT_OF_GPU_MEMORY, Update

RETRY_SECONDS = 1.0  # between looks at a model that another driver holds
_LOSSES_WITHOUT_PROGRESS = 5
# Told of the plan, the trials that changed, and the epochs done by each running one.
Observer = Callable[[Plan, Sequence[Trial], dict[str, float]], None]


class Scheduler:
    def __init__(
        self, planner: Planner, jobs: Jobs, observe: Observer, lease: Lease, progress: Progress = SILENT
    ) -> None:
        self._lease, self._progress = lease, progress
        self._deferred: dict[str, float] = {}  # model that another driver held -> when to look again
        self._planner, self._jobs, self._observer, self._store = planner, jobs, observe, planner.store
        self._manifest = ManifestKeeper(planner, jobs)
        self.waiting: dict[str, Trial] = {}
        self.launched: dict[str, Trial] = {}
        self.out_of_memory: Counter[str] = Counter()  # each time, a trial's share of the GPU doubles
        self._epochs: dict[str, float] = {}
        self._ended: set[str] = set()  # in this run, so that nothing is tried for ever
        self._asked: dict[str, dict[str, str]] = {}  # the evaluations of each launch
        self._losses: Counter[tuple[str, tuple[str, ...]]] = Counter()
        self.plan = planner.plan()
        for study in self.plan.studies:  # a new run retries failures
            study.attempts = [Attempt(a.values) if a.state == "failed" else a for a in study.attempts]
        self._replan()
        for trial in self.plan.trials:
            if trial.record and trial.record.state == "running" and trial.state != "running":
                self._recover(trial)
        self._advance_studies()
        self._announce(self.plan.trials)

    @property
    def is_done(self) -> bool:
        return not self.waiting and not self.launched

    def take(self) -> tuple[Trial, Job] | None:
        """The next trial that can start now. Two that share a model never run together."""
        busy = {trial.models[0] for trial in self.launched.values()}
        busy |= {model for model, until in self._deferred.items() if time.monotonic() < until}
        while trial := next((trial for trial in self.waiting.values() if trial.models[0] not in busy), None):
            if holder := self._lease.hold(trial.models[0]):
                self._defer(trial, holder)
                busy.add(trial.models[0])
                continue
            del self.waiting[trial.key]
            self.launched[trial.key], self._asked[trial.key] = trial, trial.due
            self._planner.claimed.add(trial.models[0])
            if self._catch_up(trial, "finished") and not trial.needs_work:
                self._end(trial)
                self._announce([trial])
                continue
            try:
                return trial, self._jobs.launch(trial)
            except (InputError, OSError) as error:
                self._fail(trial, str(error) or repr(error))
        return None

    def report(self, trial: Trial, update: Update, can_grow: bool = False) -> bool:
        """Whether the trial is to go on. `can_grow`: whether it could have more of its GPU."""
        record = update.record
        is_news = not trial.record or (trial.record.state, trial.record.history) != (
            record.state,
            record.history,
        )
        self._enter(trial, record)
        self._epochs[trial.key] = update.epochs
        if can_grow and (record.failure or "").startswith(OUT_OF_GPU_MEMORY):
            self.out_of_memory[trial.key] += 1
            self._requeue(trial)
        elif record.state != "running":
            self._end(trial)
        elif is_news and trial.study:
            self._advance_studies()
            if trial.key not in self._wanted:
                self._set_aside(trial, "pruned")
                self._release(trial)
        changed = is_news or trial.key not in self.launched
        self._announce([trial] if changed else [])
        return trial.key in self.launched

    def lose(self, trial: Trial, cause: str) -> None:
        """The worker or its node is gone. The trial is retried for as long as it gets further."""
        stored = (path for key in trial.models for path in self._store.names(f"models/{key}"))
        place = (trial.key, tuple(stored))
        self._losses[place] += 1
        if self._losses[place] < _LOSSES_WITHOUT_PROGRESS:
            self._requeue(trial)
            self._announce([])
        else:
            self._fail(trial, f"Its worker died {self._losses[place]} times at the same point. {cause}")

    def interrupt(self) -> None:
        for trial in self.launched.values():
            if trial.state == "running":
                trial.state = "pending"
        self._epochs.clear()
        self._observer(self.plan, list(self.launched.values()), self._epochs)
        with suppress(OSError):  # which may be what stopped the run
            self._manifest.update(self.plan, at_once=True)

    def _announce(self, changed: Sequence[Trial]) -> None:
        self._manifest.update(self.plan, at_once=self.is_done)
        self._observer(self.plan, changed, self._epochs)

    def _enter(self, trial: Trial, record: Record) -> None:
        self._planner.records[trial.key] = trial.record = record
        trial.state = record.state

    def _catch_up(self, trial: Trial, state: State) -> bool:
        """Enter the stored record if it is news and has this state. Another driver may have written it."""
        stored = read_record(self._store, trial.key)
        if stored is None or stored.state != state or stored == trial.record:
            return False
        self._enter(trial, stored)
        return True

    def _defer(self, trial: Trial, holder: str) -> None:
        model = trial.models[0]
        if model not in self._deferred:
            self._progress.note(
                f"{holder} is working on the model of {self.plan.label(trial)}. "
                "That trial waits for it, and the others go on."
            )
        # Unevenly, or two drivers that asked at the same moment would do so again.
        self._deferred[model] = time.monotonic() + RETRY_SECONDS * random.SystemRandom().uniform(0.5, 1.5)
        self._planner.claimed.add(model)
        self._announce([trial] if self._catch_up(trial, "running") else [])

    def _recover(self, trial: Trial) -> None:
        """Its record says that it is running: under another driver, or under one that died."""
        model = trial.models[0]
        if self._lease.hold(model):
            self._planner.claimed.add(model)
            trial.state = "running" if trial.state == "pending" else trial.state
            return
        stored = read_record(self._store, trial.key)
        if stored and stored.state == "running":
            trial.record = stored
            self._set_aside(trial, trial.state)
        self._lease.release(model)

    def _release(self, trial: Trial) -> None:
        del self.launched[trial.key]
        self._epochs.pop(trial.key, None)
        self._lease.release(trial.models[0])

    def _requeue(self, trial: Trial) -> None:
        self._release(trial)
        self.waiting = {trial.key: trial} | self.waiting

    def _end(self, trial: Trial) -> None:
        self._release(trial)
        self._ended.add(trial.key)
        if trial.study:
            self._advance_studies()

    def _fail(self, trial: Trial, cause: str) -> None:
        stored = read_record(self._store, trial.key) or Record(trial.key, trial.settings, started=time.time())
        self._enter(trial, replace(stored, state="failed", failure=cause, ended=time.time()))
        if stored.state != "finished" and trial.record:
            with suppress(OSError):
                trial.record.write(self._store)
        self._end(trial)
        self._announce([trial])

    def _set_aside(self, trial: Trial, state: State) -> None:
        """Record that a trial, whose model is held, no longer runs. A pruned one keeps only its curve."""
        assert trial.record
        take_ownership(self._store, trial.models[0])
        self._enter(
            trial, replace(trial.record, state=state, ended=time.time() if state == "pruned" else None)
        )
        trial.record.write(self._store)
        is_spare = state == "pruned" and not self._lease.is_wanted_elsewhere(trial.models[0])
        if is_spare and not self._store.exists(done_path(trial.models[-1])):
            self._store.delete(f"models/{trial.models[-1]}")

    def _advance_studies(self) -> None:
        while any([self._advance(study) for study in self.plan.studies]):  # noqa: C419
            self._replan()

    def _advance(self, study: Study) -> bool:
        """Settle the study's current attempt, or ask for its next. One is live at a time."""
        if study.is_done:
            return False
        from sweeps import studies

        number = _current(study)
        if number == len(study.attempts):
            study.attempts.append(studies.ask(study))
        else:
            trial = self._by_key[study.trial_keys[number]]
            attempt = studies.judge(study, number, trial)
            if attempt.state == "pending":
                if trial.models and trial.key not in self._ended:
                    return False
                attempt.state = "failed"
            study.attempts[number] = attempt
        study.write(self._store)
        return True

    def _replan(self) -> None:
        self._manifest.is_outdated = True
        self.plan = self._planner.plan()
        self._by_key = {trial.key: trial for trial in self.plan.trials}
        # Studies go first, because each is a chain of trials.
        chains = [study.trial_keys[_current(study)] for study in self.plan.studies if not study.is_done]
        others = [trial.key for trial in self.plan.trials if trial.is_row]
        others += [  # a new metric or beam applies to finished attempts too
            key
            for study in self.plan.studies
            for key, attempt in zip(study.trial_keys, study.attempts, strict=False)
            if attempt.state == "finished"
        ]
        self._wanted = {*chains, *others}
        self.waiting = {
            key: trial
            for key in (*chains, *others)
            if (trial := self._by_key[key]).models
            and (trial.needs_work or (trial.state == "pruned" and key in chains))
            and key not in self.launched
            # An attempt that has become its study's choice comes back for the test split.
            and (key not in self._ended or (trial.state == "finished" and trial.due != self._asked[key]))
        }


def _current(study: Study) -> int:
    states = [attempt.state for attempt in study.attempts]
    return states.index("pending") if "pending" in states else len(states)
