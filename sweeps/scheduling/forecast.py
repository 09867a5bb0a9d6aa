"""How long a plan's remaining trials may take, and how much disk they will need."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cache, lru_cache
from math import prod
from statistics import mean
from typing import Any

from search_spaces.plan.planner import Planner, Values
from search_spaces.plan.trials import Plan, Trial
from trainable.errors import InputError
from trainable.models.registry import DEFAULT_MODEL
from trainable.preparation.sources import Sources
from trainable.registry.cells import resolve
from trainable.registry.registry import Registry
from trainable.settings.definitions import Settings, restore
from trainable.settings.estimates import CorpusShape, Cost, cost_of, least_parameters

# Round figures from the benchmarks: FLOP/s of one core with bf16 and of an H100, and a step's overhead.
_RATES = {"core": 250e9, "gpu": 70e12}
_STEP_SECONDS = {"core": 0.005, "gpu": 0.002}
_SHAPING = (
    "model",
    "size",
    "planning",
    "vocab",
    "net.",
    "words.",
    "regions.",
    "train.batch",
    "train.captions",
)


@dataclass(frozen=True)
class Forecast:
    measured_seconds: float | None  # by this sweep's finished trials
    core_seconds: float  # if no trial stops early
    gpu_seconds: float
    disk_bytes: float
    uncounted: int  # trials whose model's size is unknown


class Forecaster:
    def __init__(self, planner: Planner) -> None:
        self.shapes = {variant: _corpus_shape(data.sources) for variant, data in planner.chosen_data.items()}
        self._registry = planner.registry
        self._cost = cache(self._estimate)

    def of(self, trial: Trial) -> Cost:
        return self._cost(_shaping(trial.settings), trial.variant)

    def remaining(self, plan: Plan) -> Forecast:
        """A model whose size is unknown counts only once one of its trials has finished."""
        speeds = defaultdict(list)
        for trial in plan.trials:
            if trial.state == "finished" and trial.record:
                speeds[self._group(trial)].append(trial.record.device_seconds / self._seconds(trial, "core"))
        left = [trial for trial in plan.trials if trial.state not in ("finished", "pruned")]
        known = [trial for trial in left if self._group(trial) in (speeds or [None])]
        core, gpu = (sum(self._seconds(trial, device) for trial in known) for device in ("core", "gpu"))
        disk = sum(self.of(trial).disk_bytes for trial in known)
        if not speeds:
            stores = {(each.images, each.regions, each.feature_width) for each in self.shapes.values()}
            disk += 2 * sum(map(prod, stores))
        usual = {group: mean(each) for group, each in speeds.items()}
        measured = sum(usual[self._group(t)] * self._seconds(t, "core") for t in known) if speeds else None
        return Forecast(measured, core, gpu, disk, len(left) - len(known))

    def _group(self, trial: Trial) -> str | None:
        name: str = trial.settings["model"]
        return None if self._registry.models[name].base else name

    def _estimate(self, given: Values, variant: str) -> Cost:
        if not self._registry.models[dict(given)["model"]].base:  # a guess, for its share of a GPU
            given = tuple((resolve({"size": dict(given)["size"]}).used | dict(given)).items())
            given = _shaping(dict(given) | {"model": DEFAULT_MODEL})
        settings = _restored(given, self._registry)
        return cost_of(settings, self.shapes[variant], self._registry.weights(settings.model))

    def _seconds(self, trial: Trial, device: str) -> float:
        cost, stage = self.of(trial), "self_critical" if "self_critical" in trial.settings else "train"
        epoch = cost.flops_per_epoch / _RATES[device] + cost.steps_per_epoch * _STEP_SECONDS[device]
        drawing = 3 if stage == "self_critical" else 1
        return float(epoch * drawing * (trial.settings[f"{stage}.max_epochs"] or 1))


def fewest_parameters(settings: dict[str, Any], registry: Registry) -> int:
    """A lower bound, which is 0 where the model's size is unknown."""
    if not registry.models[settings["model"]].base:
        return 0
    return least_parameters(_restored(_shaping(settings), registry), registry.weights(settings["model"]))


def _shaping(settings: dict[str, Any]) -> Values:
    return tuple(item for item in settings.items() if item[0].startswith(_SHAPING))


@lru_cache(maxsize=4096)
def _restored(given: Values, registry: Registry) -> Settings:
    """The recipe stands in only for a searched value that has not been drawn."""
    # Heads cost nothing, and one divides any width.
    known = {name: value for name, value in given if value is not None} | {"net.heads": 1}
    usual = resolve(known, registry).used
    return restore({name: usual[name] for name, _ in given if name in usual} | known)


def _corpus_shape(sources: Sources) -> CorpusShape:
    try:
        return sources.shape
    except InputError:
        return CorpusShape()
