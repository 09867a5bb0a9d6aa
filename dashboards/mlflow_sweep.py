"""The mirror's own copy of a sweep, which the driver's later changes do not reach."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any

from dashboards.mlflow_runs import SUMMARY_KEY, WantedRun, study_run, summary_run, trial_run
from dashboards.mlflow_view import saved_view
from search_spaces.labels import differing
from search_spaces.manifests import manifest_paths
from search_spaces.plan import Plan, Study, Trial
from trainable.keys import key_of
from trainable.store import Store


@dataclass
class Snapshot:
    axes: dict[str, None] = field(default_factory=dict)  # an ordered set
    searched: dict[str, None] = field(default_factory=dict)
    scored: set[tuple[str, str]] = field(default_factory=set)  # splits and their metrics
    settings: dict[str, dict[str, Any]] = field(default_factory=dict)  # of all trials, to name them by
    trials: dict[str, Trial] = field(default_factory=dict)  # those that get a run
    studies: dict[str, Study] = field(default_factory=dict)
    report_folder: Path | None = None
    is_whole: bool = False
    expects_work: bool = False

    @classmethod
    def of(cls, plan: Plan, trials: Iterable[Trial] | None) -> "Snapshot":
        chosen = plan.trials if trials is None else list(trials)
        studies = {trial.study for trial in chosen}
        return cls(
            axes=dict.fromkeys(plan.axes),
            searched=dict.fromkeys(plan.searched),
            scored={pair for trial in chosen for pair in product(trial.evaluations, trial.signatures)},
            settings={trial.key: trial.settings for trial in chosen},
            trials={
                trial.key: _copy(trial)
                for trial in chosen
                if trial.models and (trial.record or trial.state != "pending")
            },
            studies={study.key: deepcopy(study) for study in plan.studies if study.key in studies},
            is_whole=trials is None,
            expects_work=any(trial.needs_work for trial in chosen),
        )

    def absorb(self, later: "Snapshot") -> None:
        self.axes |= later.axes
        self.searched |= later.searched
        self.scored |= later.scored
        self.settings |= later.settings
        self.trials |= later.trials
        self.studies |= later.studies
        self.report_folder = later.report_folder or self.report_folder
        self.is_whole |= later.is_whole
        self.expects_work |= later.expects_work


class MirroredSweep:
    def __init__(self, store: Store, name: str) -> None:
        self._store, self.known = store, Snapshot()
        self.changed: set[str] | None = None  # the keys of runs that may be out of date; None for all
        self._live_studies: set[str | None] = set()
        self._named_by: list[str] = []
        # Which report is the summary's, so that a lost summary can be rebuilt too.
        self._local, self._pointer = Store(store.local_root), f"reports/summary-{key_of(name)}.json"
        if folder := self._local.read_json(self._pointer):
            self.known.report_folder = store.local_root / folder
        # Commands that share a name share an experiment, so their trials must be told apart too.
        for path in manifest_paths(store, name):
            plan = store.read_json(path)["plan"]
            self.known.axes |= dict.fromkeys(plan["axes"])
            self.known.searched |= dict.fromkeys(plan["searched"])
            self.known.settings |= {trial["key"]: trial["settings"] for trial in plan["trials"]}

    def absorb(self, snapshot: Snapshot) -> None:
        earlier_folder, folder, root = (
            self.known.report_folder,
            snapshot.report_folder,
            self._store.local_root,
        )
        self.known.absorb(snapshot)
        if folder and folder != earlier_folder and folder.is_relative_to(root):
            with suppress(OSError):
                self._local.write_json(self._pointer, folder.relative_to(root).as_posix())
        self._live_studies |= {trial.study for trial in snapshot.trials.values() if trial.state == "running"}
        if snapshot.is_whole or not self._named_by:
            varied = [*self.known.axes, *self.known.searched]
            self._named_by = differing(varied, list(self.known.settings.values()))
        if snapshot.is_whole:
            self.changed = None
        elif self.changed is not None:
            self.changed |= {*snapshot.trials, *snapshot.studies}
            self.changed |= {SUMMARY_KEY} if snapshot.report_folder else set()

    def interrupt(self) -> None:
        """The driver is stopping, so nothing runs any more."""
        for trial in self.known.trials.values():
            if trial.state == "running":
                trial.state = "pending"
        self._live_studies, self.changed = set(), None

    def view(self) -> str:
        return saved_view(self._named_by, self.known.axes, self.known.scored)

    def wanted(self, keys: Collection[str] | None) -> dict[str, WantedRun]:
        known, axes = self.known, list(self.known.axes)
        trials = [trial for trial in known.trials.values() if keys is None or trial.key in keys]
        runs = [trial_run(self._store, trial, axes, self._named_by) for trial in trials]
        for key, study in known.studies.items():
            attempts = [known.trials[trial] for trial in study.trial_keys if trial in known.trials]
            if attempts and (keys is None or key in keys):
                runs.append(study_run(study, attempts, axes, self._named_by, key in self._live_studies))
        if known.report_folder and known.report_folder.is_dir() and (keys is None or SUMMARY_KEY in keys):
            runs.append(summary_run(known.report_folder))
        return {run.key: run for run in runs}


def _copy(trial: Trial) -> Trial:
    if not (record := trial.record):
        return replace(trial)
    history = {stage: list(epochs) for stage, epochs in record.history.items()}
    scores = {evaluation: dict(stored) for evaluation, stored in record.scores.items()}
    return replace(trial, record=replace(record, history=history, scores=scores))
