"""The printed tables of a sweep."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from dashboards.analysis.arms import COSTS, Arm, Summary, text_of
from dashboards.analysis.contrasts import Contrast, lost_to_tuning
from dashboards.analysis.uncertainty import Estimate
from dashboards.report.sheet import (
    NOT_USED,
    Entry,
    Sheet,
    difference_entry,
    heading,
    holm_entry,
    name_of,
    number,
)
from dashboards.table import Table
from trainable.corpus.image_ids import some_of
from trainable.metrics.registry import HEADLINES, headline_of

Columns = Mapping[str, Mapping[Any, Estimate]]  # by score key, and then by row
_SPLIT_NAMES = {"val": "validation split", "test": "test split"}
IMAGES_ONLY = (
    "With one seed nothing is tested: an interval covers the choice of images only, not the luck of training."
)
DIVIDED = (
    "The arms were not all scored on the same images and references. Only those with the same letter under "
    "'scored on' are compared or ranked."
)
_FURTHER: dict[str, Callable[[str], bool]] = {
    "BLEU of shorter n-grams": lambda key: key.startswith("Bleu_"),
    "Recall@5 by category": lambda key: "/category/" in key,
    "Recall@5 by minimum importance": lambda key: "/importance/" in key,
    "SPICE by category": lambda key: key.startswith("SPICE/"),
    "Retrieval": lambda key: headline_of(key).metric == "retrieval",
    "Diversity": lambda key: headline_of(key).metric == "diversity",
    "Tags and faults": lambda key: headline_of(key).metric in ("tag_accuracy", "faults"),
}
_EFFECTS = {
    "main": (
        "Main effects",
        ("axis", "level", "against"),
        "Each is a mean over the pairs of arms that differ in that axis alone.",
    ),
    "interaction": (
        "Planning × vocabulary",
        ("planning", "vocab"),
        "How much more planning gains with the first vocabulary than with the second.",
    ),
}


def all_sheets(table: Table) -> list[Sheet]:
    """Those that the sweep has something for, the most important first."""
    major: list[Sheet | None] = []
    minor: list[Sheet | None] = []
    for each in (table, *table.further):
        major += [scores_sheet(each), published_sheet(each), differences_sheet(each)]
        major += [_effects(each, kind) for kind in _EFFECTS]
        minor += [_p_values(each), _costs(table) if each is table else None]
        for title, belongs in _FURTHER.items():
            if keys := [key for key in each.keys if belongs(key) and key not in each.columns]:
                scored = [arm for arm in each.arms if not arm.scores.keys().isdisjoint(keys)]
                rows = _with_scores(each, {arm: [] for arm in scored}, keys)
                minor.append(_by_arm(each, titled(each, title), [*map(heading, keys)], rows, []))
    major += results_sheets(table)
    return [*filter(None, major), *(replace(sheet, is_minor=True) for sheet in minor if sheet)]


def split_name(table: Table) -> str:
    return _SPLIT_NAMES.get(table.split, f"set {table.split}")


def titled(table: Table, title: str) -> str:
    """A further evaluation set's tables and figures carry its name."""
    return title if table.split in _SPLIT_NAMES else f"{title}, on {table.split}"


def results_sheets(table: Table) -> list[Sheet]:
    """For each set without references: where each trial's captions of it are."""
    sheets = []
    for name in (name for name, is_scored in table.plan.sets(table.split).items() if not is_scored):
        rows = [
            [Entry(table.plan.label(row)), Entry(path) if (path := row.results_file(name)) else NOT_USED]
            for row in table.plan.rows
            if name in row.sets
        ]
        note = (
            f"{name} has no references, so it is not scored. The files are in COCO's results format, in the "
            f"workspace {table.store.name}."
        )
        sheets.append(Sheet(f"Captions of the set {name}", [Entry("trial"), Entry("file")], rows, 1, [note]))
    return sheets


