"""Batches of regions, straight from the memory-mapped feature store."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trainable.corpus.features.feature_store import FeatureStore
from trainable.models.inputs import Regions


class RegionLoader:
    """Numbers images by their place in `ids`."""

    def __init__(
        self,
        store: FeatureStore,
        ids: Sequence[str],
        most: int | None,
        device: torch.device,
        dtype: torch.dtype,
    ) -> None:
        rows = store.rows(ids)
        self._features = np.asarray(store.features)  # slicing a memmap subclass is slow
        self._boxes = None if store.boxes is None else np.asarray(store.boxes)
        self._starts = store.offsets[rows]
        self._counts = np.minimum(store.offsets[rows + 1] - self._starts, most or np.iinfo(np.int64).max)
        self.max_regions = int(self._counts.max())
        self.min_regions = int(self._counts.min())
        self.feature_width: int = self._features.shape[1]
        self.device, self.dtype = device, dtype

    def __len__(self) -> int:
        return len(self._starts)

    def __call__(self, images: NDArray[Any]) -> Regions:
        starts, counts = self._starts[images], self._counts[images]
        # A GPU gets one shape, aligned for its fastest kernels.
        slots = -(-self.max_regions // 8) * 8 if self.device.type == "cuda" else int(counts.max())
        spans = list(zip(starts.tolist(), counts.tolist(), strict=True))
        features = self._gather(self._features, spans, slots, torch.float16)
        if not features.is_cuda and self.dtype == torch.bfloat16:
            features = features.float()  # two vectorised conversions beat the direct one, which is not
        boxes = None if self._boxes is None else self._gather(self._boxes, spans, slots, torch.float32)
        real = None if self.min_regions == slots else self.send(np.arange(slots) < counts[:, None])
        return Regions(features.to(self.dtype), boxes, real)

    def send(self, array: NDArray[Any]) -> Tensor:
        """To the device, without waiting for it."""
        tensor = torch.from_numpy(array)
        return (
            tensor.pin_memory().to(self.device, non_blocking=True) if self.device.type == "cuda" else tensor
        )

    def _gather(
        self, source: NDArray[Any], spans: list[tuple[int, int]], slots: int, dtype: torch.dtype
    ) -> Tensor:
        batch = torch.empty(
            len(spans), slots, source.shape[1], dtype=dtype, pin_memory=self.device.type == "cuda"
        )
        for target, (start, count) in zip(batch.numpy(), spans, strict=True):
            target[:count] = source[start : start + count]
            target[count:] = 0
        return batch.to(self.device, non_blocking=True)
