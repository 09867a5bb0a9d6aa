"""How a user's values and a model's defaults become a cell's settings."""

from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any

from pydantic import TypeAdapter, ValidationError

from trainable.errors import InputError
from trainable.models.own_settings import own_value
from trainable.models.registry import DEFAULT_MODEL
from trainable.registry.registry import BUILT_IN, METRIC_SETTINGS, Registry
from trainable.settings.definitions import DEFINITIONS, MODEL_SETTINGS, Settings, plain_word, restore
from trainable.settings.messages import reason, suggestion

_NAMING = ("model", "tags", *METRIC_SETTINGS)
_DEFAULTS = {name: Settings.model_fields[attribute].default for name, (attribute, _) in DEFINITIONS.items()}


def resolve(assigned: Mapping[str, Any], registry: Registry = BUILT_IN) -> Settings:
    """The cell with these values, by dotted name, and its model's defaults for all the others."""
    given = {"model": DEFAULT_MODEL, "size": _DEFAULTS["size"]} | {
        name: checked(name, value, registry) for name, value in assigned.items()
    }
    model = registry.models[given["model"]]
    uses, own = model.settings, {f"{model.name}.{name}": each["default"] for name, each in model.own.items()}
    values = {name: _DEFAULTS[name] for name in uses} | own | model.recipes[given["size"]]
    if (values | given).get("self_critical", "none") != "none":
        values |= model.recipes["self_critical"]
    values |= given
    if values.get("self_critical.reward"):
        values.setdefault("self_critical.metric", values["self_critical.reward"])
    unused = {*MODEL_SETTINGS, *registry.own_settings} - uses - own.keys()
    try:
        # The second pass resets unused values, so that nothing unhashed can affect a result.
        return restore(restore({name: value for name, value in values.items() if name not in unused}).used)
    except ValidationError as error:
        raise InputError(f"{reason(error)}.") from None


def checked(name: str, value: Any, registry: Registry = BUILT_IN) -> Any:
    """The canonical form of one setting's value: `1k` is 1000 and `POS` is `pos`."""
    if name not in registry.settings:
        raise InputError(f"unknown setting '{name}'.{suggestion(name, registry.settings)}")
    try:
        if name in registry.own_settings:
            return own_value(registry.own_settings[name]["schema"], value)
        if name not in _NAMING or value is _DEFAULTS[name]:
            return _adapter(name).validate_python(value)
    except ValidationError as error:
        raise InputError(f"{name} cannot be {value!r}: {reason(error)}.") from None
    known = choices(name, registry)
    if found := spelled(value, known):
        return found
    listed = f"{', '.join(map(repr, known[:-1]))} or {known[-1]!r}"
    raise InputError(f"{name} cannot be {value!r}: it should be {listed}. Your own go under plugins.")


def choices(name: str, registry: Registry = BUILT_IN) -> list[str]:
    """The values of a setting that names a model, a tag set or a metric. Empty for any other setting."""
    if name in METRIC_SETTINGS:
        return [each.name for each in registry.metrics.values() if each.main]
    return list(registry.models if name == "model" else registry.tag_sets if name == "tags" else ())


def spelled(value: Any, known: list[str]) -> str | None:
    """The name that `value` spells, whatever its case and its dashes."""
    if value in known:
        return str(value)
    return next((name for name in known if plain_word(name) == plain_word(value)), None)


@cache
def _adapter(name: str) -> TypeAdapter[Any]:
    field = Settings.model_fields[DEFINITIONS[name][0]]
    kind: Any = Annotated[(field.annotation, *field.metadata)] if field.metadata else field.annotation
    return TypeAdapter(kind)
