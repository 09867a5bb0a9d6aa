"""Parameters that are never trained are stored once, under their digest, for all models that have them."""

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import nn

from trainable.keys import KEY_LENGTH
from trainable.models.tensors import frozen_parameters, load_tensors
from trainable.store import Store
from trainable.workspace.paths import FROZEN, frozen_pointer_path


def keep_frozen(store: Store, model: nn.Module, key: str) -> None:
    """Before a stage's first step. The pointer is always written, so that its loss can be noticed."""
    path = _path(arrays) if (arrays := frozen_parameters(model)) else None
    if path and not store.exists(path):
        store.write_arrays(path, arrays)
    store.write_json(frozen_pointer_path(key), path)


def restore_frozen(store: Store, model: nn.Module, key: str) -> None:
    """A constructor may give other values than it did, as when a hub's model has been replaced."""
    if not (arrays := frozen_parameters(model)):
        return
    if (path := store.read_json(frozen_pointer_path(key), must_exist=True)) != _path(arrays):
        load_tensors(model, store.read_arrays(path))


def _path(arrays: Mapping[str, NDArray[Any]]) -> str:
    digest = hashlib.sha256()
    for name, array in arrays.items():
        digest.update(f"{name}{array.shape}".encode())
        digest.update(np.ascontiguousarray(array).data)
    return f"{FROZEN}/{digest.hexdigest()[:KEY_LENGTH]}.npz"
