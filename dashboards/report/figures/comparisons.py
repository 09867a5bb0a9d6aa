"""Figures of final scores."""

import statistics
from collections import defaultdict

import numpy as np
from matplotlib.ticker import MaxNLocator

from dashboards.analysis.arms import Arm, mismatches, partner
from dashboards.report.figures.canvas import (
    FILLED,
    HOLLOW,
    INK,
    Drawing,
    Series,
    legend,
    mean_score,
    new_figure,
    omissions,
    short,
)
from dashboards.report.sheet import name_of
from dashboards.report.sheets import IMAGES_ONLY
from dashboards.table import MAIN_KEYS, Table
from trainable.metrics.registry import headline_of

_MOST_ROWS, _MOST_PANELS = 40, 3
_SHARE = "data.train_share"
_UNTESTED = "#b4b9c0"


def differences(table: Table) -> Drawing | None:
    sound = {
        key: {arm: each for arm, each in table.differences(key).items() if each.is_sound}
        for key in table.compared
    }
    keys = [
        key
        for key in dict.fromkeys([table.primary or "", *table.plan.registry.own_metrics, *MAIN_KEYS, *sound])
        if sound.get(key)
    ][:_MOST_PANELS]
    if not keys:
        return None
    first = sound[keys[0]]
    largest = sorted(first, key=lambda arm: -abs(first[arm].difference))[:_MOST_ROWS]
    arms = [arm for arm in first if arm in largest]
    figure, panels = new_figure(len(keys), 1.2 + 0.19 * len(arms))
    for key, panel in zip(keys, panels, strict=True):
        found, factor = sound[key], headline_of(key).factor
        rows = [row for row, arm in enumerate(arms) if arm in found]
        estimates = [found[arms[row]] for row in rows]
        ends = np.array([[each.low, each.high] for each in estimates], float).reshape(-1, 2) * factor
        panel.axvline(0, color=INK, linewidth=0.8)
        panel.hlines(rows, ends[:, 0], ends[:, 1], color="#0072b2", linewidth=1.4)
        fills = [
            _UNTESTED if each.p is None else INK if each.is_significant else "white" for each in estimates
        ]
        centres = [each.difference * factor for each in estimates]
        panel.scatter(centres, rows, s=22, c=fills, edgecolors=INK, linewidths=0.9, zorder=3)
        panel.set_title(name_of(key) + " (lower is better)" * (table.sign(key) < 0))
        panel.set_xlabel("difference")
        panel.xaxis.set_major_locator(MaxNLocator(4))
        panel.tick_params(axis="y", length=0)
    panels[0].set_yticks(range(len(arms)), [short(arm.label) for arm in arms])
    panels[0].set_ylim(len(arms) - 0.4, -0.6)
    interval = "95% interval"
    caption = f"Each arm minus its baseline ({table.baseline_label}), with 95% intervals."
    if len(arms) < len(first):
        caption += f" These are the {len(arms)} of {len(first)} that differ most in {name_of(keys[0])}."
    if any(first[arm].seeds == 1 for arm in arms):
        caption += f" {IMAGES_ONLY}"
        interval += " (one seed: images only)"
    is_tested = [sound[key][arm].p is not None for key in keys for arm in arms if arm in sound[key]]
    entries = {"significant (Holm)": FILLED, "not significant": HOLLOW} if any(is_tested) else {}
    if not all(is_tested):
        entries["not tested"] = HOLLOW | {"markerfacecolor": _UNTESTED}
    legend(figure, {**entries, interval: {"color": "#0072b2"}}, 4)
    caption += omissions(table)
    return Drawing("differences", "Differences from the baseline", caption, figure)


