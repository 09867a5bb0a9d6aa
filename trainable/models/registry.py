"""The built-in models: each folder here that declares one."""

import importlib
import pkgutil
from pathlib import Path
from typing import Any

from trainable.errors import InputError
from trainable.models.declaration import Model
from trainable.plugins.declaration import declared_in

_FOLDERS = (each.name for each in pkgutil.iter_modules([str(Path(__file__).parent)]) if each.ispkg)
MODELS = {
    each.name: each
    for each in declared_in(Model, *(importlib.import_module(f"{__package__}.{name}") for name in _FOLDERS))
}
DEFAULT_MODEL = "butd"  # of a sweep that names none


def built_in(name: str) -> Any:
    """A built-in model's class, to derive a variant from."""
    if name not in MODELS:
        raise InputError(f"There is no built-in model {name!r}. Choose from {', '.join(MODELS)}.")
    return MODELS[name].load()
