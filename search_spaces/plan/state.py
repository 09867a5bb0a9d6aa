"""What the store holds of trials and studies. It is read once, and then changed only by whoever made it."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from search_spaces.plan.trials import Attempt, Plan, Study, Trial
from trainable.errors import DamagedError
from trainable.store import Store
from trainable.workspace.leases import claimed
from trainable.workspace.paths import TRIALS, study_path
from trainable.workspace.records import Record, State, read_record


class SweepState:
    def __init__(self, store: Store, live: Iterable[str] | None = None) -> None:
        """`live` holds the models and studies of living drivers: without one, nothing is running."""
        self._store, self._stored = store, set(store.names(TRIALS))
        self.live = claimed(store) if live is None else set(live)
        self._records: dict[str, Record | None] = {}
        self._studies: dict[str, tuple[tuple[Attempt, ...], str | None]] = {}  # attempts, or their damage

    def record(self, key: str) -> Record | None:
        if key not in self._records:
            self._records[key] = read_record(self._store, key) if key in self._stored else None
        return self._records[key]

    def enter(self, record: Record) -> None:
        self._records[record.key] = record

    def study(self, study: Study) -> Study:
        """With its attempts. If they are lost, it asks for the same values, and finds their trials."""
        if study.key not in self._studies:
            try:
                stored = self._store.read_json(study_path(study.key)) or ()
                self._studies[study.key] = tuple(Attempt(**attempt) for attempt in stored), None
            except DamagedError as error:
                self._studies[study.key] = (), str(error)
        attempts, damage = self._studies[study.key]
        return replace(study, attempts=attempts, damage=damage)

    def write_attempts(self, study: Study, attempts: Iterable[Attempt]) -> None:
        self._studies[study.key] = (attempts := tuple(attempts)), None
        self._store.write_json(study_path(study.key), [vars(attempt) for attempt in attempts])

    def trial(self, trial: Trial, **changes: Any) -> Trial:
        """With its record and state. Its study must have been asked for first."""
        fields = vars(trial) | changes
        if fields["models"]:
            fields["record"] = self.record(trial.key)
            fields["state"] = self._state(fields)
        return Trial(**fields)

    def plan(self, stored: dict[str, Any]) -> Plan:
        """From `Plan.to_json`."""
        studies = tuple(
            self.study(Study(**entry | {"trial_keys": tuple(entry["trial_keys"])}))
            for entry in stored["studies"]
        )
        trials = {
            entry["key"]: self.trial(Trial(**entry), models=tuple(entry["models"]))
            for entry in stored["trials"]
        }
        rows = tuple(trials[row] if isinstance(row, str) else Trial(**row) for row in stored["rows"])
        stored = {"format": 1} | stored | {"trials": tuple(trials.values()), "rows": rows, "studies": studies}
        return Plan(**stored)

    def _state(self, trial: dict[str, Any]) -> State:
        attempts, _ = self._studies.get(trial["study"], ((), None))
        is_asked = attempts and trial["number"] < len(attempts)
        if is_asked and attempts[trial["number"]].state == "pruned" and not trial["is_row"]:
            return "pruned"
        state: State = trial["record"].state if trial["record"] else "pending"
        is_driven = not self.live.isdisjoint([*trial["models"], trial["study"], trial["search"]])
        return "pending" if state == "pruned" or (state == "running" and not is_driven) else state
