"""A sweep's trials beside what the store holds of them: what every command shows or acts on."""

import shlex
from dataclasses import dataclass, field, replace
from typing import Any

from search_spaces.labels import label
from trainable.config import Stage
from trainable.errors import DamagedError
from trainable.identity import StageKeys
from trainable.keys import key_of
from trainable.records import Record, State, read_record
from trainable.store import FORMAT_VERSION, Store


@dataclass
class Trial:
    key: str
    settings: dict[str, Any]  # those that count; None for a searched one that has no value yet
    models: tuple[str, ...] = ()  # empty while the key is provisional: data or a searched value is lacking
    evaluations: dict[str, str] = field(default_factory=dict)  # split -> the name of its outputs
    signatures: dict[str, str] = field(default_factory=dict)  # metric -> signature
    unavailable: dict[str, str] = field(default_factory=dict)  # metric -> why it cannot be computed
    study: str | None = None  # the study that asked for it, if one did
    number: int | None = None  # within that study
    search: str | None = None  # the first of the studies that its settings come from
    is_row: bool = False  # a cell of the table, and not only a study's attempt
    state: State = "pending"
    record: Record | None = None
    splits: dict[str, str] = field(default_factory=dict)  # split -> where the store has its ids and captions
    is_tested: bool = False  # whether the command asks for the test split

    @property
    def keys(self) -> StageKeys:
        return StageKeys(self.models, self.key)

    def stored_signatures(self, split: str = "val") -> dict[str, str]:
        """Metric -> signature, of the scores that exist. One that cannot be computed here may be stored."""
        stored = self.record.scores.get(self.evaluations.get(split, ""), {}) if self.record else {}
        found = {metric: signature for metric, signature in self.signatures.items() if signature in stored}
        for metric in self.unavailable:
            earlier = [signature for signature in stored if signature.startswith(f"{metric}|")]
            if len(earlier) == 1:
                found[metric] = earlier[0]
        return found

    def scores(self, split: str = "val") -> dict[str, float]:
        signatures = self.stored_signatures(split).values()
        if not signatures or not self.record:
            return {}
        stored = self.record.scores[self.evaluations[split]]
        return {name: value for signature in signatures for name, value in stored[signature].items()}

    def missing(self, split: str = "val") -> dict[str, str]:
        """Metric -> why it has no score."""
        stored, failures = self.stored_signatures(split), self.record.unscored if self.record else {}
        reasons = {
            metric: failures.get(signature, "not scored yet") for metric, signature in self.signatures.items()
        }
        return {
            metric: reason for metric, reason in (reasons | self.unavailable).items() if metric not in stored
        }

    @property
    def due(self) -> dict[str, str]:
        """The evaluations asked for. An attempt that its study did not choose never sees the test split."""
        is_tested = self.is_tested and self.is_row
        return {split: name for split, name in self.evaluations.items() if split == "val" or is_tested}

    @property
    def needs_work(self) -> bool:
        if self.state != "finished":
            return self.state != "pruned"
        scores = self.record.scores if self.record else {}
        return any(
            name not in scores or any(signature not in scores[name] for signature in self.signatures.values())
            for name in self.due.values()
        )


@dataclass
class Attempt:
    """One value that a study asked for."""

    values: dict[str, Any]
    state: State = "pending"
    curve: list[float] = field(default_factory=list)  # validation scores, up to the verdict

    @property
    def objective(self) -> float | None:
        return max(self.curve, default=None)


@dataclass
class Study:
    """The search of one cell. The store holds its attempts, and Optuna's study is rebuilt from them."""

    key: str
    stage: Stage  # whose validation scores are the objective
    settings: dict[str, Any]  # the cell's, with None for the searched ones
    space: dict[str, dict[str, Any]]  # setting -> the fields of `schema.Range`
    budget: int
    attempts: list[Attempt] = field(default_factory=list)
    trial_keys: list[str] = field(default_factory=list)  # one for each attempt of the budget
    damage: str | None = None  # why its stored attempts cannot be read

    @property
    def is_done(self) -> bool:
        attempts = self.attempts[: self.budget]
        return len(attempts) == self.budget and all(attempt.state != "pending" for attempt in attempts)

    @property
    def best(self) -> Attempt | None:
        finished = [attempt for attempt in self.attempts[: self.budget] if attempt.state == "finished"]
        return max(finished, key=lambda attempt: max(attempt.curve), default=None)

    def write(self, store: Store) -> None:
        store.write_json(study_path(self.key), [vars(attempt) for attempt in self.attempts])
        self.damage = None

    def read(self, store: Store) -> None:
        """Lost attempts cost no training: the study asks for the same values, and finds their trials."""
        try:
            self.attempts = [Attempt(**attempt) for attempt in store.read_json(study_path(self.key)) or ()]
            self.damage = None
        except DamagedError as error:
            self.attempts, self.damage = [], str(error)