def scores_sheet(table: Table) -> Sheet:
    is_unfinished = any(arm.state != "finished" for arm in table.arms)
    rows = {}
    for arm in table.arms:
        count = f"{arm.finished}/{len(arm.trials)}" if arm.state != "finished" else str(arm.finished)
        rows[arm] = [
            Entry(count, arm.finished),
            *[Entry(arm.state, is_faint=arm.state == "finished")] * is_unfinished,
        ]
    header = [Entry("n", detail="Finished trials"), *[Entry("state")] * is_unfinished]
    header += map(heading, table.columns)
    notes = [_legend(table), *_tuned_means(table), *_gaps(table)]
    notes += [DIVIDED] * table.is_divided
    title = f"Scores on the {split_name(table)}"
    return _by_arm(table, title, header, _with_scores(table, rows, table.columns), notes)


def differences_sheet(table: Table, is_compact: bool = False) -> Sheet | None:
    found = {key: table.differences(key) for key in table.compared}
    tuning = _tuning_notes(table, table.against_baselines.values())
    if not (any(found.values()) or tuning) or table.primary is None:
        return None
    is_tested = _has_tests({table.primary: found[table.primary]})
    # Where a baseline uses an axis that its arm does not, several could serve, so the table says which does.
    is_named = any(
        base.values.keys() - arm.values.keys() - table.baseline.keys()
        for arm, base in table.baselines.items()
    )
    rows = {}
    for arm, base in table.baselines.items():
        rows[arm] = [Entry(base.label)] * is_named + _difference_entries(found, arm, is_compact)
        if is_tested:
            rows[arm].append(holm_entry(found[table.primary].get(arm)))
    header = [Entry("against")] * is_named + [Entry("seeds"), *map(heading, found)]
    header += [Entry(f"p ({heading(table.primary).text})", detail="Holm-corrected")] * is_tested
    notes = [*_interval_notes(found, is_compact), *tuning]
    if any(
        arm.scores[key].keys() != table.baselines[arm].scores[key].keys()
        for key, column in found.items()
        for arm in column
    ):
        notes.append("A difference uses only the seeds and splits that both arms have finished.")
    title = titled(table, f"Differences from the baseline ({table.baseline_label})")
    return _by_arm(table, title, header, rows, notes, table.baselines)


def published_sheet(table: Table) -> Sheet | None:
    keys = [
        key for key in table.keys if key in HEADLINES and any(key in own for own in table.published.values())
    ]
    rows = {}
    for arm, published in table.published.items():
        rows[arm] = [
            _beside_published(key, arm, published[key]) if key in published else NOT_USED for key in keys
        ]
    notes = ["Ours, with the paper's value in parentheses."]
    return _by_arm(table, "Beside the paper", [*map(heading, keys)], rows, notes) if keys else None


def _by_arm(
    table: Table,
    title: str,
    header: list[Entry],
    rows: Mapping[Arm, list[Entry]],
    notes: list[str],
    baselines: Mapping[Arm, Arm] | None = None,
) -> Sheet:
    """Names each row, and marks its flaw, or else that of its baseline among `baselines`."""

    def mark(arm: Arm) -> Entry:
        flawed = arm if arm.flaws else (baselines or {}).get(arm, arm)
        if not flawed.health:
            return NOT_USED
        causes = "; ".join(flaw.cause for flaw in flawed.flaws)
        return Entry("baseline " * (flawed is not arm) + flawed.health, detail=causes)

    marks = {arm: mark(arm) for arm in rows}
    is_marked = any(entry is not NOT_USED for entry in marks.values())
    named = [
        [
            *(Entry(text_of(arm.values[axis])) if axis in arm.values else NOT_USED for axis in table.axes),
            *[Entry(arm.scored_on) if arm.scored_on else NOT_USED] * table.is_divided,
            *[marks[arm]] * is_marked,
            *entries,
        ]
        for arm, entries in rows.items()
    ]
    labels = [*table.axes, *["scored on"] * table.is_divided, *["flaw"] * is_marked]
    return Sheet(title, [*map(Entry, labels), *header], named, len(labels), notes)


