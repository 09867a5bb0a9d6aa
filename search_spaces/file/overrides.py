"""`--set key=value` and `--only key=value`."""

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from search_spaces.file.data_axes import DataAxes, data_value, is_data
from search_spaces.file.schema import Sweep
from search_spaces.file.yaml_file import read_yaml
from trainable.corpus.fields import as_list
from trainable.errors import InputError
from trainable.preparation.data_config import DataConfig
from trainable.registry.cells import checked
from trainable.registry.registry import BUILT_IN, Registry
from trainable.settings.messages import suggestion

Assignments = Mapping[str, Any] | Iterable[str]
_PATH_KEYS = (
    "captions",
    "list",
    "splits",
    "features",
    "feature_ids",
    "boxes",
    "images",
    "parser",
    "annotations",
    "heldout_splits",
)
_PATHS_OR_NAMES = ("backbone", "bertscore_model", "ccg")


def parse_assignments(
    given: Assignments, option: str, registry: Registry = BUILT_IN
) -> list[tuple[str, Any]]:
    """A value is YAML, and for a trial setting or the metrics `a,b` is a list. For data, it is an axis."""
    if isinstance(given, Mapping):
        return [(key, _without_paths(value)) for key, value in given.items()]
    parsed = []
    for text in as_texts(given):
        key, equals, value = (part.strip() for part in text.partition("="))
        if not equals or not key:
            raise InputError(f"{option} {text}: write key=value.")
        is_structured = value.startswith(("[", "{"))
        if is_data(name := key.removeprefix("grid.")) and not is_structured:
            is_one = "," not in value or (_is_path(name) and os.path.lexists(Path(value).expanduser()))
            parts = [value] if is_one else [part.strip() for part in value.split(",") if part.strip()]
            values = [
                part if part != "null" and _is_path(name) else read_yaml(part, f"{option} {key}")[0]
                for part in parts
            ]
            parsed.append((key, values[0]) if is_one else (f"grid.{name}", values))
            continue
        if (
            "," in value
            and not is_structured
            and (key in registry.settings or key.startswith(("metrics", "plugins", "grid.")))
        ):
            value = f"[{value}]"
        is_text = not is_structured and value != "null" and key in ("name", "tracking_uri")
        parsed.append((key, value if is_text else read_yaml(value, f"{option} {key}")[0]))
    return parsed


def parse_filters(given: Assignments, sweep: Sweep, folder: Path) -> dict[str, list[Any]]:
    """Setting or data axis -> the values, or their labels, that are let through. `folder` has the sweep."""
    registry, axes = sweep.code.registry, DataAxes(sweep.data, sweep.grid)
    filters: dict[str, list[Any]] = {}
    for key, values in parse_assignments(given, "--only", registry):
        name = key.removeprefix("grid.")
        try:
            if is_data(name) and name not in axes.names:
                raise InputError(f"{name} is not an axis of the grid.{suggestion(name, axes.names)}")
            filters.setdefault(name, []).extend(
                axes.named(name, value, folder) if is_data(name) else checked(name, value, registry)
                for value in as_list(values)
            )
        except InputError as error:
            raise InputError(f"--only: {error}") from None
    return filters


def apply_override(document: dict[str, Any], key: str, value: Any, registry: Registry) -> None:
    """Change a sweep whose sections are already flat. A trial setting wins wherever the file has it."""
    section, _, rest = key.partition(".")
    if section == "preset":
        raise InputError("--set cannot change the preset. Give the preset's name as the sweep.")
    if is_data(name := rest if section in ("base", "grid") else key):
        _set_data(document, name, value, section == "grid", registry)
        return
    if section in ("base", "grid") and rest:
        key = rest
    elif section in Sweep.model_fields:
        _set_nested(document, key, value, registry)
        return
    if key not in registry.settings:
        known = [
            *registry.settings,
            *Sweep.model_fields,
            *(f"data.{name}" for name in DataConfig.model_fields),
        ]
        raise InputError(f"--set: unknown key '{key}'.{suggestion(key, known)}")
    document["search"].pop(key, None)
    document["base"].pop(key, None)
    for grid in document["grid"]:
        if key in grid or isinstance(value, list):
            grid[key] = value
    if not isinstance(value, list):
        document["base"][key] = value


def _set_data(document: dict[str, Any], key: str, value: Any, is_axis: bool, registry: Registry) -> None:
    """A list is an axis, unless the key takes a list, as data.captions does."""
    if isinstance(value, list) and not is_axis:
        try:
            data_value(key, value, Path())
        except InputError:
            is_axis = True
    values = [_from_here(key, each) for each in (as_list(value) if is_axis else [value])]
    for grid in document["grid"]:
        for inner in [name for name in grid if name.startswith(f"{key}.")]:
            del grid[inner]
        if is_axis or any(f"{key}.".startswith(f"{name}.") for name in grid):
            grid[key] = values
    if not is_axis:
        if document.get("data") == "demo":
            document["data"] = {"demo": {}}
        _set_nested(document, key, values[0], registry)


def _set_nested(document: dict[str, Any], key: str, value: Any, registry: Registry) -> None:
    section, _, rest = key.partition(".")
    names = key.split(".")
    if section in ("search", "baseline") and rest:
        setting, _, field = rest.rpartition(".")
        names = (
            [section, setting, field]
            if rest not in registry.settings and setting in registry.settings
            else [section, rest]
        )
    if key in ("plugins", "data"):
        value = _from_here(key, value)
    if section == "sample" and rest and not isinstance(document.get(section, {}), dict):
        document[section] = {"arms": document[section]}
    target = document
    for name in names[:-1]:
        if not isinstance(target.get(name), dict):
            target[name] = {}
        target = target[name]
    target[names[-1]] = value


def _is_path(key: str) -> bool:
    return key == "plugins" or _field(key) in (*_PATH_KEYS, *_PATHS_OR_NAMES)


def _field(key: str) -> str:
    """The name that decides a data key's type."""
    parts = key.split(".")
    return "".join(parts[3:4] if key.startswith("data.evaluations.") else parts[1:2])


def _from_here(key: str, value: Any) -> Any:
    """A path typed on the command line starts in the working folder, not in the sweep file's."""
    if isinstance(value, dict):
        return {name: _from_here(f"{key}.{name}", item) for name, item in value.items()}
    if isinstance(value, list):
        return [_from_here(key, item) for item in value]
    if isinstance(value, str) and _is_path(key):
        path = Path(value).expanduser()
        return str(path.absolute()) if _field(key) not in _PATHS_OR_NAMES or path.is_dir() else value
    return value


def _without_paths(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _without_paths(item) for name, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_without_paths(item) for item in value]
    return str(value) if isinstance(value, Path) else value


def as_texts(given: Assignments) -> list[str]:
    """As they would be typed."""
    if not isinstance(given, Mapping):
        return [given] if isinstance(given, str) else list(given)
    plain = _without_paths(given)
    return [f"{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in plain.items()]
