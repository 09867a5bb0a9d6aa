"""Figures of training and tuning."""

from collections.abc import Callable

from matplotlib.ticker import MaxNLocator

from dashboards.analysis.arms import Arm, text_of
from dashboards.report.figures.canvas import FILLED, HOLLOW, Drawing, Series, mean_score, omissions
from dashboards.report.sheet import name_of
from dashboards.table import Table
from trainable.metrics.registry import headline_of
from trainable.workspace.records import Record

_ALPHA = "gradnorm.alpha"


def learning_curves(table: Table) -> Drawing | None:
    records = _first_records(table, lambda record: any(record.history.values()))
    if not records:
        return None
    series = Series([arm.settings for arm in records], table.axes)
    for panel, label, arms in series.lines(records):
        for arm in arms:
            record, done, points = records[arm], 0.0, []
            for stage in record.history.values():
                points += [(done + epoch["epoch"], 100 * epoch["Bleu_4"], epoch) for epoch in stage]
                done = points[-1][0] if points else 0.0
            kept = [place for place, (_, _, epoch) in enumerate(points) if epoch is record.best]
            epochs, scores, _ = zip(*points, strict=True)
            panel.plot(epochs, scores, markevery=kept, linewidth=1, **series.style(label))
        panel.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    caption = "Greedy validation BLEU-4 of each arm's first trial. The marker is the epoch that was kept."
    if any(len(record.history) > 1 for record in records.values()):
        caption += " Self-critical epochs follow the cross-entropy ones."
    return Drawing("learning-curves", "Learning curves", caption, series.finish("epoch", "BLEU-4"))


def gradnorm_weights(table: Table) -> Drawing | None:
    records = _first_records(
        table, lambda record: any("gradnorm_caption" in epoch for epoch in record.history.get("train", ()))
    )
    if not records:
        return None
    series, models = Series([arm.settings for arm in records], table.axes), table.plan.registry.models
    for panel, label, arms in series.lines(records):
        for arm in arms:
            history = [epoch for epoch in records[arm].history["train"] if "gradnorm_caption" in epoch]
            epochs = [epoch["epoch"] for epoch in history]
            second = models[arm.settings["model"]].second_loss
            for task, fill in (("caption", {}), (second, {"markerfacecolor": "white"})):
                weights = [epoch[f"gradnorm_{task}"] for epoch in history]
                panel.plot(epochs, weights, markevery=1 + len(epochs) // 15, **series.style(label, **fill))
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
        panel.set_ylim(-0.05, 2.05)
    seconds = " or ".join(dict.fromkeys(str(models[arm.settings["model"]].second_loss) for arm in records))
    caption = f"Each epoch's mean weight of the captioning loss (filled) and of the {seconds} loss (hollow)."
    figure = series.finish("epoch", "weight", {"captioning": FILLED, seconds: HOLLOW})
    return Drawing("gradnorm", "GradNorm's weights", caption, figure)


def search(table: Table, name: str) -> Drawing | None:
    studies = [study for study in table.plan.studies if name in study.space]
    studies = [study for study in studies if any(attempt.curve for attempt in study.attempts)]
    if not studies:
        return None
    series, space = Series([study.settings for study in studies], table.axes), studies[0].space[name]
    choices = list(space.get("choices") or ())
    registry = table.plan.registry
    objectives = {study.key: registry.selector(study.settings, study.stage) for study in studies}
    for study in studies:
        scale = objectives[study.key].sign * headline_of(objectives[study.key].main).factor
        panel, label = series.panels[study.settings["model"]], series.label(study.settings)
        for state, look in (("finished", {}), ("pruned", {"linestyle": "", "markerfacecolor": "white"})):
            tried = [each for each in study.attempts[: study.budget] if each.state == state and each.curve]
            places = [choices.index(each.values[name]) if choices else each.values[name] for each in tried]
            points = sorted(zip(places, (scale * max(each.curve) for each in tried), strict=True))
            panel.plot([x for x, _ in points], [y for _, y in points], **series.style(label, **look))
        if choices:
            panel.set_xticks(range(len(choices)), [*map(text_of, choices)])
        elif space.get("log"):
            panel.set_xscale("log")
            panel.xaxis.set_major_formatter("{x:g}")
            panel.xaxis.set_minor_formatter("")
    score = " or ".join(
        dict.fromkeys(
            name_of(metric.main) + " (lower is better)" * (metric.sign < 0) for metric in objectives.values()
        )
    )
    caption = "The best validation score of each attempt, a line for each study."
    is_pruned = any(attempt.state == "pruned" for study in studies for attempt in study.attempts)
    figure = series.finish(name, score, {"pruned early": HOLLOW} if is_pruned else None)
    return Drawing(f"search-{name}", f"Score against {name}", caption, figure)


def alpha_axis(table: Table) -> Drawing | None:
    """For a sweep that has alpha as an axis of the grid, and not as a searched setting."""
    key = table.primary or ""
    scored = [arm for arm in table.sound_arms(key) if _ALPHA in arm.values]
    if not scored:
        return None
    series = Series([arm.settings for arm in scored], (axis for axis in table.axes if axis != _ALPHA))
    for panel, label, arms in series.lines(scored):
        alphas = sorted({arm.values[_ALPHA] for arm in arms})
        scores = [mean_score((arm for arm in arms if arm.values[_ALPHA] == alpha), key) for alpha in alphas]
        panel.plot(alphas, scores, **series.style(label))
    caption = f"{name_of(key)} for each asymmetry of GradNorm.{series.remark}{omissions(table)}"
    return Drawing("alpha", f"Score against {_ALPHA}", caption, series.finish(_ALPHA, name_of(key)))


def _first_records(table: Table, is_wanted: Callable[[Record], bool]) -> dict[Arm, Record]:
    found = {arm: next(filter(is_wanted, arm.records), None) for arm in table.arms}
    return {arm: record for arm, record in found.items() if record}
