"""Checks a user's code before anything is trained with it."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from search_spaces.file.overrides import Assignments, parse_assignments
from search_spaces.plan.planner import Planner
from search_spaces.plan.trials import Plan
from trainable.contracts.checking import check
from trainable.contracts.samples import Sample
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
    samples: dict[tuple[int, int], tuple[Sample, list[dict[str, Any]]]] = {}  # with the cells that have each
    for variant in dict.fromkeys(trial.variant for trial in (*trials, *due)):
        sources = planner.data[variant].sources
        shape = sources.shape.feature_width, round(sources.shape.regions)
        _, own = samples.setdefault(shape, (Sample(*shape, images=partial(sources.pool, None, "val")), []))
        own += [trial.own_settings for trial in trials if trial.variant == variant]
    for each in planner.registry.plugins:
        if each.place + each.name in used or (due and each.KIND == "metric" and each.name in plan.metrics):
            for sample, own in samples.values():
                check(each, own, sample)


def check_files(
    files: Sequence[Path], overrides: Assignments, feature_width: int, regions: int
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
            yield each, check(each, cells, Sample(feature_width, regions)), None
        except PluginError as error:
            # Where the user's own code raised, the fault may lie in the made-up input.
            note = (
                f" The input was made up, with {regions} regions of width {feature_width} and invented ids."
            )
            is_raised = error.__cause__ is not None and not isinstance(error.__cause__, InputError)
            yield each, [], f"{str(error).rstrip('.')}." + note * is_raised
