"""Finds the trials that cannot fit. It goes by lower bounds, so that whatever could run is let through."""

import math
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from search_spaces.file.data_axes import DataChoice, is_data
from search_spaces.plan.labels import label
from search_spaces.plan.planner import Planner
from search_spaces.plan.trials import Plan
from sweeps.scheduling.forecast import fewest_parameters
from sweeps.units import size
from trainable.errors import InputError
from trainable.machine import card_bytes, memory_bytes
from trainable.settings.definitions import restore
from trainable.settings.estimates import CHECKPOINT_BYTES, TRAINING_BYTES, WEIGHT_BYTES
from trainable.workspace.paths import done_path, model_folder

_SIZES = ("net.width", "net.embedding", "net.attention", "net.joint", "net.layers", "net.feedforward")
_SURELY_FITS = 2**30  # bytes; asking for a machine's GPUs, or a cluster's nodes, takes seconds


@dataclass(frozen=True)
class Machine:
    name: str
    memory: float
    card: float = 0.0  # the memory of the GPU that it would train on, if any

    def lack(self, parameters: int) -> str | None:
        training = f"{size(TRAINING_BYTES * parameters)} for its weights, gradients and Adam's state"
        if not self.card and TRAINING_BYTES * parameters > self.memory:
            return f"{training}, and {self.name} has {size(self.memory)} of memory"
        if self.card and TRAINING_BYTES * parameters > self.card:
            return f"{training}, and the GPU of {self.name} has {size(self.card)}"
        if WEIGHT_BYTES * parameters > self.memory:  # a model is built there, before it moves to the GPU
            weights = size(WEIGHT_BYTES * parameters)
            return f"{weights} for its weights, and {self.name} has {size(self.memory)} of memory"
        return None


# Stands for a machine that cannot be asked: a node that autoscaling may add, or the cluster of a later run.
LARGEST_MACHINE = Machine("even a very large server", 64e12)


def this_machine(uses_gpus: bool, name: str = "this machine") -> Machine:
    return Machine(name, memory_bytes(), card_bytes() if uses_gpus else 0)


@dataclass(frozen=True)
class _Model:
    """That of an unfinished trial."""

    settings: dict[str, Any]
    parameters: int
    variant: str
    key: str | None = None


def misfits(
    planner: Planner, plan: Plan, machines: Callable[[], Sequence[Machine]], checks_disk: bool = True
) -> list[str]:
    """What would stop a run on `machines`: the largest trial that cannot fit, and the number of others."""
    store, machines = planner.store, cache(machines)
    free = math.inf
    if checks_disk and not store.is_remote:
        folder = next(path for path in (store.local_root, *store.local_root.parents) if path.exists())
        usage = shutil.disk_usage(folder)
        free = usage.total - usage.used if usage.total else free  # some network folders give no size

    def lack(model: _Model) -> str | None:
        if TRAINING_BYTES * model.parameters > _SURELY_FITS:
            lacks = [machine.lack(model.parameters) for machine in machines()]
            if lacks and all(lacks):
                return lacks[0]
        stage = "train" if model.settings.get("self_critical", "none") == "none" else "self_critical"
        has_checkpoints = (model.settings.get(f"{stage}.max_epochs") or 1) > 1
        disk = model.parameters * (WEIGHT_BYTES + CHECKPOINT_BYTES * has_checkpoints)
        if disk > free and model.key:
            disk -= sum(store.sizes(model_folder(model.key)).values())
        return f"{size(disk)} of disk, and the workspace has {size(free)} free" if disk > free else None

    found = [
        (model, need)
        for model in _unfinished(planner, plan)
        if (need := lack(model)) and not _is_trained(planner, model)
    ]
    if not found:
        return []
    model, need = max(found, key=lambda pair: pair[0].parameters)
    cell = label(model.settings, [name for name in plan.axes if name not in _SIZES])
    sizes = ", ".join(f"{name}={model.settings[name]}" for name in _SIZES if model.settings.get(name))
    others = f" {len(found) - 1:,} more cannot fit either." if len(found) > 1 else ""
    return [
        f"The cell {cell or model.settings['model']} cannot fit, with {sizes}. Its model has at least "
        f"{model.parameters:,} parameters. It needs {need}. Lower those settings.{others}"
    ]


def planned_problems(planner: Planner, plan: Plan) -> tuple[list[str], list[str]]:
    """What would stop a run anywhere, and what only on this machine, since a plan may be for a cluster."""
    anywhere = misfits(planner, plan, lambda: [LARGEST_MACHINE], checks_disk=False)
    uses_gpus = planner.sweep.resources.gpus != 0
    here = [] if anywhere else misfits(planner, plan, lambda: [this_machine(uses_gpus)])
    if any(trial.models and trial.needs_work for trial in plan.trials) or not all(
        study.is_done for study in plan.studies
    ):
        for data in planner.chosen_data.values():
            for sources in (data.sources, *(own for own in data.due_sets.values() if not own.problem)):
                try:
                    sources.verify_features()
                except InputError as error:
                    anywhere = [*anywhere, str(error)]
    return list(dict.fromkeys([*plan.problems, *anywhere])), here


def _is_trained(planner: Planner, model: _Model) -> bool:
    key, undrawn = model.key, [name for name, value in model.settings.items() if value is None]
    # A trial has no keys while a search has yet to draw its decoding settings, but its model does.
    if undrawn and all(name.startswith("decode.") for name in undrawn):
        drawn = {name: own for name, own in model.settings.items() if own is not None and not is_data(name)}
        key = next(reversed(planner.trial_of(restore(drawn), DataChoice(model.variant)).models), None)
    return key is not None and planner.store.exists(done_path(key))


def _unfinished(planner: Planner, plan: Plan) -> Iterator[_Model]:
    def model(settings: dict[str, Any], variant: str, key: str | None = None) -> _Model:
        return _Model(settings, fewest_parameters(settings, planner.registry), variant, key)

    def undecided(settings: dict[str, Any]) -> list[str]:
        return [name for name in _SIZES if settings.get(name, "unused") is None]

    for trial in plan.trials:
        if trial.state not in ("finished", "pruned") and not undecided(trial.settings):
            yield model(trial.settings, trial.variant, trial.models[-1] if trial.models else None)
    search = planner.sweep.search
    for row in plan.rows:
        if names := undecided(row.settings):  # a study may ask for the upper ends of all its ranges at once
            yield model(row.settings | {name: max(search[name].extremes) for name in names}, row.variant)
