"""`--set key=value` and `--only key=value`."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from search_spaces.file.schema import Sweep
from search_spaces.file.yaml_file import read_yaml
from trainable.errors import InputError
from trainable.preparation.data_config import DataConfig, as_list
from trainable.registry.cells import checked
from trainable.registry.registry import BUILT_IN, Registry
from trainable.settings.messages import suggestion

Assignments = Mapping[str, Any] | Iterable[str]
_PATH_KEYS = (
    "captions",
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
    """A value is YAML, and for a trial setting or the metrics `a,b` is a list."""
    if isinstance(given, Mapping):
        return [(key, _without_paths(value)) for key, value in given.items()]
    parsed = []
    for text in as_texts(given):
        key, equals, value = (part.strip() for part in text.partition("="))
        if not equals or not key:
            raise InputError(f"{option} {text}: write key=value.")
        is_structured = value.startswith(("[", "{"))
        if (
            "," in value
            and not is_structured
            and (key in registry.settings or key.startswith(("metrics", "plugins", "grid.")))
        ):
            value = f"[{value}]"
        is_text = not is_structured and value != "null" and (key in ("name", "tracking_uri") or _is_path(key))
        parsed.append((key, value if is_text else read_yaml(value, f"{option} {key}")[0]))
    return parsed


def parse_filters(given: Assignments, registry: Registry = BUILT_IN) -> dict[str, list[Any]]:
    """Setting -> the values that are let through."""
    filters: dict[str, list[Any]] = {}
    for name, values in parse_assignments(given, "--only", registry):
        try:
            filters.setdefault(name, []).extend(checked(name, value, registry) for value in as_list(values))
        except InputError as error:
            raise InputError(f"--only: {error}") from None
    return filters


def apply_override(document: dict[str, Any], key: str, value: Any, registry: Registry) -> None:
    """Change a sweep whose sections are already flat. A trial setting wins wherever the file has it."""
    section, _, rest = key.partition(".")
    if section == "preset":
        raise InputError("--set cannot change the preset. Give the preset's name as the sweep.")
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
    if key == "plugins":
        value = _from_here(value, may_be_a_name=False)
    if key == "data" and isinstance(value, dict):
        value = {
            name: _from_here(item, name in _PATHS_OR_NAMES) if _is_path(f"data.{name}") else item
            for name, item in value.items()
        }
    if section == "data" and rest:
        if document.get("data") == "demo":
            document["data"] = {"demo": {}}
        if _is_path(key):
            value = _from_here(value, may_be_a_name=names[1] in _PATHS_OR_NAMES)
    target = document
    for name in names[:-1]:
        if not isinstance(target.get(name), dict):
            target[name] = {}
        target = target[name]
    target[names[-1]] = value


def _is_path(key: str) -> bool:
    return key.startswith("data.") and key.split(".")[1] in (*_PATH_KEYS, *_PATHS_OR_NAMES)


def _from_here(value: Any, may_be_a_name: bool) -> Any:
    """A path typed on the command line starts in the working folder, not in the sweep file's."""
    if isinstance(value, dict):
        return {name: _from_here(item, may_be_a_name) for name, item in value.items()}
    if isinstance(value, list):
        return [_from_here(item, may_be_a_name) for item in value]
    if isinstance(value, str) and (not may_be_a_name or Path(value).expanduser().is_dir()):
        return str(Path(value).expanduser().absolute())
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
