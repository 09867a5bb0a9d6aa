"""What a sweep found, in a few sentences that claim no more than its statistics do."""

from collections import Counter, defaultdict

from dashboards.analysis.arms import Arm, Summary
from dashboards.analysis.contrasts import lost_to_tuning
from dashboards.analysis.health import COLLAPSED, CUT_OFF, KINDS, UNCHECKED, Flaw
from dashboards.analysis.uncertainty import LEVEL, Estimate
from dashboards.report.sheet import interval_text, name_of, number, p_text
from dashboards.table import Table
from trainable.corpus.image_ids import some_of

_HAPPENED = {COLLAPSED: "collapsed", CUT_OFF: "stopped while still improving", UNCHECKED: "cannot be checked"}


def finding(table: Table) -> list[str]:
    """The first sentence is the headline."""
    key = table.primary
    if key is None:
        return [*_flaws(table), f"No {'test ' * (table.split == 'test')}scores yet.", *_progress(table)]
    tested = {arm: estimate for arm, estimate in table.differences(key).items() if estimate.p is not None}
    sentences = _flaws(table) + (_verdict(table, key, tested) if tested else []) + _untested(table, key)
    doubtful = [each for each in tested.values() if (each.p or 0) < LEVEL and not each.is_significant]
    if doubtful:
        sentences.append(
            f"For {len(doubtful)} arm{'s' * (len(doubtful) > 1)} the interval excludes zero, but the "
            f"difference does not survive the correction for {len(tested)} comparisons."
        )
    others = {
        name_of(other): sum(each.is_significant for each in table.differences(other).values())
        for other in table.compared
        if other != key
    }
    if listed := ", ".join(f"{count} in {name}" for name, count in others.items() if count):
        sentences.append(f"Arms that differ significantly in other scores: {listed}.")
    sentences += _main_effects(table, key) + _ranking(table, key)
    return sentences + [text for each in table.further for text in _on_set(each)] + _progress(table)


def _on_set(table: Table) -> list[str]:
    """A further evaluation set gets its verdict and its ranking alone."""
    if (key := table.primary) is None:
        return []
    tested = {arm: estimate for arm, estimate in table.differences(key).items() if estimate.p is not None}
    sentences = (_verdict(table, key, tested) if tested else []) + _ranking(table, key)
    return [f"On {table.split}: {' '.join(sentences)}"]


def _flaws(table: Table) -> list[str]:
    """How many arms have each kind of flaw; then each cause, with its arms and its remedy."""
    counts = Counter(arm.health for arm in table.arms if arm.health)
    if not counts:
        return []
    affected: dict[Flaw, list[str]] = defaultdict(list)
    for arm in table.arms:
        # One collapse shows in several ways, and one remedy is enough for them all.
        for flaw in {each.remedy: each for each in reversed(arm.flaws) if each.kind == arm.health}.values():
            affected[flaw].append(arm.label)
    happened = " and ".join(f"{counts[kind]} {_HAPPENED[kind]}" for kind in KINDS if kind in counts)
    total, them = len(table.arms), "it" if counts.total() == 1 else "them"
    return [
        f"Of {total} arm{'s' * (total > 1)}, {happened}, so nothing is claimed from {them}.",
        *(
            f"{flaw.kind.capitalize()}: {some_of(affected[flaw])}; {flaw.cause}. {flaw.remedy}"
            for flaw in sorted(affected, key=lambda flaw: KINDS.index(flaw.kind))
        ),
    ]


