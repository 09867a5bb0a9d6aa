"""Checks a user's code before anything is trained with it."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from search_spaces.file.overrides import Assignments, parse_assignments
from search_spaces.plan.planner import Planner
from search_spaces.plan.trials import Plan
from sweeps.scheduling.forecast import Forecaster
from trainable.contracts.checking import check
from trainable.errors import InputError, PluginError
from trainable.models.declaration import Model
from trainable.plugins.declaration import Declaration
from trainable.registry.cells import resolve
from trainable.registry.reading import Plugins


def check_plugins(planner: Planner, plan: Plan) -> None:
    """Those that the plan's remaining work will run."""
    if not planner.registry.plugins:
        return
    due = [trial for trial in plan.trials if trial.needs_work]
    examples = [trial for study in plan.studies if not study.is_done for trial in study.extremes]
    trials = [trial for trial in (*due, *examples) if trial.models and trial.state != "finished"]
    cells = [trial.own_settings for trial in trials]
    used = {each.place + each.name for cell in cells for each in planner.registry.used_by(cell).plugins}
    widths = {variant: shape.feature_width for variant, shape in Forecaster(planner).shapes.items()}
    for each in planner.registry.plugins:
        if each.place + each.name in used or (due and each.KIND == "metric" and each.name in plan.metrics):
            for width in dict.fromkeys(widths.values()):
                check(each, [trial.own_settings for trial in trials if widths[trial.variant] == width], width)


def check_files(
    files: Sequence[Path], overrides: Assignments, feature_width: int
) -> Iterator[tuple[Declaration, list[str], str | None]]:
    """Each declaration, with the contracts that it keeps or else its fault. Models are at size small."""
    registry = Plugins(files).registry
    assigned: Mapping[str, Any] = {"size": "small"} | dict(parse_assignments(overrides, "--set", registry))
    models = [each.name for each in registry.plugins if isinstance(each, Model)]
    try:
        cells = [resolve({**assigned, "model": name}, registry).used for name in models]
    except InputError as error:
        raise InputError(f"--set: {error}") from None
    for each in registry.plugins:
        try:
            yield each, check(each, cells, feature_width), None
        except PluginError as error:
            yield each, [], str(error)
