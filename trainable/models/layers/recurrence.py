"""LSTM steps whose weight gradients are one product after the time loop, not one in every step."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from trainable.models.inputs import TimeOrder
from trainable.models.layers.dropout import Dropout
from trainable.models.packing import Packing, embed

Pairs = list[tuple[Tensor, Tensor]]


class LoopProduct:
    """`x @ matrix` for many `x` in turn. `matrix` is [in, out], or [images, in, out]."""

    def __init__(self, matrix: Tensor) -> None:
        self._matrix = matrix.detach()
        self._pairs: Pairs = []
        tracked = torch.is_grad_enabled() and matrix.requires_grad
        # Every use depends on the anchor, so its backward runs after all of theirs.
        self._anchor = _SumGradients.apply(matrix, self._pairs) if tracked else None

    def __call__(self, x: Tensor) -> Tensor:
        if self._anchor is None:
            return x @ self._matrix
        return _Use.apply(x, self._anchor, self._matrix, self._pairs)  # type: ignore[no-any-return]


class _Use(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, anchor: Tensor, matrix: Tensor, pairs: Pairs) -> Tensor:
        ctx.save_for_backward(x, matrix)
        ctx.pairs = pairs
        return x @ matrix

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, None, None, None]:
        x, matrix = ctx.saved_tensors
        ctx.pairs.append((x, gradient))
        return gradient @ matrix.mT if ctx.needs_input_grad[0] else None, None, None, None


class _SumGradients(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrix: Tensor, pairs: Pairs) -> Tensor:
        ctx.pairs, ctx.is_transposed = pairs, matrix.stride(-1) != 1
        return matrix.new_empty(0)

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> tuple[Tensor, None]:
        x, gradient = (torch.cat(parts, -2) for parts in zip(*ctx.pairs, strict=True))
        ctx.pairs.clear()
        return (gradient.mT @ x).mT if ctx.is_transposed else x.mT @ gradient, None


def lstm_cell(gates: Tensor, more_gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    """New (hidden, cell) from two terms [rows, 4 × width] of the input, forget, cell and output gates."""
    if cell.is_cuda:
        hidden, cell, _ = torch.ops.aten._thnn_fused_lstm_cell(gates, more_gates, cell)
        return hidden, cell
    admit, forget, candidate, emit = (gates + more_gates).chunk(4, 1)
    cell = torch.addcmul(forget.sigmoid() * cell, admit.sigmoid(), candidate.tanh())
    return emit.sigmoid() * cell.tanh(), cell


class Lstm(nn.Module):
    """An LSTM's weights, split by what they read so that each part is applied as seldom as it can be.

    It has two bias vectors, as PyTorch's has.
    """

    def __init__(self, width: int, recurrent: int, **inputs: int) -> None:
        super().__init__()
        self.inputs = nn.ModuleDict(
            {name: nn.Linear(size, 4 * width, False) for name, size in inputs.items()}
        )
        self.recurrent = nn.Linear(recurrent, 4 * width, False)
        self.biases = nn.Parameter(torch.empty(2, 4 * width))
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -0.1, 0.1)

    def project(self, name: str, values: Tensor, with_bias: bool = False) -> Tensor:
        weight: Tensor = self.inputs[name].weight  # type: ignore[assignment]
        return nn.functional.linear(values, weight, self.biases.sum(0) if with_bias else None)

    def read_words(self, embedding: nn.Embedding, dropout: Dropout, tokens: Tensor) -> Tensor:
        """The gates' term for `tokens` [rows], without bias."""
        if dropout.is_active:  # then equal tokens no longer share a product
            return self.project("word", dropout(embed(embedding, tokens)))
        return embed(embedding, tokens, lambda vectors: self.project("word", vectors))

    def loop(self) -> LoopProduct:
        return LoopProduct(self.recurrent.weight.T)


# (running sequences, their gates from outside the loop, state) -> state, its output first
Advance = Callable[[Packing, Tensor, Sequence[Tensor]], list[Tensor]]


def unroll(advance: Advance, gates: Tensor, initial: Sequence[Tensor], order: TimeOrder) -> Tensor:
    """The outputs at all of `order`'s positions, from per-image `initial` states."""
    state = [order.steps[0].per_row(part) for part in initial]
    outputs = []
    for rows, step_gates in zip(order.steps, gates.split(order.sizes), strict=True):
        if len(step_gates) < len(state[0]):
            state = [part[: len(step_gates)] for part in state]
        state = advance(rows, step_gates, state)
        outputs.append(state[0])
    return torch.cat(outputs)


def token_embedding(vocabulary_size: int, width: int) -> nn.Embedding:
    embedding = nn.Embedding(vocabulary_size, width)
    nn.init.uniform_(embedding.weight, -0.1, 0.1)
    nn.init.zeros_(embedding.weight[0])
    return embedding
