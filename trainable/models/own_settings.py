"""The parameters of a model's constructor as typed settings. Each type is kept as JSON Schema."""

import inspect
import json
import operator
from functools import cache, reduce
from typing import Annotated, Any, Literal, TypedDict

from pydantic import Field, PydanticUserError, TypeAdapter, ValidationError

from trainable.errors import InputError
from trainable.settings.definitions import Number
from trainable.settings.messages import reason

SUPPLIED = ("settings", "vocabulary", "vocabulary_size", "feature_width")
_BOUNDS = {"minimum": "ge", "exclusiveMinimum": "gt", "maximum": "le", "exclusiveMaximum": "lt"}


class OwnSetting(TypedDict):
    schema: dict[str, Any]
    default: Any


def constructor_parameters(network: type) -> dict[str, inspect.Parameter]:
    """With those of its ancestors, for as long as each passes `**kwargs` on."""
    found: dict[str, inspect.Parameter] = {}
    for ancestor in network.__mro__:
        if (constructor := vars(ancestor).get("__init__")) and not ancestor.__module__.startswith("torch.nn"):
            parameters = list(inspect.signature(constructor).parameters.values())[1:]
            for each in parameters:
                if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
                    found.setdefault(each.name, each.replace(annotation=_evaluated(each, constructor)))
            if not any(each.kind == each.VAR_KEYWORD for each in parameters):
                break
    return found


def own_settings(network: type) -> dict[str, OwnSetting]:
    """A parameter that a sweep file cannot spell, such as a class or a tuple, keeps its default."""
    found = {}
    for name, parameter in constructor_parameters(network).items():
        kind, default = parameter.annotation, parameter.default
        if name in SUPPLIED:
            continue
        if default is parameter.empty:
            raise InputError(
                f"The parameter '{name}' of {network.__name__} needs a default. capsweep supplies only "
                f"{', '.join(SUPPLIED)}."
            )
        if kind is parameter.empty:
            kind = int | float if type(default) is int and default == 0 else type(default)  # as in dropout=0
        try:
            schema = TypeAdapter(kind | None if default is None else kind).json_schema()
            found[name] = OwnSetting(schema=schema, default=own_value(schema, default))
        except ValidationError as error:
            raise InputError(f"The default of '{name}' cannot be {default!r}: {reason(error)}.") from None
        except (PydanticUserError, KeyError, TypeError):
            continue
    return found


def own_value(schema: dict[str, Any], value: Any) -> Any:
    return _adapter(json.dumps(schema)).validate_python(value)


def _evaluated(parameter: inspect.Parameter, function: Any) -> Any:
    """`from __future__ import annotations` leaves them as text, which may name what is never imported."""
    if not isinstance(parameter.annotation, str):
        return parameter.annotation
    try:
        return eval(parameter.annotation, inspect.unwrap(function).__globals__)
    except NameError:
        return parameter.empty


@cache
def _adapter(schema: str) -> TypeAdapter[Any]:
    return TypeAdapter(_type_of(json.loads(schema)))


def _type_of(schema: dict[str, Any]) -> Any:
    """Raises KeyError for all but single values."""
    if "$defs" in schema or "format" in schema:  # an Enum or a Path would arrive as plain text
        raise KeyError
    if "anyOf" in schema:
        return reduce(operator.or_, map(_type_of, schema["anyOf"]))
    if "enum" in schema or "const" in schema:
        return Literal[tuple(schema.get("enum") or [schema["const"]])]
    bounds: dict[str, Any] = {name: schema[key] for key, name in _BOUNDS.items() if key in schema}
    return {
        "integer": Annotated[int, Field(**bounds), Number],
        "number": Annotated[float, Field(allow_inf_nan=False, **bounds), Number],
        "boolean": bool,
        "string": str,
        "null": type(None),
    }[schema["type"]]
