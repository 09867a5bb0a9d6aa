"""The defaults of each model at each size, and how a user's values join them."""

import difflib
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Annotated, Any

from pydantic import TypeAdapter, ValidationError

from trainable.errors import InputError
from trainable.settings.definitions import DEFINITIONS, Settings

_TRANSFORMER = {
    "net.width": 512,
    "net.dropout": 0.1,
    "train.schedule": "warmup",
    "train.lr": (512 * 10_000) ** -0.5,
    "train.beta2": 0.98,
}
# As the papers trained them. Whatever is not named here has the default in definitions.py.
PAPER: dict[str, dict[str, Any]] = {
    "butd": {"train.clip": 10.0},
    "butr": {"train.clip": 10.0, "net.embedding": 300},
    "m2": _TRANSFORMER | {"regions.max": 50, "train.batch_size": 50, "self_critical.lr": 5e-6},
    "ort": _TRANSFORMER
    | {
        "net.layers": 6,
        "net.region_dropout": 0.5,
        "train.batch_size": 75,
        "train.epsilon": 1e-9,
        "train.clip": 0.1,
        "train.max_epochs": 30,
        "self_critical.lr": 5e-4 * 0.8**10,
        "self_critical.schedule": "step",
        "self_critical.beta2": 0.98,
        "decode.beam": 2,
    },
}
_SMALL = {
    "words.min_count": 5,
    "net.width": 256,
    "net.embedding": 256,
    "net.attention": 128,
    "net.joint": 256,
    "net.layers": 2,
    "net.heads": 4,
    "net.feedforward": 512,
    "net.memory": 16,
    "ranking.negatives": "all",
    "train.batch_size": 100,
    "train.warmup_steps": 300,
    "train.max_epochs": 30,
    "self_critical.lr": 1e-4,
    "self_critical.images": 20,
    "self_critical.temperature": 0.5,  # at 1, nearly every sample is far worse than the greedy caption
    "self_critical.max_epochs": 10,
    "decode.beam": 5,
}
_TINY = _SMALL | {
    "words.min_count": 1,
    "net.width": 48,
    "net.embedding": 32,
    "net.attention": 32,
    "net.joint": 48,
    "net.layers": 1,
    "net.feedforward": 96,
    "net.memory": 4,
    "net.dropout": 0.0,
    "net.region_dropout": 0.0,
    "train.batch_size": 50,
    "train.lr": 5e-3,
    "train.warmup_steps": 50,
    "train.max_epochs": 10,
    "self_critical.lr": 5e-4,
    "self_critical.temperature": None,
    "self_critical.max_epochs": 2,
}
_SMALL_RECURRENT = _SMALL | {"net.dropout": 0.3, "train.lr": 2e-3, "train.schedule": "step"}
_SMALL_TRANSFORMER = _SMALL | {"train.lr": 1e-3}
SMALLER: dict[str, dict[str, dict[str, Any]]] = {
    "small": {
        "butd": _SMALL_RECURRENT,
        "butr": _SMALL_RECURRENT,
        "m2": _SMALL_TRANSFORMER,
        "ort": _SMALL_TRANSFORMER,
    },
    "tiny": dict.fromkeys(PAPER, _TINY),
}


def recipe(model: str, size: str, self_critical: str = "none") -> dict[str, Any]:
    defaults = PAPER[model] | SMALLER.get(size, {}).get(model, {})
    if model == "ort" and self_critical != "none":
        defaults["decode.beam"] = 5
    return defaults


def resolve(assigned: Mapping[str, Any]) -> Settings:
    """The cell with these values, by dotted name, and its recipe's defaults for all the others."""
    choice = [
        checked(name, assigned[name]) if name in assigned else Settings.model_fields[name].default
        for name in ("model", "size", "self_critical")
    ]
    try:
        # The second pass resets unused values, so that nothing unhashed can affect a result.
        return restore(Settings.model_validate(recipe(*choice) | dict(assigned)).used)
    except ValidationError as error:
        for name, value in assigned.items():
            checked(name, value)
        raise InputError(f"{reason(error)}.") from None


def restore(stored: Mapping[str, Any]) -> Settings:
    """The cell whose `used` settings these are. No recipe applies: what is absent was unused, or None."""
    return Settings.model_validate(stored)


def checked(name: str, value: Any) -> Any:
    """The canonical form of one setting's value: `1k` is 1000 and `POS` is `pos`."""
    if name not in DEFINITIONS:
        raise InputError(f"unknown setting '{name}'.{suggestion(name, DEFINITIONS)}")
    try:
        return _adapter(name).validate_python(value)
    except ValidationError as error:
        raise InputError(f"{name} cannot be {value!r}: {reason(error)}.") from None


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence naming the nearest valid key."""
    by_ending = sorted(
        (key for key in known if key.endswith(f".{name}")), key=lambda key: "train." not in key
    )
    nearest = by_ending or difflib.get_close_matches(name.lower(), list(known), n=1, cutoff=0)
    return f" The nearest is '{nearest[0]}'." if nearest else ""


def reason(error: ValidationError) -> str:
    messages = (problem["msg"].removeprefix("Value error, ") for problem in error.errors())
    return ", or ".join(dict.fromkeys(message.replace("Input should", "it should") for message in messages))


@cache
def _adapter(name: str) -> TypeAdapter[Any]:
    field = Settings.model_fields[DEFINITIONS[name][0]]
    kind: Any = Annotated[(field.annotation, *field.metadata)] if field.metadata else field.annotation
    return TypeAdapter(kind)
