"""How long a plan's remaining trials may take, and how much disk they will need."""

from dataclasses import dataclass
from functools import cache
from statistics import mean
from typing import Any

from search_spaces.plan.trials import Plan, Trial
from trainable.errors import InputError
from trainable.preparation.sources import Sources
from trainable.settings.definitions import Settings
from trainable.settings.estimates import CorpusShape, Cost, cost_of
from trainable.settings.recipes import resolve, restore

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


class Forecaster:
    def __init__(self, sources: Sources) -> None:
        self.shape = _corpus_shape(sources)
        self._cost = cache(lambda given: cost_of(_restored(given), self.shape))

    def of(self, trial: Trial) -> Cost:
        return self._cost(_shaping(trial.settings))

    def remaining(self, plan: Plan) -> Forecast:
        left = [trial for trial in plan.trials if trial.state not in ("finished", "pruned")]
        speeds = [
            trial.record.device_seconds / self._seconds(trial, "core")
            for trial in plan.trials
            if trial.state == "finished" and trial.record
        ]
        core, gpu = (sum(self._seconds(trial, device) for trial in left) for device in ("core", "gpu"))
        disk = sum(self.of(trial).disk_bytes for trial in left)
        if not speeds:
            disk += 2 * self.shape.images * self.shape.regions * self.shape.feature_width
        return Forecast(mean(speeds) * core if speeds else None, core, gpu, disk)

    def _seconds(self, trial: Trial, device: str) -> float:
        cost, stage = self.of(trial), "self_critical" if "self_critical" in trial.settings else "train"
        epoch = cost.flops_per_epoch / _RATES[device] + cost.steps_per_epoch * _STEP_SECONDS[device]
        drawing = 3 if stage == "self_critical" else 1
        return float(epoch * drawing * (trial.settings[f"{stage}.max_epochs"] or 1))


def shaping_settings(settings: dict[str, Any]) -> Settings:
    """Those of a trial's own settings that decide its costs."""
    return _restored(_shaping(settings))


def _shaping(settings: dict[str, Any]) -> tuple[tuple[str, Any], ...]:
    return tuple(item for item in settings.items() if item[0].startswith(_SHAPING))


@cache
def _restored(given: tuple[tuple[str, Any], ...]) -> Settings:
    """The recipe stands in only for a searched value that has not been drawn."""
    # Heads cost nothing, and one divides any width.
    known = {name: value for name, value in given if value is not None} | {"net.heads": 1}
    usual = resolve(known).used
    return restore({name: usual[name] for name, _ in given if name in usual} | known)


def _corpus_shape(sources: Sources) -> CorpusShape:
    try:
        return sources.shape
    except InputError:
        return CorpusShape()
