"""What is compared with what: each arm and its baseline, main effects, and planning × vocabulary."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dashboards.analysis.arms import Arm, Replicate, has_values, levels, mismatches, partner, text_of

Term = tuple[tuple[Arm, int], ...]  # arms, each with its sign


@dataclass(frozen=True, eq=False)
class Contrast:
    """The mean of its terms."""

    names: tuple[str, ...]  # what a table calls it
    terms: tuple[Term, ...]

    @property
    def is_sound(self) -> bool:
        return all(map(_is_sound, self.terms))

    def without_flawed_arms(self) -> "Contrast":
        return Contrast(self.names, tuple(filter(_is_sound, self.terms)))


def finished_replicates(term: Term, key: str) -> frozenset[Replicate]:
    """Those that every arm has a score for, so that the term stays paired."""
    return frozenset.intersection(*(frozenset(arm.scores.get(key, ())) for arm, _ in term))


def fair_replicates(term: Term, key: str) -> frozenset[Replicate]:
    """The finished ones in which no search favours a side. Like searches on both sides cancel."""

    def is_fair(replicate: Replicate) -> bool:
        balance = Counter[frozenset[str] | None]()
        for arm, sign in term:
            balance[arm.tuned.get(replicate)] += sign
        return not any(balance.values())

    return frozenset(filter(is_fair, finished_replicates(term, key)))


def lost_to_tuning(contrasts: Iterable[Contrast], key: str) -> list[str]:
    """The labels of the arms whose tuning seed is left out of some of `contrasts`."""
    labels = {
        arm.label: None
        for contrast in contrasts
        for term in contrast.terms
        for replicate in sorted(finished_replicates(term, key) - fair_replicates(term, key), key=str)
        for arm, _ in term
        if replicate in arm.tuned
    }
    return list(labels)


def match_baselines(
    arms: Sequence[Arm], baseline: Mapping[str, Any], on_any_images: bool = False
) -> dict[Arm, Arm]:
    """Each arm's baseline, if it has one: the baseline arm that agrees with it on the other axes.

    Failing that, one that differs only in how it was trained or decoded, which `fairness` warns of.
    """
    candidates = [arm for arm in arms if has_values(arm, baseline)]
    matched = {}
    for arm in arms:
        if arm in candidates:
            continue
        lenient = [*baseline, *(name for name in arm.values if "." in name or name == "self_critical")]
        near = [other for other in candidates if not mismatches(arm, other, lenient)]
        if near := [other for other in near if on_any_images or arm.is_comparable(other)]:
            matched[arm] = min(near, key=lambda other: len(mismatches(arm, other, baseline)))
    return matched


def main_effects(arms: Sequence[Arm], axes: Sequence[str], baseline: Mapping[str, Any]) -> list[Contrast]:
    """Each level against its axis's reference, over all pairs of arms that differ in nothing else."""
    contrasts = []
    for axis in axes:
        reference, others = _levels(arms, axis, baseline)
        partners = _partners(arms, axis, reference)
        for level in others:
            pairs = [(arm, other) for arm, other in partners.items() if arm.values[axis] == level]
            if pairs:
                terms = tuple(((arm, 1), (other, -1)) for arm, other in pairs)
                contrasts.append(Contrast((axis, text_of(level), text_of(reference)), terms))
    return contrasts


def interactions(arms: Sequence[Arm], axes: Sequence[str], baseline: Mapping[str, Any]) -> list[Contrast]:
    """How much more a planning approach gains with a vocabulary than it does with the reference one."""
    if "planning" not in axes or "vocab" not in axes:
        return []
    unplanned, whole = (_levels(arms, axis, baseline)[0] for axis in ("planning", "vocab"))
    by_planning, by_vocab = _partners(arms, "planning", unplanned), _partners(arms, "vocab", whole)
    terms: dict[tuple[str, str], list[Term]] = {}
    for arm, plain in by_planning.items():
        if arm in by_vocab and plain in by_vocab:
            planning, vocab = arm.values["planning"], arm.values["vocab"]
            term = ((arm, 1), (plain, -1), (by_vocab[arm], -1), (by_vocab[plain], 1))
            terms.setdefault((f"{planning} - {unplanned}", f"{vocab} - {whole}"), []).append(term)
    return [Contrast(names, tuple(found)) for names, found in terms.items()]


def _is_sound(term: Term) -> bool:
    return not any(arm.flaws for arm, _ in term)


def _levels(arms: Sequence[Arm], axis: str, baseline: Mapping[str, Any]) -> tuple[Any, list[Any]]:
    """The reference level, and the others."""
    found = levels((arm.values for arm in arms), axis)
    preferred = [*([baseline[axis]] if axis in baseline else []), "standard", "word", "none", *found]
    reference = next(level for level in preferred if level in found)
    return reference, [level for level in found if level != reference]


def _partners(arms: Sequence[Arm], axis: str, reference: Any) -> dict[Arm, Arm]:
    users = [arm for arm in arms if axis in arm.values]
    candidates = [arm for arm in users if arm.values[axis] == reference]
    pairs = ((arm, partner(arm, candidates, [axis])) for arm in users if arm.values[axis] != reference)
    return {arm: other for arm, other in pairs if other}