def _untested(table: Table, key: str) -> list[str]:
    """Why comparisons have no test, or fewer seeds than were trained."""
    found, sentences = table.differences(key), []
    if single := [arm for arm, each in found.items() if each.seeds == 1]:
        which = "Each comparison has"
        if len(single) < len(found):
            which = f"{len(single)} of {len(found)} comparisons {'has' if len(single) == 1 else 'have'}"
        remedy = "give the grid three or more seeds, as with --set seed=0,1,2"
        if all(_awaits_seeds(arm) or _awaits_seeds(table.baselines[arm]) for arm in single):
            remedy = "let the other seeds finish"
        sentences.append(
            f"{which} one seed, which cannot tell a method from the luck of training. "
            f"To test the differences, {remedy}."
        )
    if orphans := [arm.label for arm in found if not arm.flaws and table.baselines[arm].flaws]:
        sentences.append(f"These arms are not tested, because their baseline has a flaw: {some_of(orphans)}.")
    if labels := lost_to_tuning(table.against_baselines.values(), key):
        sentences.append(
            f"The seed on which a search chose is left out of comparisons with {some_of(labels)}, because "
            "the choice flatters it. Add a seed in its place, or compare on the test split with --test."
        )
    return sentences


def _awaits_seeds(arm: Arm) -> bool:
    return arm.state != "finished" and len({seed for _, seed in arm.trials}) > 1


def _ranking(table: Table, key: str) -> list[str]:
    sentences = [_best(table, key, group) for group in table.contenders(key)] or ["No arm can be ranked."]
    apart = "Arms that were scored on different images or references are not compared."
    return [apart] * table.is_divided + sentences


def _best(table: Table, key: str, summaries: dict[Arm, Summary]) -> str:
    sign = table.sign(key) or 1
    best = max(
        [arm for arm in summaries if arm.is_whole(key)] or summaries,
        key=lambda arm: sign * summaries[arm].mean,
    )
    score, name = number(key, summaries[best].mean), name_of(key)
    if len(summaries) == 1:
        return f"{name} is {score} for {best.label}."
    is_partial = any(
        key in arm.scores and arm not in summaries for arm in filter(best.is_comparable, table.arms)
    )
    among = f" among the {len(summaries)} arms that can be ranked" * is_partial
    among = f" on the images {best.scored_on}" * table.is_divided + among
    caveat = ", on one seed" * (summaries[best].seeds == 1)
    return f"The {'highest' if sign > 0 else 'lowest'} {name}{among} is {score}, of {best.label}{caveat}."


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
    which = "tested arm" if len(tested) < len(table.baselines) else "arm"
    if not above and not below:
        largest = max(tested, key=lambda arm: abs(tested[arm].difference))
        return [
            f"No {which} differs significantly from its baseline in {name_of(key)} ({len(tested)} compared).",
            described("Largest difference", largest),
        ]
    counts = [f"{len(arms)} {side}" for arms, side in ((above, "higher"), (below, "lower")) if arms]
    total = len(above) + len(below)
    sentences = [
        f"{total} of {len(tested)} {which}{'s' * (len(tested) > 1)} differ{'s' * (total == 1)} significantly "
        f"from the baseline in {name_of(key)}: {' and '.join(counts)}."
        + " Lower is better."
        * (table.sign(key) < 0)
    ]
    sentences += [described("Largest rise", arm) for arm in above[-1:]]
    return sentences + [described("Largest fall", arm) for arm in below[:1]]


def _main_effects(table: Table, key: str) -> list[str]:
    """The largest significant ones, of those that say more than a single comparison does."""
    found = table.effect_sizes("main", key)
    clear = [contrast for contrast, own in found.items() if own.terms > 1 and own.is_significant]
    largest = sorted(clear, key=lambda contrast: -abs(found[contrast].difference))[:3]
    parts = [
        "{} {} against {}, ".format(*each.names)
        + interval_text(key, found[each])
        + f" over {found[each].terms} of its {len(each.terms)} pairs" * (found[each].terms < len(each.terms))
        for each in largest
    ]
    return [f"Significant on average over the other axes: {'; '.join(parts)}."] if parts else []


def _progress(table: Table) -> list[str]:
    states = Counter(row.state for row in table.plan.rows)
    finished = states.pop("finished", 0)
    others = ", ".join(f"{count} {state}" for state, count in sorted(states.items()))
    return [f"{finished} of {len(table.plan.rows)} cells have finished ({others})."] if states else []
