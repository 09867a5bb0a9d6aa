"""All that the mirror has been told of the commands that share one sweep name."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from dashboards.tracking.names import run_name
from dashboards.tracking.parameters import parameters, set_tags, without_axes
from dashboards.tracking.runs import WantedRun, study_run, summary_run, trial_run
from dashboards.tracking.view import saved_view
from search_spaces.manifests import read_manifests
from search_spaces.plan.labels import differing
from search_spaces.plan.trials import Plan, Study, Trial
from trainable.errors import DamagedError
from trainable.keys import key_of
from trainable.store import Store
from trainable.workspace.paths import REPORTS


class MirroredSweep:
    def __init__(self, store: Store, name: str) -> None:
        self._store, self._local = store, Store(store.local_root, is_cache=True)
        self.changed: set[str] | None = None  # the keys of runs that may be out of date; None for all
        self._axes: dict[str, None] = {}  # an ordered set
        self._searched: dict[str, None] = {}
        self._scored: set[tuple[str, str]] = set()  # splits and their metrics
        self._settings: dict[str, dict[str, Any]] = {}  # of all trials, to name them by
        self._named_by: list[str] = []
        self._trials: dict[str, Trial] = {}  # those that get a run
        self._studies: dict[str, Study] = {}
        self._signs: dict[str, int] = {}  # of each study's objective
        self._data: dict[str, dict[str, Any]] = {}  # of each trial and study
        self._live_studies: set[str | None] = set()
        # Report folder -> its summary run. It is stored, so that a lost summary can be rebuilt too.
        self._reports: dict[str, dict[str, Any]] = {}
        self._reports_path = f"{REPORTS}/summary-{key_of(name)}.json"
        self._read_reports()
        for plan in read_manifests(store, name):
            self._add_columns(plan)

    def add(self, plan: Plan, is_whole: bool) -> None:
        self._add_columns(plan)
        self._trials |= {t.key: t for t in plan.trials if t.models and (t.record or t.state != "pending")}
        self._studies |= {study.key: study for study in plan.studies}
        registry = plan.registry
        self._signs |= {each.key: registry.selector(each.settings, each.stage).sign for each in plan.studies}
        self._live_studies |= {trial.study for trial in plan.trials if trial.state == "running"}
        subjects: list[Trial | Study] = [*plan.trials, *plan.studies]
        keys = {each.key for each in subjects}
        self._data |= {each.key: plan.data_of(each) for each in subjects}
        self.changed = None if is_whole or self.changed is None else self.changed | keys

    def add_report(self, plan: Plan, folder: Path) -> None:
        self._read_reports()  # another driver may have added one
        root = self._store.local_root
        path = str(folder.relative_to(root) if folder.is_relative_to(root) else folder)
        split = "-test" * path.endswith("-test")
        variant = f"summary-{key_of(plan.origin)}{split}"
        report = {"key": variant, "variant": variant, "command": key_of(plan.command), "data": plan.data}
        report |= {"axes": plan.axes} if plan.variants else {}
        for known_path, known in list(self._reports.items()):
            # A report's folder changes when it gets a namesake, and its origin when the sweep file moves.
            is_rewritten = known_path == path and known.get("command") in (None, report["command"])
            was_named_by_origin = known_path.endswith(f"-{plan.origin[:6]}{split}")
            if known.get("variant") == variant or is_rewritten or was_named_by_origin:
                report["key"] = self._reports.pop(known_path)["key"]
        self._reports[path], self.changed = report, None
        with suppress(OSError):
            self._local.write_json(self._reports_path, self._reports)

    def interrupt(self) -> None:
        """The driver is stopping, so nothing runs any more."""
        for key, trial in self._trials.items():
            if trial.state == "running":
                self._trials[key] = replace(trial, state="pending")
        self._live_studies, self.changed = set(), None

    def view(self) -> str:
        return saved_view(self._named_by, self._axes, self._scored)

    def wanted(self, keys: Collection[str] | None) -> dict[str, WantedRun]:
        runs = {}
        if keys is None:
            self._named_by = differing([*self._axes, *self._searched], list(self._settings.values()))
            for path, report in self._reports.items():
                if (folder := self._store.local_root / path).is_dir():
                    shared = without_axes(parameters({}, [], report.get("data", {})), report.get("axes", ()))
                    runs[report["key"]] = summary_run(folder, shared)
        for key, trial in self._trials.items():
            if keys is None or key in keys:
                runs[key] = trial_run(self._store, trial, *self._name_and_parameters(trial))
                runs[key].tags |= set_tags(trial, self._data[key])
        for key, study in self._studies.items():
            attempts = [self._trials[trial] for trial in study.trial_keys if trial in self._trials]
            if attempts and (keys is None or key in keys):
                is_live = key in self._live_studies
                runs[key] = study_run(
                    study, attempts, *self._name_and_parameters(study), is_live, self._signs[key]
                )
        return runs

    def _name_and_parameters(self, subject: Trial | Study) -> tuple[str, dict[str, str]]:
        params = parameters(subject.settings, list(self._axes), self._data[subject.key])
        return run_name(subject.settings, self._named_by), params

    def _add_columns(self, plan: Plan) -> None:
        self._axes |= dict.fromkeys(plan.axes)
        self._searched |= dict.fromkeys(plan.searched)
        for trial in plan.trials:
            self._settings[trial.key] = trial.settings
            self._scored |= {("val", metric) for metric in trial.signatures}
            for split in ("test", *trial.sets):
                self._scored |= {(split, metric) for metric in trial.stored_signatures(split)}

    def _read_reports(self) -> None:
        with suppress(DamagedError):  # if the list is damaged, each command's next run adds its report again
            stored = self._local.read_json(self._reports_path) or {}
            # Earlier workspaces hold one folder, whose run has the key `summary`.
            self._reports = {stored: {"key": "summary"}} if isinstance(stored, str) else stored
