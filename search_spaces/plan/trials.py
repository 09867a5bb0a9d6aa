"""A sweep's trials beside what the store holds of them: what every command shows or acts on."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from search_spaces.file.data_axes import is_data
from search_spaces.plan.labels import label
from trainable.corpus.splits import SPLITS
from trainable.keys import key_of
from trainable.registry.identity import StageKeys
from trainable.registry.registry import BUILT_IN, Registry
from trainable.settings.definitions import Stage
from trainable.store import FORMAT_VERSION
from trainable.workspace.paths import results_path
from trainable.workspace.records import Record, State


@dataclass(frozen=True)
class Trial:
    key: str
    settings: dict[str, Any]  # those that count (None if searched and not drawn), and its data axes' labels
    models: tuple[str, ...] = ()  # empty while the key is provisional: data or a searched value is lacking
    evaluations: dict[str, str] = field(default_factory=dict)  # split or set -> the name of its outputs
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
    problem: str | None = None  # why the data cannot serve it
    variant: str = ""  # of the data, among `Plan.variants`
    # Each further evaluation set's own `signatures` and `unavailable`, and its `is_test` and `is_scored`
    sets: dict[str, dict[str, Any]] = field(default_factory=dict)

    @property
    def own_settings(self) -> dict[str, Any]:
        """Without the data's labels, which mean something only within one sweep."""
        return {name: value for name, value in self.settings.items() if not is_data(name)}

    @property
    def keys(self) -> StageKeys:
        return StageKeys(self.models, self.key)

    def signatures_on(self, split: str) -> dict[str, str]:
        return self.signatures if split in SPLITS else self.sets.get(split, {}).get("signatures", {})

    def unavailable_on(self, split: str) -> dict[str, str]:
        return self.unavailable if split in SPLITS else self.sets.get(split, {}).get("unavailable", {})

    def results_file(self, name: str) -> str | None:
        """Where the workspace has its captions of a further set in COCO's results format, once it does."""
        is_stored = self.record and name in self.sets and self.evaluations.get(name) in self.record.scores
        return results_path(self.key, self.evaluations[name]) if is_stored else None

    def stored_signatures(self, split: str = "val") -> dict[str, str]:
        """Metric -> signature, of the scores that exist. One that cannot be computed here may be stored."""
        stored = self.record.scores.get(self.evaluations.get(split, ""), {}) if self.record else {}
        found = {metric: own for metric, own in self.signatures_on(split).items() if own in stored}
        for metric in self.unavailable_on(split):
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
            metric: failures.get(signature, "not scored yet")
            for metric, signature in self.signatures_on(split).items()
        }
        reasons |= self.unavailable_on(split)
        return {metric: reason for metric, reason in reasons.items() if metric not in stored}

    @property
    def due(self) -> dict[str, str]:
        """The evaluations asked for. An attempt that its study did not choose sees only validation."""
        asked = [name for name, own in self.sets.items() if not own["is_test"]]
        return {
            split: name
            for split, name in self.evaluations.items()
            if split == "val" or (self.is_row and (self.is_tested or split in asked))
        }

    @property
    def needs_work(self) -> bool:
        if self.state != "finished":
            return self.state != "pruned"
        scores = self.record.scores if self.record else {}
        return any(
            name not in scores or any(own not in scores[name] for own in self.signatures_on(split).values())
            for split, name in self.due.items()
        )


@dataclass(frozen=True)
class Attempt:
    """One value that a study asked for."""

    values: dict[str, Any]
    state: State = "pending"
    curve: Sequence[float] = ()  # validation scores up to the verdict, negated if lower is better

    @property
    def objective(self) -> float | None:
        return max(self.curve, default=None)


