"""What would make a comparison unfair: scores of different signatures, tuning, and unmeant differences."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from dashboards.analysis.arms import Arm, text_of, values_of
from search_spaces.plan.trials import Plan, Trial
from trainable.corpus.image_ids import some_of
from trainable.registry.cells import resolve
from trainable.registry.registry import Registry
from trainable.settings.definitions import REPLICATE_AXES, stage_of

_CHOOSE_DEFAULTS = ("model", "size")


def add_scores(arms: Sequence[Arm], split: str) -> None:
    """Give each arm its trials' scores, without those whose signature is not their column's."""
    trials = [(arm, replicate, trial) for arm in arms for replicate, trial in arm.trials.items()]
    votes: dict[tuple[Any, ...], Counter[str]] = defaultdict(Counter)
    for arm, _, trial in trials:
        for metric, signature in trial.stored_signatures(split).items():
            # What would be computed today outvotes what an earlier setup left.
            weight = len(trials) if metric in trial.signatures_on(split) else 1
            votes[_column(metric, trial, arm)][_without_pairs(signature)] += weight
    for arm, replicate, trial in trials:
        if trial.state == "finished":
            arm.missing |= trial.missing(split)
        for metric, signature in trial.stored_signatures(split).items():
            assert trial.record
            usual = votes[_column(metric, trial, arm)].most_common(1)[0][0]
            if _without_pairs(signature) != usual:
                arm.missing[metric] = f"scored as {_without_pairs(signature)}, but the column is {usual}"
                continue
            for key, score in trial.record.scores[trial.evaluations[split]][signature].items():
                arm.scores.setdefault(key, {})[replicate] = score


def mark_tuned(arms: Sequence[Arm], plan: Plan) -> None:
    """Mark the replicates on which studies chose: each is the best of several attempts on validation."""
    studies = {study.key: study for study in plan.studies}
    chosen = {name for study in plan.studies if study.budget > 1 for name in study.space}
    for arm in arms:
        for replicate, trial in arm.trials.items():
            # A row names only its first study, which a self-critical row shares with its parent.
            first = studies.get(trial.search or "")
            if first and first.settings["seed"] == trial.settings["seed"]:
                later = (name for name in trial.settings if stage_of(name) != first.stage)
                if names := chosen & {*first.space, *later}:
                    arm.tuned[replicate] = frozenset(names)
    # An arm that has no score yet counts too, or a mean would change as other arms finish.
    if len({frozenset(arm.tuned.values()) for arm in arms}) > 1:
        for arm in arms:
            arm.flattered = set(arm.tuned)


def confounds(baselines: Mapping[Arm, Arm], baseline: Mapping[str, Any], plan: Plan) -> list[str]:
    """A warning for each way in which arms differ from their baselines, beyond the axes under study."""
    affected: dict[str, list[str]] = defaultdict(list)
    searched, registry = plan.searched, plan.registry
    for arm, other in baselines.items():
        names = [name for name in arm.settings | other.settings if name not in (*REPLICATE_AXES, *searched)]
        own, theirs = values_of(arm.settings, names), values_of(other.settings, names)
        differing = [name for name in own if own[name] != theirs.get(name, own[name])]
        for name in differing:
            if name not in baseline and not _follows_from_model(name, own, theirs, registry):
                affected[f"{name} ({text_of(own[name])} against {text_of(theirs[name])})"].append(arm.label)
        precisions = [
            "/".join(sorted({record.environment.get("precision", "") for record in each.records} - {""}))
            for each in (arm, other)
        ]
        if all(precisions) and precisions[0] != precisions[1] and "train.precision" not in arm.values:
            affected[f"precision ({' against '.join(precisions)})"].append(arm.label)
    return [
        f"Compared with the baseline, these arms also differ in {what}: {some_of(labels)}."
        for what, labels in affected.items()
    ]


def _follows_from_model(
    name: str, own: Mapping[str, Any], theirs: Mapping[str, Any], registry: Registry
) -> bool:
    if name in _CHOOSE_DEFAULTS or all(own[choice] == theirs[choice] for choice in _CHOOSE_DEFAULTS):
        return False
    for values in (own, theirs):
        choices = values_of(values, (*_CHOOSE_DEFAULTS, "self_critical"))
        if resolve(choices, registry).model_dump(by_alias=True).get(name) != values[name]:
            return False
    return True


def _column(metric: str, trial: Trial, arm: Arm) -> tuple[Any, ...]:
    """Each tag set has its own tagger, and other references may be in another language."""
    return metric, trial.settings.get("tags") if metric == "tag_accuracy" else None, arm.scored_on


def _without_pairs(signature: str) -> str:
    """Each held-out split has its own pairs and images."""
    return "|".join(part for part in signature.split("|") if not part.startswith(("pairs:", "photographs:")))