@dataclass
class Plan:
    name: str
    axes: list[str]  # the settings that the grids name, in their order
    searched: list[str]
    baseline: dict[str, Any]
    metrics: list[str]
    preset: str | None
    data: dict[str, Any]  # the `data` section, as JSON
    command: str  # runs, and so resumes, the sweep
    trials: list[Trial] = field(default_factory=list)  # each once, studies' attempts included
    rows: list[Trial] = field(
        default_factory=list
    )  # one for each cell: for a searched cell, at its best value
    studies: list[Study] = field(default_factory=list)
    collapsed: int = 0  # combinations that are the same cell as another
    problems: list[str] = field(default_factory=list)  # each would stop a run
    origin: str = ""  # tells it from other sweeps of the same name
    prepared: list[str] = field(default_factory=list)  # in a manifest: the stored data that its trials read
    leaks: dict[str, int] = field(
        default_factory=dict
    )  # published split -> training images that spell a pair
    format: int = FORMAT_VERSION  # of the store, when it was run

    @property
    def overrides(self) -> list[str]:
        """Each `--set` of its command."""
        return shlex.split(self.command)[4::2]

    @property
    def reference(self) -> str:
        """What names it on the command line, among other runs of its name."""
        return f"{self.name}@{key_of(self.origin, self.format)[:6]}"

    @property
    def title(self) -> str:
        options = shlex.join(part for text in self.overrides for part in ("--set", text))
        return f"{self.name} {options}".strip()

    @property
    def warnings(self) -> list[str]:
        leaks = [
            f"In the published split {name}, {count:,} training images have a caption "
            "that spells a held-out pair."
            for name, count in self.leaks.items()
        ]
        return leaks + [study.damage for study in self.studies if study.damage]

    @property
    def unavailable(self) -> dict[str, str]:
        return {metric: reason for trial in self.trials for metric, reason in trial.unavailable.items()}

    def label(self, trial: Trial) -> str:
        return label(trial.settings, [*self.axes, *self.searched]) or str(trial.settings["model"])

    def to_json(self) -> dict[str, Any]:
        def entries(trials: list[Trial]) -> list[dict[str, Any]]:
            return [vars(trial) | {"record": None} for trial in trials]

        listed = {trial.key for trial in self.trials}
        return vars(self) | {
            "trials": entries(self.trials),
            "rows": [row.key if row.key in listed else entries([row])[0] for row in self.rows],
            "studies": [vars(study) | {"attempts": []} for study in self.studies],
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any], store: Store, claimed: set[str]) -> "Plan":
        stored = {"format": 1} | stored
        trials = {
            entry["key"]: Trial(**entry | {"models": tuple(entry["models"])}) for entry in stored["trials"]
        }
        studies = {entry["key"]: Study(**entry) for entry in stored["studies"]}
        for study in studies.values():
            study.read(store)
        for trial in trials.values():
            trial.record = read_record(store, trial.key)
            trial.state = state_of(trial, studies.get(trial.study or ""), claimed)
        rows = [trials[row] if isinstance(row, str) else Trial(**row) for row in stored["rows"]]
        return replace(
            cls(**stored),
            trials=list(trials.values()),
            rows=rows,
            studies=list(studies.values()),
        )


def state_of(trial: Trial, study: Study | None, claimed: set[str]) -> State:
    """`claimed` holds the models and studies of living drivers: without one, nothing is running."""
    if study and trial.number is not None and trial.number < len(study.attempts) and not trial.is_row:  # noqa: SIM102
        if study.attempts[trial.number].state == "pruned":
            return "pruned"
    state = trial.record.state if trial.record else "pending"
    if state == "pruned" or (
        state == "running" and claimed.isdisjoint([*trial.models, trial.study, trial.search])
    ):
        return "pending"
    return state


def study_path(key: str) -> str:
    return f"studies/{key}.json"
