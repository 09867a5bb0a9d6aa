"""Everything needed to continue a stage, in one atomic file. The one before it is kept in reserve."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trainable.errors import DamagedError
from trainable.store import PARTIAL_SUFFIX, Store
from trainable.workspace.paths import CHECKPOINT_PREFIX, model_folder


class Checkpoints:
    def __init__(self, store: Store, model_key: str) -> None:
        self._store, self._folder = store, model_folder(model_key)
        self.model_key = model_key
        self._kept: list[str] = []

    def save(self, step: int, tensors: Mapping[str, Tensor], facts: Mapping[str, Any]) -> None:
        arrays = {name: tensor.cpu().numpy() for name, tensor in tensors.items()}
        path = f"{self._folder}/{CHECKPOINT_PREFIX}{step:012}.npz"
        self._store.write_arrays(
            path, arrays | {"facts": np.frombuffer(json.dumps(facts).encode(), np.uint8)}
        )
        self._kept = [*self._kept[-1:], path]
        self._delete_others()

    def latest(self) -> tuple[dict[str, Tensor], dict[str, Any]] | None:
        """The newest one that is whole."""
        for name in reversed(self._store.names(self._folder)):
            if name.startswith(CHECKPOINT_PREFIX):
                try:
                    arrays = self._store.read_arrays(f"{self._folder}/{name}")
                    facts = json.loads(arrays.pop("facts").tobytes())
                except (DamagedError, KeyError):
                    continue
                self._kept = [f"{self._folder}/{name}"]
                return {name: torch.from_numpy(array) for name, array in arrays.items()}, facts
        return None

    def are_stored(self) -> bool:
        return any(name.startswith(CHECKPOINT_PREFIX) for name in self._store.names(self._folder))

    def clear(self) -> None:
        self._kept = []
        self._delete_others()

    def _delete_others(self) -> None:
        for path in self._store.sizes(self._folder):
            is_leftover = path.endswith(PARTIAL_SUFFIX) and "owner" not in path
            if path not in self._kept and (
                is_leftover or path.startswith(f"{self._folder}/{CHECKPOINT_PREFIX}")
            ):
                self._store.delete(path)
