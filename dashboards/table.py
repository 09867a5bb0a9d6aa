"""A sweep's results: the one object that every view is drawn from."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from dashboards.analysis.arms import COSTS, Arm, Summary, group_arms, has_values, label_of
from dashboards.analysis.bootstrap import Bootstrap
from dashboards.analysis.contrasts import Contrast, interactions, main_effects, match_baselines
from dashboards.analysis.fairness import add_scores, confounds, mark_tuned
from dashboards.analysis.health import flaws_of
from dashboards.analysis.published import published_scores
from dashboards.analysis.same_images import group_by_images, group_name
from dashboards.analysis.uncertainty import Estimate
from search_spaces.file.data_axes import is_data
from search_spaces.plan.trials import Plan, Trial
from trainable.corpus.image_ids import some_of
from trainable.metrics.metric import Metric
from trainable.metrics.registry import HEADLINES, headline_of
from trainable.settings.definitions import REPLICATE_AXES
from trainable.store import Store
from trainable.workspace.cache import cached_method

if TYPE_CHECKING:
    from pandas import DataFrame

# The scores that are compared. A finding speaks of the first that the sweep has.
MAIN_KEYS = ("Recall@5", "CIDEr", "Bleu_4", "METEOR", "ROUGE_L", "SPICE", "BERTScore")


@dataclass
class Table:
    """Scores are on pycocoevalcap's scale; `frame` and the views put them in the papers' units."""

    plan: Plan
    store: Store
    split: str  # or the name of a further evaluation set
    axes: list[str]  # those that vary
    arms: list[Arm]
    baseline: dict[str, Any]  # the declared one, or else the first arm
    whole: "Table | None" = None  # of which this is one of the `parts`

    @classmethod
    def of(cls, plan: Plan, store: Store, split: str = "val") -> "Table":
        """Checks the captions, but reads no statistics: a column is bootstrapped when first asked for."""
        axes, arms = group_arms(plan)
        groups = group_by_images(arms, split)
        for number, group in enumerate(groups if len(groups) > 1 else ()):
            for arm in group:
                arm.scored_on = group_name(number)
        add_scores(arms, split)
        if split == "val":  # no search sees the test split
            mark_tuned(arms, plan)
        for arm in arms:
            found = (flaw for trial in arm.trials.values() for flaw in flaws_of(trial, store, split))
            arm.flaws = list(dict.fromkeys(found))
        declared = {name: value for name, value in plan.baseline.items() if name not in REPLICATE_AXES}
        first = dict.fromkeys(axes) | arms[0].values
        # Each group gets a baseline of its own, unless the axes that set the groups apart are the only ones.
        within = {
            axis: value
            for axis, value in first.items()
            if len(groups) < 2
            or not is_data(axis)
            or any(len({arm.values.get(axis) for arm in group}) > 1 for group in groups)
        }
        return cls(plan, store, split, axes, arms, declared or within or first)

    @cached_property
    def further(self) -> list["Table"]:
        """One for each further evaluation set that has references."""
        scored = [name for name, is_scored in self.plan.sets(self.split).items() if is_scored]
        return [Table.of(self.plan, self.store, name) for name in scored]

    @property
    def is_divided(self) -> bool:
        """Whether the arms were scored on different images or references."""
        return any(arm.scored_on for arm in self.arms)

    def parts(self, split: str) -> list["Table"]:
        """The table once for each group of arms that share that split's images and references."""
        groups = group_by_images(self.arms, split)
        if len(groups) < 2:
            return [self]
        parts = []
        for arms in groups:
            variants = {trial.variant for arm in arms for trial in arm.trials.values()}
            studies = tuple(study for study in self.plan.studies if study.variant in variants)
            parts.append(replace(self, plan=replace(self.plan, studies=studies), arms=arms, whole=self))
        return parts

    @cached_property
    def keys(self) -> list[str]:
        """Every score that some arm has: the sweep's metrics in order, each one's headlines first."""
        found = dict.fromkeys(key for arm in self.arms for key in arm.scores)
        headlines = {key: None for key in HEADLINES if key in found}
        return sorted(headlines | found, key=lambda key: self.plan.metrics.index(headline_of(key).metric))

    @cached_property
    def columns(self) -> list[str]:
        """The main scores, with those that are asked for and missing; or else all the headlines."""
        asked = {
            metric
            for row in self.plan.rows
            for metric in (*row.signatures_on(self.split), *row.unavailable_on(self.split))
        }
        main = [
            key for key in (*MAIN_KEYS, *self._own) if headline_of(key).metric in (asked or self.plan.metrics)
        ]
        main.sort(key=lambda key: self.plan.metrics.index(headline_of(key).metric))
        return main or [key for key in self.keys if key in HEADLINES]

    @cached_property
    def compared(self) -> list[str]:
        return [key for key in self.columns if key in self.keys]

    @property
    def primary(self) -> str | None:
        """A user's own score leads if the sweep lists it first."""
        first = [name for name in self.plan.metrics[:1] if name in self._own]
        return next((key for key in (*first, *MAIN_KEYS, *self.compared) if key in self.compared), None)

    def sign(self, key: str) -> int:
        """1 where a higher score is better, -1 where a lower one is, and 0 where neither is."""
        if key in self._own:
            return self._own[key].sign
        return {True: 1, False: -1, None: 0}[headline_of(key).higher_is_better]

    @cached_property
    def _own(self) -> dict[str, Metric]:
        return self.plan.registry.own_metrics

    @property
    def baseline_label(self) -> str:
        first = (self.whole or self).arms[0].values
        first = {axis: value for axis, value in first.items() if axis in self.baseline}
        return label_of(self.baseline if self._is_declared else first)

    @cached_property
    def baselines(self) -> dict[Arm, Arm]:
        return match_baselines(self.arms, self.baseline)

    @cached_property
    def apart(self) -> list[Arm]:
        """The arms whose baseline was scored on other images or references."""
        matched = match_baselines(self.arms, self.baseline, on_any_images=True) if self.is_divided else {}
        return [arm for arm in matched if arm not in self.baselines]

    @cached_property
    def against_baselines(self) -> dict[Arm, Contrast]:
        return {arm: Contrast((), (((arm, 1), (base, -1)),)) for arm, base in self.baselines.items()}

    def is_baseline(self, arm: Arm) -> bool:
        return has_values(arm, self.baseline)

    @cached_method
    def differences(self, key: str) -> dict[Arm, Estimate]:
        """Each arm minus its baseline."""
        if self.whole:  # whose correction counts every comparison
            return {arm: found for arm, found in self.whole.differences(key).items() if arm in self.arms}
        return self._bootstrap.family(self.against_baselines, key)

    @cached_property
    def effects(self) -> dict[str, list[Contrast]]:
        arguments = self.arms, self.axes, self.baseline
        return {"main": main_effects(*arguments), "interaction": interactions(*arguments)}

    @cached_method
    def effect_sizes(self, kind: str, key: str) -> dict[Contrast, Estimate]:
        return self._bootstrap.family({each: each.without_flawed_arms() for each in self.effects[kind]}, key)

    def sound_arms(self, key: str) -> list[Arm]:
        """Those that have this score and no flaw."""
        return [arm for arm in self.arms if key in arm.scores and not arm.flaws]

    def contenders(self, key: str) -> list[dict[Arm, Summary]]:
        """Groups of arms whose means can be ranked against each other."""
        groups: dict[str | None, dict[Arm, Summary]] = {}
        for arm in self.sound_arms(key):
            if (summary := arm.summary(key)) and not summary.is_flattered:
                groups.setdefault(arm.scored_on, {})[arm] = summary
        return list(groups.values())

    @cached_property
    def published(self) -> dict[Arm, dict[str, float]]:
        """In the papers' units. Empty unless the sweep is a preset, run on its paper's data."""
        return published_scores(self.plan, self.arms, self.store, self.split)

    @cached_property
    def warnings(self) -> list[str]:
        found = [*self.plan.warnings, *confounds(self.baselines, self.baseline, self.plan)]
        if len(self.arms) > 1 and not self._is_declared:
            found.append(f"The sweep declares no baseline, so its first arm serves: {self.baseline_label}.")
        unmatched = [
            arm.label
            for arm in self.arms
            if arm not in self.baselines and arm not in self.apart and not self.is_baseline(arm)
        ]
        if unmatched:
            found.append(f"No baseline ({self.baseline_label}) matches these arms: {some_of(unmatched)}.")
        if self.apart:
            found.append(
                "These arms have no difference from the baseline, because it was scored on other images or "
                f"references: {some_of([arm.label for arm in self.apart])}. To compare them, give all arms "
                "one set under data.evaluations."
            )
        on_sets = [(each.split, text) for each in self.further for text in each.warnings if text not in found]
        return found + [f"On {name}: {text}" for name, text in on_sets]

    def rows(self) -> list[dict[str, Any]]:
        """One for each arm, all with the same fields, in the papers' units. None where there is no value."""
        rows = []
        for place, arm in enumerate(self.arms):
            row = {axis: arm.values.get(axis) for axis in self.axes}
            row |= {"state": arm.state, "n": arm.finished, "planned": len(arm.trials)}
            row["baseline"] = self._against(arm)
            row |= self._scores(arm)
            for table in self.further:
                own = table.arms[place]
                fields = {"baseline": table._against(own), **table._scores(own), **_remarks(own)}
                row |= {f"{table.split}/{name}": value for name, value in fields.items()}
            row |= {name: arm.cost(name) for name in COSTS}
            row |= _remarks(arm)
            row["tuning_seed"] = min((seed for _, seed in arm.tuned), default=None)
            rows.append(row)
        return rows

    def frame(self) -> "DataFrame":
        import pandas

        return pandas.DataFrame(self.rows())

    @property
    def _is_declared(self) -> bool:
        return any(name not in REPLICATE_AXES for name in self.plan.baseline)

    @cached_property
    def _bootstrap(self) -> Bootstrap:
        return Bootstrap(self.arms, self.store, self.split)

    def _against(self, arm: Arm) -> str | None:
        return self.baselines[arm].label if arm in self.baselines else None

    def _scores(self, arm: Arm) -> dict[str, Any]:
        found: dict[str, Any] = {"scored_on": arm.scored_on} if self.is_divided else {}
        for key in dict.fromkeys([*self.columns, *self.keys]):
            found |= self._fields(arm, key)
        return found

    def _fields(self, arm: Arm, key: str) -> dict[str, Any]:
        def scaled(source: object, name: str) -> float | None:
            value = getattr(source, name, None)
            return None if value is None else value * headline_of(key).factor

        summary = arm.summary(key)
        fields = {key: scaled(summary, "mean"), f"{key}_sd": scaled(summary, "deviation")}
        if key in self.compared:
            estimate = self.differences(key).get(arm)
            fields[f"{key}_n"] = summary.n if summary else 0
            fields |= {f"{key}_{name}": scaled(estimate, name) for name in ("difference", "low", "high")}
            fields |= {f"{key}_{name}": getattr(estimate, name, None) for name in ("p", "p_holm", "seeds")}
        if any(key in scores for scores in self.published.values()):
            fields[f"{key}_published"] = self.published.get(arm, {}).get(key)
        return fields