def _with_scores(table: Table, rows: dict[Arm, list[Entry]], keys: Sequence[str]) -> dict[Arm, list[Entry]]:
    for key in keys:
        headline = headline_of(key)
        summaries = {arm: summary for arm in rows if (summary := arm.summary(key))}
        best = [arm for group in table.contenders(key) for arm in _best(table, key, group)]
        for arm, entries in rows.items():
            if arm not in summaries:
                reason = arm.missing.get(headline.metric)
                entries.append(Entry("n/a", is_faint=True, detail=reason) if reason else NOT_USED)
                continue
            summary = summaries[arm]
            text = number(key, summary.mean)
            text += "" if summary.deviation is None else f" ± {number(key, summary.deviation)}"
            text += f" (n={summary.n})" * (summary.n != arm.finished) + " (tuned)" * summary.is_flattered
            if "/" in key and key in table.published.get(arm, {}):
                text += f" (paper {table.published[arm][key]})"
            entries.append(Entry(text, summary.mean, arm in best))
    return rows


def _best(table: Table, key: str, group: Mapping[Arm, Summary]) -> list[Arm]:
    """The arms to print in bold. Bold reads as a win, which one seed cannot show."""
    # An arm that lacks some of its splits may lack the hard ones.
    whole = {arm: summary for arm, summary in group.items() if arm.is_whole(key)}
    texts = {arm: number(key, summary.mean) for arm, summary in whole.items() if summary.seeds > 1}
    # Most arms have none of a fault, and that is no win.
    if not (sign := table.sign(key)) or headline_of(key).metric == "faults" or len(set(texts.values())) < 2:
        return []
    best = number(key, sign * max(sign * summary.mean for summary in whole.values()))
    return [arm for arm, text in texts.items() if text == best]


def _beside_published(key: str, arm: Arm, published: float) -> Entry:
    summary, theirs = arm.summary(key), f"{published:.{headline_of(key).decimals}f}"
    if not summary:
        return Entry(f"n/a ({theirs})")
    return Entry(f"{number(key, summary.mean)} ({theirs})", summary.mean)


def _legend(table: Table) -> str:
    meanings = {key: "lower is better" if table.sign(key) < 0 else name_of(key) for key in table.columns}
    names = ", ".join(
        f"{heading(key).text}: {text}"
        for key, text in meanings.items()
        if key in HEADLINES or table.sign(key) < 0
    )
    replicates = {replicate for arm in table.arms for replicate in arm.trials}
    parts = [f"{names}."] if names else []
    if len({seed for _, seed in replicates}) > 1:
        parts.append("Mean ± standard deviation over seeds.")
    if (splits := len({heldout for heldout, _ in replicates})) > 1:
        parts.append(f"The {splits} held-out splits weigh equally.")
    return " ".join([*parts, "n: finished trials."])


def _tuned_means(table: Table) -> list[str]:
    key = table.primary or ""
    summaries = {arm.label: summary for arm in table.arms if arm.flattered and (summary := arm.summary(key))}
    notes = []
    if others := [label for label, summary in summaries.items() if not summary.is_flattered]:
        notes.append(f"The mean leaves out the seed on which a search chose, for {some_of(others)}.")
    if len(others) < len(summaries):
        notes.append("(tuned): a search chose the best of several attempts by this score, which flatters it.")
    return notes


def _tuning_notes(table: Table, contrasts: Iterable[Contrast]) -> list[str]:
    if labels := lost_to_tuning(contrasts, table.primary or ""):
        return [
            f"The seed on which a search chose is left out where the other side had no like search, "
            f"for {some_of(labels)}. On the test split it counts."
        ]
    return []


def _gaps(table: Table) -> list[str]:
    """Why scores are missing, each cause once."""
    affected: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for arm in table.arms:
        for metric, reason in arm.missing.items():
            affected[f"{metric} is missing", reason][arm.label] = None
        for trial in arm.trials.values():
            if trial.state == "failed":
                cause = trial.record.failure if trial.record else "no attempt of its study finished"
                affected["A trial failed", cause or "no cause was recorded"][arm.label] = None
    return [
        f"{what}{'' if len(arms) == len(table.arms) else f' for {some_of(list(arms))}'}: {why.rstrip('.')}."
        for (what, why), arms in affected.items()
    ]


