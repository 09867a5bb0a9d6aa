"""No arithmetic on padding: only the real cells of an [images, slots] grid become rows.

On a GPU, fixed shapes matter more than spared arithmetic, so there every cell is a row.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class Packing:
    images: int
    slots: int
    cells: Tensor | None = None  # each row's place in the flattened grid; None for all cells in order

    @classmethod
    def of(cls, real: Tensor) -> "Packing":
        """The rows of the cells that `real` [images, slots] marks."""
        return cls(real.shape[0], real.shape[1], real.flatten().nonzero()[:, 0])

    def pack(self, grid: Tensor) -> Tensor:
        """[images, slots, ...] -> [rows, ...]"""
        flat = grid.flatten(0, 1)
        rows: Tensor = flat if self.cells is None else _Pack.apply(flat, self)
        return rows

    def spread(self, rows: Tensor) -> Tensor:
        """[rows, ...] -> [images, slots, ...], zero in the other cells."""
        flat: Tensor = rows if self.cells is None else _Spread.apply(rows, self)
        return flat.reshape(self.images, self.slots, *rows.shape[1:])

    def add_image(self, rows: Tensor, per_image: Tensor) -> Tensor:
        """Add to each row [rows, ...] its image's value [images, ...], broadcasting."""
        if self.cells is None:
            return self.pack(self.spread(rows) + per_image[:, None])
        return take(per_image, self.cells // self.slots).add_(rows)

    def per_row(self, per_image: Tensor) -> Tensor:
        """[images, ...] -> [rows, ...]"""
        if self.cells is None:
            return self.pack(per_image[:, None].expand(-1, self.slots, *per_image.shape[1:]))
        return take(per_image, self.cells // self.slots)

    @cached_property
    def _row_of_cell(self) -> Tensor:
        """An empty cell points one past the last row."""
        assert self.cells is not None
        rows = torch.arange(len(self.cells), device=self.cells.device)
        return rows.new_full((self.images * self.slots,), len(rows)).scatter_(0, self.cells, rows)

    def _scatter(self, rows: Tensor) -> Tensor:
        # Gathering whole rows is several times faster than scattering their elements.
        return torch.cat([rows, rows.new_zeros(1, *rows.shape[1:])]).index_select(0, self._row_of_cell)


class _Pack(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, flat: Tensor, packing: Packing) -> Tensor:
        assert packing.cells is not None
        ctx.packing = packing
        return flat.index_select(0, packing.cells)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.packing._scatter(gradient), None


class _Spread(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, packing: Packing) -> Tensor:
        ctx.cells = packing.cells
        return packing._scatter(rows)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient.index_select(0, ctx.cells), None


class _Take(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, index: Tensor) -> Tensor:
        ctx.index, ctx.shape = index, table.shape
        return table.index_select(0, index)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        chosen = torch.arange(ctx.shape[0], device=gradient.device)[:, None] == ctx.index
        return (chosen.to(gradient.dtype) @ gradient.flatten(1)).view(ctx.shape), None


def take(table: Tensor, index: Tensor) -> Tensor:
    """`table[index]` for a short table. Its gradient is a product, which sums in fp32 even for bf16."""
    return _Take.apply(table, index)  # type: ignore[no-any-return]


def embed(embedding: nn.Embedding, tokens: Tensor, then: Callable[[Tensor], Tensor] | None = None) -> Tensor:
    """Look up `tokens` [rows] and apply `then`, on a CPU once for each distinct token."""
    inverse = None
    if not tokens.is_cuda:
        tokens, inverse = tokens.unique(return_inverse=True)
    vectors: Tensor = embedding(tokens)
    if then is not None:
        vectors = then(vectors)
    return vectors if inverse is None else take(vectors, inverse)
