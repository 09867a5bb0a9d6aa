"""Decides what runs next, and acts on what workers report. It alone changes a run's state."""

import random
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from search_spaces.plan.planner import Planner
from search_spaces.plan.state import SweepState
from search_spaces.plan.trials import Attempt, Plan, Study, Trial
from sweeps.scheduling.jobs import Jobs
from sweeps.scheduling.manifest_keeper import ManifestKeeper
from trainable.errors import InputError
from trainable.progress import SILENT, Progress
from trainable.trial.job import Job
from trainable.trial.running import OUT_OF_GPU_MEMORY, Update
from trainable.workspace.leases import Lease
from trainable.workspace.ownership import take_ownership
from trainable.workspace.paths import done_path, model_folder
from trainable.workspace.records import Record, State, read_record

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
        self._state = SweepState(self._store, live=())
        self._trials: dict[str, Trial] = {}  # as they are now
        self.waiting: dict[str, None] = {}  # keys, in order
        self.launched: dict[str, float] = {}  # key -> the epochs that it has done
        self.out_of_memory: Counter[str] = Counter()  # each time, a trial's share of the GPU doubles
        self._ended: set[str] = set()  # in this run, so that nothing is tried for ever
        self._asked: dict[str, dict[str, str]] = {}  # the evaluations of each launch
        self._losses: Counter[tuple[str, tuple[str, ...]]] = Counter()
        for study in planner.plan(self._state).studies:  # a new run retries failures
            retried = tuple(Attempt(a.values) if a.state == "failed" else a for a in study.attempts)
            if retried != study.attempts:
                self._state.write_attempts(study, retried)
        self._replan()
        for trial in self.plan.trials:
            if trial.record and trial.record.state == "running" and trial.state != "running":
                self._recover(trial)
        self._advance_studies()
        self._announce(*(trial.key for trial in self.plan.trials))

    @property
    def is_done(self) -> bool:
        return not self.waiting and not self.launched

    def take(self) -> tuple[Trial, Job] | None:
        """The next trial that can start now. Two that share a model never run together."""
        busy = {self._trials[key].models[0] for key in self.launched}
        busy |= {model for model, until in self._deferred.items() if time.monotonic() < until}
        while key := next((key for key in self.waiting if self._trials[key].models[0] not in busy), None):
            trial = self._trials[key]
            self._state.live.add(trial.models[0])
            if holder := self._lease.hold(trial.models[0]):
                self._defer(trial, holder)
                busy.add(trial.models[0])
                continue
            del self.waiting[key]
            self.launched[key], self._asked[key] = 0.0, trial.due
            if self._catch_up(trial, "finished") and not self._trials[key].needs_work:
                self._end(trial)
                self._announce(key)
                continue
            try:
                return trial, self._jobs.launch(trial)
            except (InputError, OSError) as error:
                self._fail(trial, str(error) or repr(error))
        return None

    def report(self, trial: Trial, update: Update, can_grow: bool = False) -> bool:
        """Whether the trial is to go on. `can_grow`: whether it could have more of its GPU."""
        trial = self._trials[trial.key]  # a study may have asked for it since its launch
        record, earlier = update.record, trial.record
        is_news = not earlier or (earlier.state, earlier.history) != (record.state, record.history)
        self._enter(record)
        self.launched[trial.key] = update.epochs
        if can_grow and (record.failure or "").startswith(OUT_OF_GPU_MEMORY):
            self.out_of_memory[trial.key] += 1
            self._requeue(trial)
        elif record.state != "running":
            self._end(trial)
        elif is_news and trial.study:
            self._advance_studies()
            if trial.key not in self._wanted:
                self._set_aside(trial, record, "pruned")
                self._release(trial)
        self._announce(*[trial.key] * (is_news or trial.key not in self.launched))
        return trial.key in self.launched

    def lose(self, trial: Trial, cause: str) -> None:
        """The worker or its node is gone. The trial is retried for as long as it gets further."""
        place = (
            trial.key,
            tuple(name for key in trial.models for name in self._store.names(model_folder(key))),
        )
        self._losses[place] += 1
        if self._losses[place] < _LOSSES_WITHOUT_PROGRESS:
            self._requeue(trial)
            self._announce()
        else:
            self._fail(trial, f"Its worker died {self._losses[place]} times at the same point. {cause}")

    def interrupt(self) -> None:
        self._state.live -= {self._trials[key].models[0] for key in self.launched}
        self._refresh(*self.launched)
        self._observer(self.plan, [self._trials[key] for key in self.launched], {})
        with suppress(OSError):  # which may be what stopped the run
            self._manifest.update(self.plan, at_once=True)

    def _announce(self, *changed: str) -> None:
        self._manifest.update(self.plan, at_once=self.is_done)
        epochs = {key: done for key, done in self.launched.items() if self._trials[key].state == "running"}
        self._observer(self.plan, [self._trials[key] for key in changed], epochs)

    def _enter(self, record: Record) -> None:
        self._state.enter(record)
        self._refresh(record.key)

    def _refresh(self, *keys: str) -> None:
        """Much quicker than planning again."""
        self._trials |= {key: self._state.trial(self._trials[key]) for key in keys}
        self.plan: Plan = self.plan.with_trials(*(self._trials[key] for key in keys))

    def _catch_up(self, trial: Trial, state: State) -> bool:
        """Enter the stored record if it is news and has this state. Another driver may have written it."""
        stored = read_record(self._store, trial.key)
        if stored is None or stored.state != state or stored == trial.record:
            return False
        self._enter(stored)
        return True

    def _defer(self, trial: Trial, holder: str) -> None:
        if trial.models[0] not in self._deferred:
            self._progress.note(
                f"{holder} is working on the model of {self.plan.label(trial)}. "
                "That trial waits for it, and the others go on."
            )
        # Unevenly, or two drivers that asked at the same moment would do so again.
        pause = RETRY_SECONDS * random.SystemRandom().uniform(0.5, 1.5)
        self._deferred[trial.models[0]] = time.monotonic() + pause
        self._announce(*[trial.key] * self._catch_up(trial, "running"))

    def _recover(self, trial: Trial) -> None:
        """Its record says that it is running: under another driver, or under one that died."""
        if self._lease.hold(trial.models[0]):
            self._state.live.add(trial.models[0])
            self._refresh(trial.key)
            return
        if (stored := read_record(self._store, trial.key)) and stored.state == "running":
            self._set_aside(trial, stored, trial.state)
        self._lease.release(trial.models[0])

    def _release(self, trial: Trial) -> None:
        del self.launched[trial.key]
        self._lease.release(trial.models[0])

    def _requeue(self, trial: Trial) -> None:
        self._release(trial)
        self.waiting = {trial.key: None} | self.waiting

    def _end(self, trial: Trial) -> None:
        self._release(trial)
        self._ended.add(trial.key)
        if self._trials[trial.key].study:
            self._advance_studies()

    def _fail(self, trial: Trial, cause: str) -> None:
        stored = read_record(self._store, trial.key) or Record(
            trial.key, trial.own_settings, started=time.time()
        )
        self._enter(failed := replace(stored, state="failed", failure=cause, ended=time.time()))
        if stored.state != "finished":
            with suppress(OSError):
                failed.write(self._store)
        self._end(trial)
        self._announce(trial.key)

    def _set_aside(self, trial: Trial, record: Record, state: State) -> None:
        """Record that a trial, whose model is held, no longer runs. A pruned one keeps only its curve."""
        take_ownership(self._store, trial.models[0])
        self._enter(record := replace(record, state=state, ended=time.time() if state == "pruned" else None))
        record.write(self._store)
        is_spare = state == "pruned" and not self._lease.is_wanted_elsewhere(trial.models[0])
        if is_spare and not self._store.exists(done_path(trial.models[-1])):
            self._store.delete(model_folder(trial.models[-1]))

    def _advance_studies(self) -> None:
        while any([self._advance(study) for study in self.plan.studies]):  # noqa: C419
            self._replan()

    def _advance(self, study: Study) -> bool:
        """Settle the study's current attempt, or ask for its next. One is live at a time."""
        if study.is_done:
            return False
        from sweeps.scheduling import studies

        number = _current(study)
        if number == len(study.attempts):
            attempt = studies.ask(study)
        else:
            trial = self._trials[study.trial_keys[number]]
            attempt = studies.judge(study, number, trial, self._planner.registry)
            if attempt.state == "pending":
                if trial.models and trial.key not in self._ended:
                    return False
                attempt = replace(attempt, state="failed")
        self._state.write_attempts(study, [*study.attempts[:number], attempt, *study.attempts[number + 1 :]])
        return True

    def _replan(self) -> None:
        self._manifest.is_outdated = True
        self.plan = self._planner.plan(self._state)
        self._trials |= {trial.key: trial for trial in self.plan.trials}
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
            key: None
            for key in (*chains, *others)
            if (trial := self._trials[key]).models
            and (trial.needs_work or (trial.state == "pruned" and key in chains))
            and key not in self.launched
            # An attempt that has become its study's choice comes back for the test split.
            and (key not in self._ended or (trial.state == "finished" and trial.due != self._asked[key]))
        }


def _current(study: Study) -> int:
    states = [attempt.state for attempt in study.attempts]
    return states.index("pending") if "pending" in states else len(states)