def _difference_entries(found: Columns, row: Any, is_compact: bool = False) -> list[Entry]:
    """The seeds, then each difference."""
    own = {key: column[row] for key, column in found.items() if row in column}
    counts = sorted({estimate.seeds for estimate in own.values()})
    seeds = NOT_USED
    if counts:
        seeds = Entry("/".join(map(str, counts)), counts[0], detail=IMAGES_ONLY * (counts[0] == 1))
    return [
        seeds,
        *(difference_entry(key, own[key], is_compact) if key in own else NOT_USED for key in found),
    ]


def _has_tests(found: Columns) -> bool:
    return any(each.p is not None for column in found.values() for each in column.values())


def _interval_notes(found: Columns, is_compact: bool = False) -> list[str]:
    estimates = [each for column in found.values() for each in column.values()]
    notes = []
    if seeds := {each.seeds for each in estimates if each.low is not None}:
        what = "± is half the width of a 95% interval" if is_compact else "Brackets hold 95% intervals"
        over = "images" if seeds == {1} else f"images and {f'{max(seeds)} ' * (len(seeds) == 1)}seeds"
        stars = " *: p < 0.05 after Holm's correction within the column." * _has_tests(found)
        notes += [f"{what}, paired over {over}.{stars}", *[IMAGES_ONLY] * (1 in seeds)]
    if not all(each.is_sound for each in estimates):
        notes.append("Where an arm or its baseline has a flaw, the difference has no interval and no test.")
    if any(each.is_sound and each.low is None for each in estimates):
        notes.append("A difference has no interval where its per-image statistics are gone or too few.")
    return notes


def _p_values(table: Table) -> Sheet | None:
    found = {key: table.differences(key) for key in table.compared}
    rows = {arm: [holm_entry(column.get(arm)) for column in found.values()] for arm in table.baselines}
    notes = ["Two-sided, of the differences from the baseline. Each column is one family."]
    title = titled(table, "Holm-corrected p-values")
    sheet = _by_arm(table, title, [*map(heading, found)], rows, notes, table.baselines)
    return sheet if _has_tests(found) else None


def _effects(table: Table, kind: str) -> Sheet | None:
    title, labels, note = _EFFECTS[kind]
    found = {key: table.effect_sizes(kind, key) for key in table.compared}
    tuning = _tuning_notes(table, (each.without_flawed_arms() for each in table.effects[kind]))
    if not (any(found.values()) or tuning):
        return None
    rows = []
    for contrast in table.effects[kind]:
        used = min((column[contrast].terms for column in found.values() if contrast in column), default=0)
        count = str(used) if used == len(contrast.terms) else f"{used}/{len(contrast.terms)}"
        rows.append([*map(Entry, contrast.names), Entry(count, used), *_difference_entries(found, contrast)])
    header = [
        *map(Entry, labels),
        Entry("pairs", detail="Comparisons averaged"),
        Entry("seeds"),
        *map(heading, found),
    ]
    notes = [note, *_interval_notes(found), *tuning]
    if not all(contrast.is_sound for contrast in table.effects[kind]):
        notes.append("Pairs that hold an arm with a flaw are left out.")
    return Sheet(titled(table, title), header, rows, len(labels), notes)


def _costs(table: Table) -> Sheet:
    formats = {"parameters": ",.0f", "vocabulary_size": ",.0f", "epochs": ".1f", "device_hours": ",.3f"}
    rows: dict[Arm, list[Entry]] = {}
    for arm in table.arms:
        costs = {name: arm.cost(name) for name in COSTS}
        rows[arm] = [
            NOT_USED if cost is None else Entry(format(cost, formats[name]), cost)
            for name, cost in costs.items()
        ]
        for name in table.plan.searched:
            chosen = dict.fromkeys(trial.settings.get(name) for trial in arm.trials.values())
            texts = [
                f"{value:.3g}" if isinstance(value, float) else text_of(value)
                for value in chosen
                if value is not None
            ]
            rows[arm].append(Entry(", ".join(texts)) if texts else NOT_USED)
    header = [*map(Entry, ("parameters", "vocabulary", "epochs", "device-hours"))]
    header += [Entry(f"best {name}") for name in table.plan.searched]
    return _by_arm(table, "Size and cost", header, rows, ["Means over finished trials."])