def planning_by_tags(table: Table) -> Drawing | None:
    key = table.primary or ""
    scored = table.sound_arms(key)
    standard = [arm for arm in table.arms if key in arm.scores and arm.settings["planning"] == "standard"]
    cells: dict[tuple[str, str, str], list[float]] = defaultdict(list)
    for arm in scored:
        plain = partner(arm, standard, ["planning"])
        if "tags" in arm.settings and (plain in scored or not standard):
            place = arm.settings["model"], arm.settings["planning"], arm.settings["tags"]
            cells[place].append(mean_score([arm], key) - (mean_score([plain], key) if plain else 0))
    if len({place[1:] for place in cells}) < 2:
        return None
    planned = [arm.settings for arm in table.arms if "tags" in arm.settings]
    models = list(dict.fromkeys(model for model, _, _ in cells))
    rows, columns = (list(dict.fromkeys(each[name] for each in planned)) for name in ("planning", "tags"))
    means = {place: statistics.fmean(values) for place, values in cells.items()}
    low, high = min(means.values()), max(means.values())
    figure, panels = new_figure(len(models), max(2.3, 1 + 0.45 * len(rows)))
    is_crowded = len(models) * len(columns) > 12
    for model, panel in zip(models, panels, strict=True):
        values = np.array([[means.get((model, row, column), np.nan) for column in columns] for row in rows])
        mesh = panel.pcolormesh(
            values, cmap="cividis", vmin=low, vmax=high + 1e-9, edgecolors="white", linewidth=1
        )
        for (row, column), value in np.ndenumerate(values):
            text = "–" if np.isnan(value) else format(value, "+.1f" if standard else ".1f")
            ink = "white" if value <= (low + high) / 2 else INK
            size = 6 if is_crowded else 9
            panel.text(column + 0.5, row + 0.5, text, ha="center", va="center", color=ink, fontsize=size)
        panel.set_xticks(np.arange(len(columns)) + 0.5, columns, rotation=90 * is_crowded)
        panel.set_yticks(np.arange(len(rows)) + 0.5, rows)
        panel.set(title=model, facecolor="#f1f2f4", ylim=(len(rows), 0))
        panel.grid(False)
        panel.tick_params(length=0)
        panel.spines[:].set_visible(False)
    what = f"{name_of(key)} minus standard" if standard else name_of(key)
    figure.colorbar(mesh, ax=panels, label=what, aspect=12)
    averaged = ", averaged over the other axes" * any(len(values) > 1 for values in cells.values())
    return Drawing(
        "planning-tags", "Planning × tags", f"{what}{averaged}. Lighter is higher.{omissions(table)}", figure
    )


def vocabulary(table: Table) -> Drawing | None:
    key = table.primary or ""
    scored = table.sound_arms(key)
    pieces = [arm for arm in scored if arm.settings["vocab"] != "word"]
    if len({arm.settings["vocab"] for arm in scored}) < 2:
        return None
    series = Series([arm.settings for arm in pieces], (axis for axis in table.axes if axis != "vocab"))
    words = [arm for arm in scored if arm not in pieces]
    sizes = sorted({arm.settings["vocab"] for arm in pieces})
    ticks = [*map(str, sizes)]
    if words:
        counts = [count for arm in words if (count := arm.cost("vocabulary_size"))]
        ticks.append(f"word\n({statistics.fmean(counts):,.0f})" if counts else "word")
    for panel, label, arms in series.lines(pieces):
        points: list[list[Arm]] = [[arm for arm in arms if arm.settings["vocab"] == size] for size in sizes]
        alike = [word for word in words if any(not mismatches(arm, word, ["vocab"]) for arm in arms)]
        points += [alike] if words else []
        deviations = None if series.averaged else [_deviation(point, key) for point in points]
        means = [mean_score(point, key) for point in points]
        nudge = 0.04 * (series.labels.index(label) - (len(series.labels) - 1) / 2)  # or the bars would hide
        places = np.arange(len(points)) + nudge
        panel.errorbar(places, means, deviations, elinewidth=0.7, **series.style(label))
        panel.set_xticks(range(len(ticks)), ticks, rotation=90 * (len(ticks) * len(series.models) > 14))
        panel.set_xlim(-0.4, len(ticks) - 0.6)
    caption = f"{name_of(key)} for each number of subword pieces{', and for whole words' * bool(words)}."
    if not series.averaged and any(_deviation([arm], key) for arm in scored):
        caption += " Bars are standard deviations over seeds."
    figure = series.finish("vocabulary", name_of(key))
    return Drawing(
        "vocabulary", "Score against vocabulary size", caption + series.remark + omissions(table), figure
    )


