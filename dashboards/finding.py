"""What a sweep found, in a few sentences that claim no more than its statistics do."""

from collections import Counter

from dashboards.arms import Arm
from dashboards.cells import interval_text, name_of, number, p_text
from dashboards.table import Table
from dashboards.uncertainty import LEVEL, Estimate


def finding(table: Table) -> list[str]:
    """The first sentence is the headline."""
    key = table.primary
    if key is None:
        return [f"No {'test ' * (table.split == 'test')}scores yet.", *_progress(table)]
    estimates = {arm: evidence.estimate for arm, evidence in table.differences(key).items()}
    tested = {arm: estimate for arm, estimate in estimates.items() if estimate.p is not None}
    sentences = _verdict(table, key, tested) if tested else []
    doubtful = [each for each in tested.values() if (each.p or 0) < LEVEL and not each.is_significant]
    if doubtful:
        sentences.append(
            f"For {len(doubtful)} arm{'s' * (len(doubtful) > 1)} the interval excludes zero, but the "
            f"difference does not survive the correction for {len(tested)} comparisons."
        )
    others = {
        name_of(other): sum(
            evidence.estimate.is_significant for evidence in table.differences(other).values()
        )
        for other in table.compared
        if other != key
    }
    if listed := ", ".join(f"{count} in {name}" for name, count in others.items() if count):
        sentences.append(f"Arms that differ significantly in other scores: {listed}.")
    sentences += _main_effects(table, key)
    means = {arm: summary.mean for arm in table.arms if (summary := arm.summary(key))}
    whole = [arm for arm in means if len(arm.scores[key]) == len(arm.trials)]
    best = max(whole or means, key=means.__getitem__)
    if len(means) > 1:
        sentences.append(f"The highest {name_of(key)} is {number(key, means[best])}, of {best.label}.")
    else:
        sentences.append(f"{name_of(key)} is {number(key, means[best])} for {best.label}.")
    if single := sum(estimate.seeds == 1 for estimate in tested.values()):
        which = "Each comparison has" if single == len(tested) else f"{single} of the comparisons have"
        sentences.append(f"{which} one seed, so training again could change the result. Use three or more.")
    return sentences + _progress(table)


def _verdict(table: Table, key: str, tested: dict[Arm, Estimate]) -> list[str]:
    def described(what: str, arm: Arm) -> str:
        estimate = tested[arm]
        p = p_text(estimate.p_holm or 0.0).replace("<", "< ")
        return (
            f"{what}: {arm.label} against {table.baselines[arm].label}, {interval_text(key, estimate)}, "
            f"corrected p {p if p.startswith('<') else f'= {p}'}."
        )

    ranked = sorted(tested, key=lambda arm: tested[arm].difference)
    above = [arm for arm in ranked if tested[arm].is_significant and tested[arm].difference > 0]
    below = [arm for arm in ranked if tested[arm].is_significant and tested[arm].difference < 0]
    scope = " on these trained models" * all(estimate.seeds == 1 for estimate in tested.values())
    if not above and not below:
        largest = max(tested, key=lambda arm: abs(tested[arm].difference))
        return [
            f"No arm differs significantly from its baseline in {name_of(key)} ({len(tested)} compared).",
            described("Largest difference", largest),
        ]
    counts = [f"{len(arms)} {side}" for arms, side in ((above, "higher"), (below, "lower")) if arms]
    total = len(above) + len(below)
    sentences = [
        f"{total} of {len(tested)} arm{'s' * (len(tested) > 1)} differ{'s' * (total == 1)} significantly "
        f"from the baseline in {name_of(key)}{scope}: {' and '.join(counts)}."
    ]
    sentences += [described("Largest rise", arm) for arm in above[-1:]]
    return sentences + [described("Largest fall", arm) for arm in below[:1]]


def _main_effects(table: Table, key: str) -> list[str]:
    """The largest significant ones, of those that say more than a single comparison does."""
    found = table.effect_sizes("main", key).items()
    clear = {
        contrast: own.estimate for contrast, own in found if own.terms > 1 and own.estimate.is_significant
    }
    largest = sorted(clear, key=lambda contrast: -abs(clear[contrast].difference))[:3]
    parts = ["{} {} against {}, ".format(*each.names) + interval_text(key, clear[each]) for each in largest]
    return [f"Significant on average over the other axes: {'; '.join(parts)}."] if parts else []


def _progress(table: Table) -> list[str]:
    states = Counter(row.state for row in table.plan.rows)
    finished = states.pop("finished", 0)
    others = ", ".join(f"{count} {state}" for state, count in sorted(states.items()))
    return [f"{finished} of {len(table.plan.rows)} cells have finished ({others})."] if states else []