def _remarks(arm: Arm) -> dict[str, str | None]:
    return {
        "missing": "; ".join(f"{metric}: {why}" for metric, why in arm.missing.items()) or None,
        "flaws": "; ".join(f"{flaw.kind}: {flaw.cause}" for flaw in arm.flaws) or None,
    }


def trials_frame(plan: Plan, split: str = "val") -> "DataFrame":
    """One row a trial, studies' attempts included. Scores are on pycocoevalcap's scale."""
    import pandas

    sets = plan.sets(split)

    def scores_of(trial: Trial) -> dict[str, float]:
        further = {f"{name}/{key}": score for name in sets for key, score in trial.scores(name).items()}
        return trial.scores(split) | further

    settings = dict.fromkeys(name for trial in plan.trials for name in trial.settings)
    scores = dict.fromkeys(key for trial in plan.trials for key in scores_of(trial))
    rows = []
    for trial in plan.trials:
        record = trial.record
        row = {"key": trial.key, "state": trial.state, **settings, **trial.settings}
        row |= scores | scores_of(trial)
        row |= {f"{name}/captions": trial.results_file(name) for name in sets}
        row |= {name: measure(record) if record else None for name, measure in COSTS.items()}
        row["best_epoch"] = record.best["epoch"] if record and record.best else None
        row |= {"is_row": trial.is_row, "study": trial.study, "failure": record.failure if record else None}
        rows.append(row)
    return pandas.DataFrame(rows)