def train_share(table: Table) -> Drawing | None:
    key = table.primary or ""
    scored = [arm for arm in table.sound_arms(key) if _SHARE in arm.values]
    shares = sorted({arm.values[_SHARE] for arm in scored})
    if len(shares) < 2:
        return None
    series = Series([arm.settings for arm in scored], (axis for axis in table.axes if axis != _SHARE))
    for panel, label, arms in series.lines(scored):
        points = {share: own for share in shares if (own := [a for a in arms if a.values[_SHARE] == share])}
        deviations = None if series.averaged else [_deviation(point, key) for point in points.values()]
        means = [mean_score(point, key) for point in points.values()]
        panel.errorbar(list(points), means, deviations, elinewidth=0.7, **series.style(label))
        panel.set_xscale("log")
        panel.set_xticks(shares, [f"{100 * share:g}%" for share in shares])
        panel.minorticks_off()
        panel.set_xlim(shares[0] / 1.2, shares[-1] * 1.2)
    caption = f"{name_of(key)} for each share of the training images, on a logarithmic scale."
    if not series.averaged and any(_deviation([arm], key) for arm in scored):
        caption += " Bars are standard deviations over seeds."
    figure = series.finish("share of the training images", name_of(key))
    caption += series.remark + omissions(table)
    return Drawing("train-share", "Score against the amount of training data", caption, figure)


def recall_by_category(table: Table) -> Drawing | None:
    keys = [key for key in table.keys if key.startswith("Recall@5/category/")]
    scored = table.sound_arms("Recall@5")
    if len(keys) < 2 or not scored:
        return None
    series = Series([arm.settings for arm in scored], table.axes)
    for panel, label, arms in series.lines(scored):
        nudge = 0.6 * ((series.labels.index(label) + 0.5) / len(series.labels) - 0.5)
        scores = [mean_score(arms, key) for key in keys]
        panel.plot(scores, np.arange(len(keys)) + nudge, **series.style(label, linestyle=""))
        panel.set_yticks(range(len(keys)), [key.rpartition("/")[2].replace("_", ", ") for key in keys])
        panel.set_yticks(np.arange(len(keys) - 1) + 0.5, minor=True)
        panel.grid(False, axis="y")
        panel.grid(True, axis="y", which="minor", color="#c9cdd3")
        panel.tick_params(axis="y", which="both", length=0)
        panel.set_ylim(len(keys) - 0.5, -0.5)
    top = max(panel.get_xlim()[1] for panel in series.panels.values())
    for panel in series.panels.values():
        panel.set_xlim(-0.03 * top, top)
    caption = f"Recall@5 of the held-out pairs of each kind.{series.remark}{omissions(table)}"
    return Drawing("recall-category", "Recall by category", caption, series.finish("Recall@5", ""))


def recall_by_importance(table: Table) -> Drawing | None:
    keys = sorted(key for key in table.keys if key.startswith("Recall@5/importance/"))
    scored = table.sound_arms("Recall@5")
    if len(keys) < 2 or not scored:
        return None
    series, least = Series([arm.settings for arm in scored], table.axes), range(1, len(keys) + 1)
    for panel, label, arms in series.lines(scored):
        panel.plot(least, [mean_score(arms, key) for key in keys], **series.style(label))
        panel.set_xticks(least)
    caption = f"Recall@5 over the images of which at least so many references have the pair.{series.remark}"
    figure = series.finish("minimum importance", "Recall@5")
    return Drawing("recall-importance", "Recall by minimum importance", caption + omissions(table), figure)


def _deviation(arms: list[Arm], key: str) -> float:
    summary = arms[0].summary(key) if len(arms) == 1 else None
    return (summary.deviation or 0.0) * headline_of(key).factor if summary else 0.0
