"""Which sequences each training step sees. The order depends only on the seed and the epoch."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainable.keys import seed_of

_SORTED_BATCHES = 8


class GroupedBatches:
    """Deals each image's sequences into groups, and the groups into batches.

    A group shares one encoding of its image. Where sequences run out, -1 stands in. Given `lengths`, the
    groups of every few batches are dealt by length, because a batch takes as many steps as its longest.
    """

    def __init__(
        self,
        images: NDArray[Any],
        batch_size: int,
        most_per_image: int,
        seed: int,
        lengths: NDArray[Any] | None = None,
    ) -> None:
        self._images, self._seed, self._lengths = images, seed, lengths
        _, starts, counts = np.unique(images, return_index=True, return_counts=True)
        # Groups larger than the usual image's share would be mostly empty.
        self._group_size = min(most_per_image, batch_size, int(np.median(counts)))
        groups = -(-counts // self._group_size)
        self._group_count = int(groups.sum())
        self._groups_per_batch = min(round(batch_size * self._group_count / len(images)), self._group_count)
        first_slots = (np.cumsum(groups) - groups) * self._group_size
        self._slots = np.arange(len(images)) + np.repeat(first_slots - starts, counts)

    def __len__(self) -> int:
        return -(-self._group_count // self._groups_per_batch)

    def epoch(self, number: int) -> NDArray[np.int64]:
        """Indices of sequences, [batches, groups, sequences]. Each occurs once."""
        random = np.random.default_rng(seed_of("batches", self._seed, number))
        grid = np.full((len(self) * self._groups_per_batch, self._group_size), -1)
        grid.reshape(-1)[self._slots] = np.argsort(self._images + random.random(len(self._images)) / 2)
        grid[: self._group_count] = grid[random.permutation(self._group_count)]
        if self._lengths is None:
            return grid.reshape(len(self), self._groups_per_batch, self._group_size)
        longest = np.where(grid < 0, 0, self._lengths[grid]).max(1)
        windows = np.arange(len(grid)) // (_SORTED_BATCHES * self._groups_per_batch)
        batches = grid[np.lexsort((-longest, windows))].reshape(
            len(self), self._groups_per_batch, self._group_size
        )
        return batches[random.permutation(len(self))]
