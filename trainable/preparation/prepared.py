"""The stored data that a trial reads, and readers that a worker keeps between trials."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainable.metrics.inputs import Evaluation
from trainable.preparation.photograph_archive import read_photograph
from trainable.store import Store
from trainable.text.planning import Layout


@dataclass(frozen=True)
class Inputs:
    """Paths inside the store. The content of each never changes."""

    features: str
    layout: str
    splits: dict[str, str]  # split -> its ids and captions
    sequences: dict[str, str]  # split -> its captions as token ids
    photographs: dict[str, str] = field(default_factory=dict)  # split -> an archive, if a metric reads them

    @property
    def paths(self) -> list[str]:
        by_split = (self.splits, self.sequences, self.photographs)
        return [self.features, self.layout, *(path for paths in by_split for path in paths.values())]


@dataclass(frozen=True)
class Split:
    ids: list[str]
    captions: list[list[str]]


@dataclass(frozen=True)
class TokenSequences:
    """Sequence `i` is `tokens[offsets[i] : offsets[i + 1]]`, and belongs to the split's image `images[i]`."""

    tokens: NDArray[np.int32]
    offsets: NDArray[np.int64]
    images: NDArray[np.int64]  # ascending

    @classmethod
    def of(cls, sequences: Sequence[Sequence[int]], images: Sequence[int]) -> "TokenSequences":
        offsets = np.cumsum([0, *map(len, sequences)], dtype=np.int64)
        return cls(np.fromiter(chain.from_iterable(sequences), np.int32), offsets, np.array(images, np.int64))

    def padded(self, chosen: NDArray[Any], multiple: int = 1) -> NDArray[np.int64]:
        """[*chosen.shape, steps + 1], with steps a multiple of `multiple`. -1 chooses an empty sequence."""
        lengths = np.where(chosen < 0, 0, self.offsets[chosen + 1] - self.offsets[chosen])
        columns = np.arange(-(-(lengths.max() - 1) // multiple) * multiple + 1)
        found = self.tokens.take(self.offsets[chosen][..., None] + columns, mode="clip")
        return np.where(columns < lengths[..., None], found, 0).astype(np.int64)


@lru_cache(maxsize=6)
def read_split(store: Store, path: str) -> Split:
    return Split(**store.read_json(path, must_exist=True))


@lru_cache(maxsize=8)
def read_layout(store: Store, path: str) -> Layout:
    return Layout.from_json(store.read_json(path, must_exist=True))


@lru_cache(maxsize=2)
def read_sequences(store: Store, path: str) -> TokenSequences:
    return TokenSequences(**store.read_arrays(path))


def read_evaluation(store: Store, inputs: Inputs, split: str, language: str) -> Evaluation:
    return _evaluation(
        store, inputs.splits[split], inputs.splits["train"], inputs.photographs.get(split), language
    )


@lru_cache(maxsize=4)
def _evaluation(
    store: Store, path: str, training_path: str, photographs: str | None, language: str
) -> Evaluation:
    split, training = read_split(store, path), read_split(store, training_path)
    seen = [text for texts in training.captions for text in texts]
    opener = partial(read_photograph, store, photographs) if photographs else None
    return Evaluation(split.ids, split.captions, seen, opener, language)
