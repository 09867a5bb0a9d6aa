"""A table's rows: the cells of a sweep that differ only in their seed and held-out split."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from dashboards.analysis.health import KINDS, Flaw
from search_spaces.plan.labels import SELF_EXPLAINING
from search_spaces.plan.trials import Plan, Trial
from trainable.settings.definitions import DEFINITIONS, REPLICATE_AXES
from trainable.workspace.records import Record

Replicate = tuple[str | None, int]  # held-out split, seed


@dataclass(frozen=True)
class Summary:
    mean: float
    deviation: float | None  # between seeds, each averaged over the splits
    n: int  # trials
    seeds: int  # the fewest that any split has
    is_flattered: bool  # it rests on a tuning seed, and stands beside arms that were not tuned alike


@dataclass(eq=False)
class Arm:
    values: dict[str, Any]  # of the varying axes that it uses
    trials: dict[Replicate, Trial] = field(default_factory=dict)
    scores: dict[str, dict[Replicate, float]] = field(default_factory=dict)  # by score key
    missing: dict[str, str] = field(default_factory=dict)  # metric -> why a finished trial lacks it
    flaws: list[Flaw] = field(default_factory=list)  # of any of its trials; then nothing is claimed from it
    # The settings that a search chose by this very replicate's score on the table's split.
    tuned: dict[Replicate, frozenset[str]] = field(default_factory=dict)
    flattered: set[Replicate] = field(default_factory=set)  # the tuned ones, unless all arms are tuned alike
    scored_on: str | None = (
        None  # a letter for its images and references, where the table's arms differ in them
    )

    def is_comparable(self, other: "Arm") -> bool:
        return self.scored_on == other.scored_on or None in (self.scored_on, other.scored_on)

    @property
    def label(self) -> str:
        return label_of(self.values)

    @property
    def settings(self) -> dict[str, Any]:
        return next(iter(self.trials.values())).settings

    @property
    def records(self) -> list[Record]:
        return [trial.record for trial in self.trials.values() if trial.record]

    @property
    def finished(self) -> int:
        return sum(trial.state == "finished" for trial in self.trials.values())

    @property
    def state(self) -> str:
        """`finished`, or what the unfinished trials are: `failed`, or `1 failed, 2 pending`."""
        states = Counter(trial.state for trial in self.trials.values())
        if len(states) == 1:
            return next(iter(states))
        return ", ".join(f"{states[state]} {state}" for state in sorted(states) if state != "finished")

    @property
    def health(self) -> str | None:
        """The gravest kind among its flaws."""
        return min((flaw.kind for flaw in self.flaws), key=KINDS.index, default=None)

    def summary(self, key: str) -> Summary | None:
        """Without the flattered seed, if every split has another."""
        scores = self.scores.get(key)
        if not scores:
            return None
        fair = {each: score for each, score in scores.items() if each not in self.flattered}
        is_flattered = {heldout for heldout, _ in fair} != {heldout for heldout, _ in scores}
        scores = scores if is_flattered else fair
        by_split: dict[str | None, list[float]] = defaultdict(list)
        by_seed: dict[int, list[float]] = defaultdict(list)
        for (heldout, seed), score in scores.items():
            by_split[heldout].append(score)
            by_seed[seed].append(score)
        whole = [statistics.fmean(each) for each in by_seed.values() if len(each) == len(by_split)]
        mean = statistics.fmean(map(statistics.fmean, by_split.values()))
        deviation = statistics.stdev(whole) if len(whole) > 1 else None
        return Summary(mean, deviation, len(scores), min(map(len, by_split.values())), is_flattered)

    def is_whole(self, key: str) -> bool:
        return len(self.scores.get(key, ())) == len(self.trials)

    def cost(self, name: str) -> float | None:
        """The mean of one of COSTS over finished trials."""
        measured = (COSTS[name](record) for record in self.records if record.state == "finished")
        found = [value for value in measured if value is not None]
        return statistics.fmean(found) if found else None


COSTS: dict[str, Callable[[Record], float | None]] = {
    "parameters": lambda record: record.parameters,
    "vocabulary_size": lambda record: record.vocabulary_size,
    "epochs": lambda record: sum(stage[-1]["epoch"] for stage in record.history.values() if stage),
    "device_hours": lambda record: record.device_seconds / 3600,
}


def group_arms(plan: Plan) -> tuple[list[str], list[Arm]]:
    """The axes that vary, and the arms in the sweep's order. They have no scores yet."""
    named = [name for name in plan.axes if name not in REPLICATE_AXES]
    named.sort(key=lambda name: name != "model")
    axes = [name for name in named if len(levels((row.settings for row in plan.rows), name)) > 1] or ["model"]
    arms: dict[tuple[Any, ...], Arm] = {}
    for row in plan.rows:
        values = values_of(row.settings, axes)
        arm = arms.setdefault(tuple(values.items()), Arm(values))
        arm.trials[row.settings.get("heldout"), row.settings["seed"]] = row
    return axes, list(arms.values())


def values_of(settings: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """Those of `names` that a cell uses. Stored settings leave out "off", which is a value all the same."""
    found = {}
    for name in names:
        if name in settings:
            found[name] = settings[name]
        elif name == "self_critical":
            found[name] = "none"
        elif name == "self_critical.reward" and settings.get("self_critical", "none") != "none":
            found[name] = "cider"
        elif (
            DEFINITIONS[name][1] is None
            if name in DEFINITIONS
            else name.startswith(f"{settings.get('model')}.")
        ):
            found[name] = None
    return found


def levels(cells: Iterable[Mapping[str, Any]], name: str) -> list[Any]:
    return list(dict.fromkeys(value for cell in cells for value in values_of(cell, [name]).values()))


def has_values(arm: Arm, wanted: Mapping[str, Any]) -> bool:
    """Whether the arm uses some of these settings, and has these values for all that it uses."""
    own = values_of(arm.settings, wanted)
    return bool(own) and all(wanted[name] == value for name, value in own.items())


def mismatches(first: Arm, second: Arm, ignored: Iterable[str]) -> list[str]:
    """The axes that both use, and in which they differ."""
    differing = (name for name, value in first.values.items() if second.values.get(name, value) != value)
    return [name for name in differing if name not in ignored]


def partner(arm: Arm, candidates: Sequence[Arm], ignored: Iterable[str]) -> Arm | None:
    """The first candidate that is like `arm` in all but the `ignored` axes, and was scored as it was."""
    alike = (other for other in candidates if not mismatches(arm, other, ignored))
    return next(filter(arm.is_comparable, alike), None)


def text_of(value: Any) -> str:
    if value is None or isinstance(value, bool):
        return str(value).lower()
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def label_of(values: Mapping[str, Any]) -> str:
    """`butd interleave pos vocab=1000`"""
    return " ".join(
        text_of(value) if name in SELF_EXPLAINING else f"{name}={text_of(value)}"
        for name, value in values.items()
        if (name, value) != ("self_critical", "none") or len(values) == 1
    )
