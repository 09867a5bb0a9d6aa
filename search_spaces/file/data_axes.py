"""Keys of `data` as axes of the grid: their values, a short label for each, and the data of each cell."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from trainable.errors import InputError
from trainable.keys import key_of
from trainable.preparation.data_config import DataConfig
from trainable.settings.messages import reason, suggestion
from trainable.workspace.cache import cached_method

Label = str | int | float
Labels = tuple[tuple[str, Label], ...]  # data keys, each with the label of its value
_OF_THE_BACKBONE = ("data.backbone", "data.grid_side")
_LONGEST_LABEL = 60
_KNOWN = [
    *(f"data.{name}" for name in DataConfig.model_fields),
    *(f"data.{name}.{part}" for name, section in DataConfig().model_dump().items()
      if isinstance(section, dict) for part in section),
]  # fmt: skip


class DataChoice(NamedTuple):
    """A cell's data."""

    variant: str = ""  # its key in `DataAxes.variants`; empty in a sweep without data axes
    labels: Labels = ()  # of the axes that it uses


def is_data(name: str) -> bool:
    return name.startswith("data.")


def data_value(name: str, value: Any, folder: Path) -> Any:
    """The canonical form of one data key's value, as JSON. Its paths start in `folder`."""
    section: dict[str, Any] = {}
    _put(section, name, value)
    try:
        config = DataConfig.model_validate(section, context={"folder": folder, "is_partial": True})
    except ValidationError as error:
        depth = name.count(".")
        if any(each["type"] == "extra_forbidden" and len(each["loc"]) <= depth for each in error.errors()):
            raise InputError(f"unknown key '{name}'.{suggestion(name, _KNOWN)}") from None
        raise InputError(f"{name} cannot be {value!r}: {reason(error)}.") from None
    found = _get(config, name)
    if found is None and value not in (None, []):
        raise InputError(f"unknown key '{name}'. A held-out set is written as heldout_1.")
    return found


def distinct(values: Sequence[Any]) -> list[Any]:
    return list({_text(value): value for value in values}.values())


class DataAxes:
    """`grids` hold canonical values. Where a grid lacks an axis, its cells have the value under `data`."""

    def __init__(self, data: DataConfig, grids: Sequence[Mapping[str, Sequence[Any]]]) -> None:
        self._data, self._grids = data, grids
        self.names = list(dict.fromkeys(name for grid in grids for name in grid if is_data(name)))
        self.variants: dict[str, DataConfig] = {}  # those that `choose` has made

    def labelled(self, grid: Mapping[str, Sequence[Any]]) -> dict[str, Sequence[Any]]:
        """With labels in the place of the data's values."""
        return {
            name: [self._labels(name)[_text(value)] for value in values] if is_data(name) else values
            for name, values in grid.items()
        }

    @cached_method
    def choose(self, given: Labels) -> DataChoice:
        if not self.names:
            self.variants[""] = self._data
            return DataChoice()
        section = self._data.model_dump(mode="json", exclude_defaults=True)
        for name, label in sorted(given):  # data.splits comes before data.splits.train
            text = next(text for text, own in self._labels(name).items() if own == label)
            _put(section, name, json.loads(text))
        try:
            # Paths are absolute by now, and a model's name must not be taken for a folder.
            config = DataConfig.model_validate(section, context={"folder": os.devnull})
        except ValidationError as error:
            cell = " ".join(f"{name}={label}" for name, label in given)
            raise InputError(f"In the cells with {cell or 'no data axis'}, {reason(error)}.") from None
        self.variants[variant := key_of(config.model_dump(mode="json"))] = config
        extracts = config.images and not config.features
        used = [name for name in self.names if extracts or name not in _OF_THE_BACKBONE]
        return DataChoice(variant, tuple((name, self.level(variant, name)) for name in used))

    @cached_method
    def level(self, variant: str, name: str) -> Label:
        """The label of a variant's value for any data key."""
        return self._label(name, _get(self.variants[variant], name))

    def named(self, name: str, given: Any, folder: Path) -> Label:
        """The label that a user means, by a value as in the sweep file, a path from here, or the label."""
        labels = self._labels(name)
        for start in (folder, Path()):
            with suppress(InputError):
                if (text := _text(data_value(name, given, start))) in labels:
                    return labels[text]
        spelled = [label for label in labels.values() if str(label) == str(given)]
        return spelled[0] if spelled else self._label(name, data_value(name, given, folder))

    def _label(self, name: str, value: Any) -> Label:
        labels = self._labels(name)
        if (text := _text(value)) in labels:
            return labels[text]
        label = _short([*map(json.loads, labels), value])[-1]
        return f"another {label}" if label in labels.values() else label

    @cached_method
    def _labels(self, name: str) -> dict[str, Label]:
        """By each value's text."""
        values = distinct([own for grid in self._grids for own in grid.get(name, [_get(self._data, name)])])
        return dict(zip(map(_text, values), _short(values), strict=True))


def _short(values: Sequence[Any]) -> list[Label]:
    """A path keeps only as many of its last parts as tell it from the others."""
    paths = {leaf for value in values for leaf in _leaves(value) if isinstance(leaf, str) and leaf[:1] == "/"}

    def end(path: str) -> str:
        parts = path.split("/")
        ends = ("/".join(parts[start:]) for start in range(len(parts) - 1, 0, -1))
        others = paths - {path}
        return next((end for end in ends if not any(other.endswith(f"/{end}") for other in others)), path)

    def written(value: Any, others: Sequence[Any] = ()) -> str:
        if isinstance(value, dict):  # what all the values share says nothing
            own = [
                key for key in value if any((other or {}).get(key) != value[key] for other in others)
            ] or list(value)
            return ",".join(f"{key}:{written(value[key])}" for key in own if value[key] not in (None, []))
        if isinstance(value, list):
            return "+".join(map(written, value))
        return "" if value is None else end(value) if value in paths else str(value)

    labels: list[Label] = []
    for number, value in enumerate(values, 1):
        label = value if type(value) in (int, float) else written(value, values) or "none"
        if isinstance(label, str) and len(label) > _LONGEST_LABEL:
            label = f"{label[: _LONGEST_LABEL // 2]}…{label[-_LONGEST_LABEL // 3 :]}"
        labels.append(f"{label}#{number}" if label in labels else label)
    return labels


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    else:
        yield value


def _text(value: Any) -> str:
    return json.dumps(value)


def _put(section: dict[str, Any], name: str, value: Any) -> None:
    *parents, last = name.split(".")[1:]
    for parent in parents:
        section[parent] = section.get(parent) or {}
        section = section[parent]
    section[last] = value


def _get(config: DataConfig, name: str) -> Any:
    value: Any = config.model_dump(mode="json")
    for part in name.split(".")[1:]:
        value = value.get(part) if isinstance(value, dict) else None
    return value
