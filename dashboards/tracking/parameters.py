"""A trial's settings and data as MLflow parameters."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from dashboards.tracking.names import metric_name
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
    return found | dict(_flattened("data", data) if data else ())


def data_of(params: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in params.items() if f"{name}.".startswith(_DATA_PREFIXES)}


def _flattened(name: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict) and value:
        for part, inner in value.items():
            yield from _flattened(f"{name}.{part}", inner)
    else:
        text = ", ".join(value) if isinstance(value, list) else "default" if value == {} else str(value)
        yield metric_name(name), without_credentials(text)[:LONGEST_VALUE]
