"""Gives each of a sweep's trials, studies and reports one run in its experiment."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from dashboards.tracking.additions import Additions, is_renamed
from dashboards.tracking.names import with_data, without_data
from dashboards.tracking.ownership import OWNER_TAG, adoptable, identify
from dashboards.tracking.parameters import axes_of, data_of, without_axes
from dashboards.tracking.runs import KEY_TAG, NAME_TAG, PARENT_TAG, WantedRun
from dashboards.tracking.tracker import Tracker
from dashboards.tracking.view import VIEW_TAG
from dashboards.tracking.writer import can_become, milliseconds, write_files, write_values
from trainable.errors import DamagedError
from trainable.keys import key_of
from trainable.store import Store
from trainable.workspace.leases import claimed
from trainable.workspace.paths import TRACKING

if TYPE_CHECKING:
    from mlflow.entities import Run

_REPLACED_TAG = "capsweep.replaced_by"
_MOST_SEARCHES = 20  # for more keys, one listing is quicker


class Experiment:
    def __init__(self, store: Store, tracker: Tracker, name: str, view: str) -> None:
        self._store, self._tracker = store, tracker
        # What users add to the default database is also kept in the workspace, since it cannot be rebuilt.
        self._backup_path = f"{TRACKING}/{key_of(name)}-additions.json"
        self._backup: dict[str, Any] = {"tags": {}, "runs": {}}
        with suppress(DamagedError):  # a damaged one is written again
            self._backup |= (tracker.is_default and store.read_json(self._backup_path)) or {}
        experiments = tracker.experiments(name, self._backup["tags"])
        self._searched = [experiment.experiment_id for experiment in experiments]
        self.id, self._backup["tags"] = self._searched[0], experiments[0].tags
        self._owners, tags = identify(store, name, experiments[0].tags)
        for tag, value in (tags | {VIEW_TAG: view}).items() - experiments[0].tags.items():
            tracker.client.set_experiment_tag(self.id, tag, value)
        self._adopted: set[str] = set()
        self._sections: list[dict[str, str]] = []  # the data of all its runs
        self.incomplete: set[str] = set()  # the keys of runs that lack a file

    def write(self, wanted: Mapping[str, WantedRun], is_whole: bool) -> Iterator[None]:
        """Pauses before each run. Parents come first, and then running runs, since time may be short."""
        is_few = not is_whole and len(wanted) <= _MOST_SEARCHES
        tests = [f"= '{key}'" for key in wanted] if is_few else ["LIKE '%'"]
        runs = [run for test in tests for run in self._tracker.search(self._searched, KEY_TAG, test)]
        if is_whole:
            self._adopted = adoptable(self._store, runs, self._owners[-1])
        found: dict[str, list[Run]] = defaultdict(list)
        for run in filter(self._is_ours, runs):
            found[run.data.tags[KEY_TAG]].append(run)
        wanted = {**(self._left_behind(found, wanted) if is_whole else {}), **wanted}
        rewritten = {run.info.run_id for key in wanted for run in found[key]}
        others = [run.data.params for run in runs if _is_active(run) and run.info.run_id not in rewritten]
        for params in [*others, *(run.params for run in wanted.values())]:
            if (section := data_of(params)) and section not in self._sections:
                self._sections.append(section)

        ids: dict[str | None, str] = {}
        parents, refusals = {run.parent for run in wanted.values()}, []
        running = {run.data.tags[KEY_TAG] for run in runs if run.info.status == "RUNNING"}
        for key in sorted(wanted, key=lambda key: (key not in parents, key not in running)):
            yield
            try:
                ids[key] = self._write(key, wanted[key], found[key], ids.get(wanted[key].parent))
            except Exception as error:
                self._tracker.client.get_experiment(self.id)  # if this answers, the error costs only one run
                refusals.append(error)
        if is_whole and self._tracker.is_default:
            self._store.write_bytes(self._backup_path, json.dumps(self._backup).encode())  # may hold NaN
        if refusals:
            raise refusals[0]

    def _is_ours(self, run: "Run") -> bool:
        owner = run.data.tags.get(OWNER_TAG)
        if self._tracker.is_default and owner in (None, *self._owners):  # a copy has a database of its own
            return True
        return owner == self._owners[-1] or run.info.run_id in self._adopted

    def _left_behind(
        self, found: dict[str, list["Run"]], wanted: Mapping[str, WantedRun]
    ) -> dict[str, WantedRun]:
        """Runs of other commands stay as they are, but a killed driver's are ended."""
        live, copies = claimed(self._store), {}
        keys = {run.info.run_id: key for key, runs in found.items() for run in runs}
        for key in found.keys() - wanted.keys():
            run = next(filter(_is_active, found[key]), None)
            if run and live.isdisjoint([key, run.data.tags.get("capsweep.model")]):
                copies[key] = _copy_of(run, keys.get(run.data.tags.get(PARENT_TAG)))
        return copies

    def _write(self, key: str, wanted: WantedRun, found: list["Run"], parent: str | None) -> str:
        client = self._tracker.client
        # The name holds the labels of its data axes already.
        named = [axis for axis in axes_of(wanted.params) if f"{axis}=" in wanted.name]
        name = with_data(wanted.name, without_axes(data_of(wanted.params), named), self._sections)
        tags = wanted.tags | {KEY_TAG: key, OWNER_TAG: self._owners[-1], NAME_TAG: name}
        tags |= {PARENT_TAG: parent} if parent else {}
        runs = [run for run in found if _is_active(run) or _REPLACED_TAG not in run.data.tags]
        runs.sort(key=lambda run: (_REPLACED_TAG in run.data.tags, not _is_active(run), run.info.run_id))
        for run in runs:
            if not _is_active(run):
                client.restore_run(run.info.run_id)
        usable = (run for run in runs if run.info.experiment_id == self.id and can_become(run, wanted))
        kept = next(usable, None)
        if kept is None:
            source = {"mlflow.source.name": "capsweep"}
            kept = client.create_run(self.id, milliseconds(wanted.started), tags | source, name)
        run_id = str(kept.info.run_id)
        write_values(self._tracker, kept, wanted, tags)
        if not write_files(self._tracker, kept, wanted):
            self.incomplete.add(key)
        replaced = [run for run in runs if run is not kept]
        for run in replaced:
            self._replace(run, run_id, wanted)
        if self._tracker.is_default and not wanted.is_copy:
            saved = self._backup["runs"].get(key)
            if is_lost := saved and saved["run_id"] not in {run.info.run_id for run in found}:
                Additions(**saved).add_to(self._tracker, run_id, wanted)
            kept = client.get_run(run_id) if replaced or is_lost else kept
            self._backup["runs"][key] = vars(Additions.of(self._tracker, kept, wanted))
        return run_id

    def _replace(self, old: "Run", new_id: str, wanted: WantedRun) -> None:
        """The old run is deleted last, when the new one holds all that users added to it."""
        client, old_id = self._tracker.client, old.info.run_id
        Additions.of(self._tracker, old, wanted).add_to(self._tracker, new_id, wanted)
        if old.inputs and old.inputs.dataset_inputs:
            client.log_inputs(new_id, old.inputs.dataset_inputs)
        for child in list(self._tracker.search([self.id], PARENT_TAG, f"= '{old_id}'")):
            if _is_active(child) and (OWNER_TAG not in child.data.tags or self._is_ours(child)):
                client.set_tag(child.info.run_id, PARENT_TAG, new_id, synchronous=True)
        if old.info.status == "RUNNING":
            client.set_terminated(old_id, "KILLED")
        client.set_tag(old_id, _REPLACED_TAG, new_id, synchronous=True)
        client.delete_run(old_id)


def _copy_of(run: "Run", parent: str | None) -> WantedRun:
    info = run.info
    tags = {name: value for name, value in run.data.tags.items() if name.startswith("capsweep.")}
    is_abandoned = info.status == "RUNNING"
    return WantedRun(
        name=without_data(tags.get(NAME_TAG) or (tags[KEY_TAG] if is_renamed(run) else info.run_name)),
        status="KILLED" if is_abandoned else info.status,
        started=(info.start_time + 0.5) / 1000,
        ended=info.end_time and (info.end_time + 0.5) / 1000,
        parent=parent,
        params=run.data.params,
        tags=tags | ({"capsweep.state": "interrupted"} if is_abandoned else {}),
        is_copy=True,
    )


def _is_active(run: "Run") -> bool:
    return bool(run.info.lifecycle_stage == "active")