@dataclass(frozen=True)
class Study:
    """The search of one cell. The store holds its attempts, and Optuna's study is rebuilt from them."""

    key: str
    stage: Stage  # whose validation scores are the objective
    settings: dict[str, Any]  # the cell's, with None for the searched ones
    space: dict[str, dict[str, Any]]  # setting -> the fields of `schema.Range`
    budget: int
    attempts: tuple[Attempt, ...] = ()
    trial_keys: tuple[str, ...] = ()  # one for each attempt of the budget
    damage: str | None = None  # why its stored attempts cannot be read
    extremes: tuple[Trial, ...] = ()  # at the ends of its ranges, so that unfit data is refused early
    variant: str = ""  # of the data

    @property
    def is_done(self) -> bool:
        attempts = self.attempts[: self.budget]
        return len(attempts) == self.budget and all(attempt.state != "pending" for attempt in attempts)

    @property
    def best(self) -> Attempt | None:
        finished = [attempt for attempt in self.attempts[: self.budget] if attempt.state == "finished"]
        return max(finished, key=lambda attempt: max(attempt.curve), default=None)


@dataclass(frozen=True)
class Plan:
    name: str
    axes: Sequence[str]  # the settings that the grids name, in their order
    searched: Sequence[str]
    baseline: dict[str, Any]
    metrics: Sequence[str]
    preset: str | None
    data: dict[str, Any]  # the `data` section, as JSON
    command: str  # runs, and so resumes, the sweep
    trials: tuple[Trial, ...] = ()  # each once, studies' attempts included
    rows: tuple[Trial, ...] = ()  # one for each cell: for a searched cell, at its best value
    studies: tuple[Study, ...] = ()
    collapsed: int = 0  # combinations that are the same cell as another
    problems: Sequence[str] = ()  # each would stop a run
    origin: str = ""  # tells it from other sweeps of the same name
    prepared: Sequence[str] = ()  # in a manifest: the stored data that its trials read
    leaks: dict[str, int] = field(default_factory=dict)  # published split -> images that spell a pair
    plugins: Sequence[dict[str, Any]] = ()  # the declarations of the user's code, from `Registry.to_json`
    format: int = FORMAT_VERSION  # of the store, when it was run
    variants: dict[str, dict[str, Any]] = field(default_factory=dict)  # the data under each axis's values
    cautions: Sequence[str] = ()  # of what may not be as the user meant

    def data_of(self, subject: Trial | Study) -> dict[str, Any]:
        return self.variants.get(subject.variant, self.data)

    @property
    def has_data(self) -> bool:
        return bool(self.data or self.variants)

    def sets(self, split: str) -> dict[str, bool]:
        """The further evaluation sets that are shown beside a split, and whether each is scored."""
        return {
            name: own["is_scored"]
            for row in self.rows
            for name, own in row.sets.items()
            if split == "test" or (split == "val" and not own["is_test"])
        }

    @property
    def registry(self) -> Registry:
        return Registry.from_json(self.plugins) if self.plugins else BUILT_IN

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
        return [*leaks, *self.cautions] + [study.damage for study in self.studies if study.damage]

    @property
    def unavailable(self) -> dict[str, str]:
        found = {metric: reason for trial in self.trials for metric, reason in trial.unavailable.items()}
        return found | {
            f"{metric} on {name}": reason
            for trial in self.trials
            for name, own in trial.sets.items()
            for metric, reason in own["unavailable"].items()
            if metric not in found
        }

    def label(self, trial: Trial) -> str:
        return label(trial.settings, [*self.axes, *self.searched]) or str(trial.settings["model"])

    def with_trials(self, *changed: Trial) -> "Plan":
        """The same plan, with these in the place of the trials that have their keys."""
        new = {trial.key: trial for trial in changed}
        trials, rows = (tuple([new.get(old.key, old) for old in each]) for each in (self.trials, self.rows))
        return replace(self, trials=trials, rows=rows)

    def to_json(self) -> dict[str, Any]:
        """Without records and attempts, which the store holds."""
        listed = {trial.key for trial in self.trials}
        return vars(self) | {
            "trials": [vars(trial) | {"record": None} for trial in self.trials],
            "rows": [row.key if row.key in listed else vars(row) for row in self.rows],
            "studies": [vars(study) | {"attempts": [], "extremes": []} for study in self.studies],
        }
