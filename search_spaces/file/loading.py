"""From a file or a preset's name to a checked sweep. Every refusal names its line."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from search_spaces.file.data_axes import DataAxes, data_value, distinct, is_data
from search_spaces.file.overrides import Assignments, apply_override, as_texts, parse_assignments
from search_spaces.file.schema import DEFAULT_METRICS, PAPER_VALUES, Range, Resources, Sample, Sweep
from search_spaces.file.yaml_file import MAX_BYTES, Place, read_yaml
from trainable.corpus.fields import Fields, as_list
from trainable.errors import InputError, PluginError
from trainable.preparation.data_config import DataConfig, Demo, EvaluationConfig, Splits
from trainable.registry.cells import checked, spelled
from trainable.registry.reading import Plugins
from trainable.registry.registry import BUILT_IN, METRIC_SETTINGS, Registry
from trainable.settings.definitions import REPLICATE_AXES
from trainable.settings.messages import reason, suggestion

PRESETS = Path(__file__).parents[1] / "presets"
_SECTIONS: dict[str, type[BaseModel]] = {
    "data": DataConfig,
    "demo": Demo,
    "fields": Fields,
    "splits": Splits,
    "resources": Resources,
    "sample": Sample,
}


def preset_names() -> list[str]:
    return sorted(file.stem for file in PRESETS.glob("*.yaml"))


def is_sweep(source: str | Path) -> bool:
    return Path(source).expanduser().is_file() or str(source) in preset_names()


def sweep_file(source: str | Path) -> Path:
    path = Path(source).expanduser()
    if path.is_file():
        return path
    if str(source) in preset_names():
        return PRESETS / f"{source}.yaml"
    raise InputError(f"{source} is neither a file nor a preset. The presets are {', '.join(preset_names())}.")


def load_sweep(source: str | Path, overrides: Assignments = ()) -> Sweep:
    path = sweep_file(source)
    reader = _Reader(path, str(source))
    document = reader.document(overrides)
    registry = reader.plugins.registry
    fixed: list[tuple[str, Any]] = []
    if path.parent == PRESETS:
        document["preset"] = path.stem
    elif (preset := document.get("preset")) is not None:
        if preset not in preset_names():
            raise reader.error(
                ("preset",), f"unknown preset '{preset}'.{suggestion(str(preset), preset_names())}"
            )
        own_base = document.get("base", {})
        inherited = _Reader(PRESETS / f"{preset}.yaml", preset).document()
        document = inherited | document | {"base": inherited.get("base", {}) | own_base}
        if "grid" in reader.keys:
            document.pop("on_demo", None)
        else:  # a fixed value takes the place of the preset's axis or search
            fixed = [(name, value) for name, value in own_base.items() if name in registry.settings]
    document = {"name": path.stem, "base": {}, "grid": [{}], "search": {}} | document
    changes = parse_assignments(overrides, "--set", registry)
    on_demo = document.pop("on_demo", {})  # a preset's sizes that the small demo corpus cannot supply
    sweep = reader.validated(document, fixed, changes)
    if sweep.data.demo and on_demo:
        sweep = reader.validated(document | on_demo, fixed, changes)
    return sweep


class _Reader:
    def __init__(self, path: Path, origin: str) -> None:
        self._path, self._origin = path, origin
        self._lines: dict[Place, int] = {}
        self._overridden: list[str] = []
        self._axes: set[str] = set()
        self.keys: list[str] = []
        self.plugins = Plugins()

    def document(self, overrides: Assignments = ()) -> dict[str, Any]:
        try:
            with self._path.open(encoding="utf-8-sig") as file:
                text = file.read(MAX_BYTES + 1)
        except (OSError, UnicodeDecodeError) as error:
            raise InputError(f"{self._origin} cannot be read as UTF-8 text: {error}") from None
        content, self._lines = read_yaml(text, self._origin)
        if not isinstance(content, dict):
            raise InputError(f"{self._origin} holds no sweep. Write keys such as `data:` and `grid:`.")
        if "on_demo" in content and self._path.parent != PRESETS:
            raise self.error(("on_demo",), "unknown key 'on_demo'.")
        self.keys = list(content)
        self._read_plugins(content, overrides)
        return self._flattened({key: value for key, value in content.items() if value is not None})

    def _read_plugins(self, content: dict[str, Any], overrides: Assignments) -> None:
        """They come first, because they bring settings and names that the rest of the file may use."""
        named = {"plugins": content.get("plugins")}
        own = [text for text in as_texts(overrides) if text.partition("=")[0].strip() == "plugins"]
        for key, value in parse_assignments(own, "--set"):
            apply_override(named, key, value, BUILT_IN)
        paths = as_list(named["plugins"] or [])
        if not all(isinstance(path, str) for path in paths):
            raise self.error(("plugins",), "plugins should list Python files or package folders.")
        try:
            self.plugins = Plugins([self._path.parent / Path(path).expanduser() for path in paths])
        except PluginError:
            raise  # it names a line of its own
        except InputError as error:
            raise (
                InputError(f"--set plugins: {error}") if own else self.error(("plugins",), str(error))
            ) from None

    def validated(
        self, document: dict[str, Any], fixed: list[tuple[str, Any]], changes: list[tuple[str, Any]]
    ) -> Sweep:
        document, registry = copy.deepcopy(document), self.plugins.registry
        for key, value in fixed:
            if not isinstance(value, list):
                with self._at("base", key):
                    apply_override(document, key, checked(key, value, registry), registry)
        for key, value in changes:
            apply_override(document, key, value, registry)
            document = {"base": {}, "grid": [{}], "search": {}} | self._flattened(document)
            self._overridden.append(key.removeprefix("grid.") if key.startswith("grid.data.") else key)
        self._check_settings(document)
        is_partial = any(is_data(name) for grid in document["grid"] for name in grid)
        context = {"folder": self._path.parent, "plugins": self.plugins, "is_partial": is_partial}
        try:
            return self._with_labels(Sweep.model_validate(document, context=context))
        except ValidationError as error:
            raise self._explained(error) from None

    def _with_labels(self, sweep: Sweep) -> Sweep:
        """The baseline and the rules of `exclude` name data as the tables do."""
        axes, folder = DataAxes(sweep.data, sweep.grid), self._path.parent
        baseline, rules = dict(sweep.baseline), tuple(map(dict, sweep.exclude))
        for name in filter(is_data, baseline):
            with self._at("baseline", name):
                baseline[name] = axes.named(name, baseline[name], folder)
        for index, rule in enumerate(rules):
            for name in filter(is_data, rule):
                with self._at("exclude", index, name):
                    rule[name] = tuple(axes.named(name, value, folder) for value in rule[name])
        return sweep.model_copy(update={"baseline": baseline, "exclude": rules})

    def error(self, place: Place, message: str) -> InputError:
        names = [part for part in place if isinstance(part, str)]
        dotted = [".".join(names[first:]) + "." for first in (0, 1)]
        for key in self._overridden:
            if any(name.startswith(f"{key}.") for name in dotted):
                return InputError(f"--set {key}: {message}")
        known = [place[:end] for end in range(len(place), 0, -1) if place[:end] in self._lines]
        return InputError(f"{self._origin}{f', line {self._lines[known[0]]}' if known else ''}: {message}")

    def _flattened(self, document: dict[str, Any]) -> dict[str, Any]:
        """`train: {lr: 1}` is `train.lr: 1`, and one grid is a list of one."""
        for section in ("grid", "exclude"):
            if document.get(section) is not None:
                is_list = isinstance(document[section], list)
                document[section] = [
                    self._flat(each, (section, index) if is_list else (section,), (section, index))
                    for index, each in enumerate(as_list(document[section]))
                ]
            self._axes = {name for grid in document.get("grid") or () for name in grid}
        for section in ("base", "search", "baseline"):
            if section in document:
                document[section] = self._flat(document[section], (section,), (section,))
        return document

    def _flat(self, section: Any, written: Place, place: Place, prefix: str = "") -> dict[str, Any]:
        if not isinstance(section, Mapping):
            raise self.error(written, f"{place[0]} should map settings to values.")
        flat: dict[str, Any] = {}
        for key, value in section.items():
            name = prefix + key
            entries = {name: value}
            if isinstance(value, Mapping) and (
                any(known.startswith(f"{name}.") for known in self.plugins.registry.settings)
                # A baseline may name a whole mapping that is one of an axis's values.
                or (is_data(f"{name}.") and (place[0] == "grid" or name not in self._axes))
            ):
                entries = self._flat(value, (*written, key), place, f"{name}.")
            elif (*written, key) in self._lines:
                self._lines[*place, name] = self._lines[*written, key]
            if repeated := flat.keys() & entries.keys():
                raise self.error((*written, key), f'the key "{repeated.pop()}" is repeated. Keep one.')
            flat |= entries
        return flat

    def _check_settings(self, document: dict[str, Any]) -> None:
        registry, folder = self.plugins.registry, self._path.parent
        for section in ("base", "baseline"):
            for name, value in document.get(section, {}).items():
                with self._at(section, name):
                    if is_data(name) and section == "base":
                        raise InputError(f"{name} goes under data or, with several values, under grid.")
                    if is_data(name):
                        continue
                    if isinstance(value, list):
                        raise InputError(f"{name} has several values. Move it under grid.")
                    document[section][name] = checked(name, value, registry)
        for index, grid in enumerate(document["grid"]):
            for name, values in grid.items():
                with self._at("grid", index, name):
                    if name in DataConfig.model_fields:
                        raise InputError(f"unknown setting '{name}'. The nearest is 'data.{name}'.")
                    if name == "data":
                        raise InputError(
                            "an axis is one key of data, such as data.captions. For keys that change "
                            "together, write a list of grids."
                        )
                    if is_data(name):
                        grid[name] = distinct([data_value(name, each, folder) for each in as_list(values)])
                    else:
                        grid[name] = list(
                            dict.fromkeys(checked(name, value, registry) for value in as_list(values))
                        )
                    if not grid[name]:
                        raise InputError(f"{name} has no values.")
        document["exclude"] = document.get("exclude") or []
        for index, rule in enumerate(document["exclude"]):
            if not rule:
                raise self.error(("exclude", index), "an empty rule would drop every cell.")
            for name, values in rule.items():
                with self._at("exclude", index, name):
                    if name in document["search"]:
                        raise InputError(f"{name} is searched, so no cell has one value of it.")
                    if not is_data(name):
                        rule[name] = [checked(name, value, registry) for value in as_list(values)]
        for name, space in document["search"].items():
            with self._at("search", name):
                if any(name in grid for grid in document["grid"]):
                    raise InputError(f"{name} is under both grid and search. Keep one.")
                document["search"][name] = _checked_range(name, space, registry)
        known, metrics = list(registry.metrics), []
        for name in as_list(document.get("metrics", [*DEFAULT_METRICS, *registry.own_metrics])):
            if not (found := spelled(str(name), known)):
                choices = suggestion(str(name), known) or f" Choose from {', '.join(known)}."
                raise self.error(("metrics",), f"unknown metric '{str(name).lower()}'.{choices}")
            metrics.append(found)
        # A study's objective, and any other score that steers training, must be in the table.
        if any(name.startswith("decode.") for name in document["search"]):
            metrics += ["bleu", "cider"]
        for section in (document["base"], *document["grid"]):
            named = (value for name in METRIC_SETTINGS for value in as_list(section.get(name)))
            metrics += [name for name in named if name not in (None, "bleu", "cider")]
        document["metrics"] = list(dict.fromkeys(metrics))

    @contextmanager
    def _at(self, *place: str | int) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise self.error(place, str(error)) from None

    def _explained(self, error: ValidationError) -> InputError:
        problems = error.errors()
        problem = next((item for item in problems if item["type"] == "extra_forbidden"), problems[0])
        place = problem["loc"]
        if problem["type"] != "extra_forbidden":
            name = ".".join(part for part in place if isinstance(part, str) and "[" not in part)
            return self.error(place, f"{name}: {reason(error)}." if name else f"{reason(error)}.")
        key = str(place[-1])
        if len(place) == 1 and key in self.plugins.registry.settings:
            return self.error(place, f"unknown key '{key}'. A trial setting goes under base or grid.")
        section: type[BaseModel] = Sweep if len(place) == 1 else Range
        if len(place) > 1 and place[0] != "search":
            is_of_set = place[1] == "evaluations" and len(place) == 4
            section = EvaluationConfig if is_of_set else _SECTIONS[str(place[-2])]
        known = [
            *section.model_fields,
            *(f"data.{name}" for name in DataConfig.model_fields if len(place) == 1),
        ]
        return self.error(place, f"unknown key '{key}'.{suggestion(key, known)}")


def _checked_range(name: str, space: Any, registry: Registry) -> dict[str, Any]:
    if is_data(name):
        raise InputError(f"{name} chooses the data, so it cannot be searched. Put it under grid.")
    if name not in registry.settings:
        checked(name, None, registry)
    if name in REPLICATE_AXES:
        raise InputError(f"{name} makes replicates, and choosing the best would flatter. Put it under grid.")
    if name in METRIC_SETTINGS:
        raise InputError(f"{name} is the search's own objective. Put it under grid.")
    if name in ("model", "size"):
        raise InputError(
            f"{name} chooses the other settings' defaults, so it cannot be searched. Put it under grid."
        )
    space = {"choices": space} if isinstance(space, list) else space
    if not isinstance(space, dict):
        raise InputError(f"{name} needs a range, such as {{low: 0.5, high: 4.0, trials: 8}}.")
    return _canonical_range(name, dict(space), registry)


def _canonical_range(name: str, space: dict[str, Any], registry: Registry) -> dict[str, Any]:
    for key in space.keys() & {"low", "high"}:
        space[key] = checked(name, space[key], registry)
    for key in space.keys() & {"choices", "first"}:
        space[key] = [checked(name, value, registry) for value in as_list(space[key])]
    if "choices" in space:  # `first` keeps its repeats, since it pairs up with other settings' by position
        space["choices"] = list(dict.fromkeys(space["choices"]))
    if name == "self_critical" and "none" in space.get("choices", ()):
        raise InputError("self_critical: leave none out of the choices. The first stage is reported anyway.")
    if None in space.get("choices", ()):
        raise InputError(f"{name}: null cannot be one of the choices. Put it under grid.")
    bounds = [space[key] for key in ("low", "high") if key in space]
    if bounds and any(type(value) not in (int, float) for value in [*bounds, *space.get("first", ())]):
        raise InputError(f"{name} is not a number. Give choices.")
    if "first" not in space and len(bounds) == 2:
        space["first"] = [value for value in PAPER_VALUES.get(name, ()) if bounds[0] <= value <= bounds[1]]
    return space
