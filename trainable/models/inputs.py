"""What a model is given: the regions of some images, and token sequences for each."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from trainable.models.packing import Packing
from trainable.text.vocabulary import PAD


@dataclass(frozen=True)
class Regions:
    features: Tensor  # [images, regions, width], zero where padded
    boxes: Tensor | None  # [images, regions, 4]: x1, y1, x2, y2 in [0, 1]
    real: Tensor | None  # [images, regions]; None when nothing is padded

    @cached_property
    def mask(self) -> Tensor:
        """[images, regions], true where real."""
        return (
            self.features.new_ones(self.features.shape[:2], dtype=torch.bool)
            if self.real is None
            else self.real
        )

    @cached_property
    def packing(self) -> Packing:
        if self.real is None or self.real.is_cuda:
            return Packing(*self.features.shape[:2])
        return Packing.of(self.real)

    @cached_property
    def rows(self) -> Tensor:
        return self.packing.pack(self.features)

    @cached_property
    def padding(self) -> Tensor | None:
        """[images, regions], to add to attention logits: -inf where padded."""
        if self.real is None:
            return None
        return self.features.new_zeros(self.real.shape).masked_fill_(~self.real, -torch.inf)

    def mean(self) -> Tensor:
        """[images, width], over the real regions."""
        if self.real is None:
            return self.features.mean(1)
        return self.features.sum(1) / self.real.sum(1, keepdim=True)


@dataclass(frozen=True)
class TimeOrder:
    """Positions for a recurrent network: step by step, and within a step the longest sequences first."""

    positions: Packing  # over [images, sequences × steps]
    steps: list[Packing]  # the sequences still running, over [images, sequences]
    sizes: list[int]


@dataclass(frozen=True)
class Sequences:
    """Token sequences grouped by image, so that an image is encoded once for all of them."""

    tokens: Tensor  # [images, sequences, steps + 1], padded; a sequence may be all padding

    @classmethod
    def opened(cls, opening: int, generated: Tensor) -> "Sequences":
        """From a decoder's output [images, sequences, steps], without the steps that none reached."""
        longest = int((generated != PAD).sum(2).max())
        return cls(torch.nn.functional.pad(generated[..., :longest], (1, 0), value=opening))

    @property
    def shape(self) -> torch.Size:
        """[images, sequences, steps]"""
        return self.tokens[..., 1:].shape

    @cached_property
    def inputs(self) -> Tensor:
        return self.tokens[..., :-1].flatten(1)

    @cached_property
    def targets(self) -> Tensor:
        return self.tokens[..., 1:].flatten(1)

    @cached_property
    def real(self) -> Tensor:
        """[images, sequences, steps]: the positions that have a target."""
        return self.tokens[..., 1:] != PAD

    @cached_property
    def by_sequence(self) -> Packing:
        return Packing(*self.targets.shape) if self.tokens.is_cuda else Packing.of(self.real.flatten(1))

    @cached_property
    def by_time(self) -> TimeOrder:
        images, each, steps = self.shape
        cells = torch.arange(images * each * steps, device=self.tokens.device).view(-1, steps)
        if self.tokens.is_cuda:
            positions = Packing(images, each * steps, cells.T.flatten())
            return TimeOrder(positions, [Packing(images, each)] * steps, [images * each] * steps)
        real = self.real.flatten(0, 1)
        order = real.sum(1).argsort(descending=True, stable=True)
        sizes = [size for size in real.sum(0).tolist() if size]
        positions = Packing(images, each * steps, cells[order].T[real[order].T])
        return TimeOrder(positions, [Packing(images, each, order[:size]) for size in sizes], sizes)
