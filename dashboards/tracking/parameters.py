"""A trial's settings and data as MLflow parameters."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from dashboards.tracking.names import metric_name
from search_spaces.plan.trials import Trial
from trainable.credentials import without_credentials
from trainable.preparation.data_config import DataConfig

AXIS_PREFIX = "axis."
LONGEST_VALUE = 5000
_DATA_PREFIXES = tuple(f"data.{name}." for name in DataConfig.model_fields)


def parameters(settings: Mapping[str, Any], axes: Sequence[str], data: Mapping[str, Any]) -> dict[str, str]:
    found = {name: str(value) for name, value in settings.items() if value is not None}
    # Parallel coordinates silently drop a run that lacks a parameter, or has a number among words.
    for axis in axes:
        is_number = type(settings.get(axis)) in (int, float)
        found[AXIS_PREFIX + axis] = f"[{found[axis]}]" if is_number else found.get(axis, "none")
    if "images" in data and "features" not in data:
        data = {"backbone": DataConfig().backbone, **data}
    data = {name: value for name, value in data.items() if name != "evaluations"}  # see `set_tags`
    return found | dict(_flattened("data", data) if data else ())


def set_tags(trial: Trial, data: Mapping[str, Any]) -> dict[str, str]:
    """Tags, because evaluation sets are added to finished trials, and a parameter can never change."""
    tags: dict[str, str] = {}
    for name in trial.sets:
        if path := trial.results_file(name):
            own = {"data": json.dumps(data["evaluations"][name])[:LONGEST_VALUE], "captions": path}
            tags |= {f"capsweep.set.{name}.{part}": text for part, text in own.items()}
    return tags


def without_axes(data: Mapping[str, str], axes: Iterable[str]) -> dict[str, str]:
    """The data parameters that none of these axes sets."""
    prefixes = tuple(f"{axis}." for axis in axes)
    return {name: value for name, value in data.items() if not f"{name}.".startswith(prefixes)}


def axes_of(params: Mapping[str, str]) -> list[str]:
    return [name.removeprefix(AXIS_PREFIX) for name in params if name.startswith(AXIS_PREFIX)]


def data_of(params: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in params.items() if f"{name}.".startswith(_DATA_PREFIXES)}


def _flattened(name: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict) and value:
        for part, inner in value.items():
            yield from _flattened(f"{name}.{part}", inner)
    else:
        text = ", ".join(value) if isinstance(value, list) else "default" if value == {} else str(value)
        yield metric_name(name), without_credentials(text)[:LONGEST_VALUE]
