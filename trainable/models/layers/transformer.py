"""The parts that the two transformers share. Hidden states are packed rows, [rows, width]."""

from abc import abstractmethod
from collections.abc import Iterable
from functools import cache

import torch
from torch import Tensor, nn

from trainable.models.inputs import Sequences
from trainable.models.layers.dropout import Dropout, dropout
from trainable.models.packing import Packing
from trainable.models.protocol import Captioner, Encoded, State
from trainable.settings.definitions import Settings


def attend(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, rate: float = 0.0, causal: bool = False
) -> Tensor:
    """Scaled dot-product attention over [batch, heads, length, head width], with dropout at `rate`."""
    if query.is_cuda or not (rate or query.requires_grad or query.dtype == torch.bfloat16):
        return nn.functional.scaled_dot_product_attention(query, key, value, bias, rate, causal)
    # The CPU's fused kernel has no dropout, and in bf16 it takes twice as long, and ten times backward.
    logits = (query * query.shape[-1] ** -0.5) @ key.mT
    if causal:
        bias = logits.new_full(logits.shape[-2:], -torch.inf).triu_(1)
    return dropout((logits if bias is None else logits + bias).softmax(-1), rate, True) @ value


def split_heads(grid: Tensor, heads: int, parts: int) -> tuple[Tensor, ...]:
    """[batch, length, parts × width] -> `parts` of [batch, heads, length, head width]"""
    return tuple(part.transpose(1, 2) for part in grid.unflatten(2, (parts, heads, -1)).unbind(2))


def join_heads(attended: Tensor) -> Tensor:
    return attended.transpose(1, 2).flatten(2)


def projection(inputs: int, outputs: int, parts: int = 1, zero_bias: bool = False) -> nn.Linear:
    """`parts` Xavier-initialised layers that read the same input, as one product."""
    layer = nn.Linear(inputs, parts * outputs)
    for weight in layer.weight.detach().chunk(parts):
        nn.init.xavier_uniform_(weight)
    if zero_bias:
        nn.init.zeros_(layer.bias)
    return layer


def feed_forward(settings: Settings) -> nn.Module:
    width, hidden = settings.net_width, settings.net_feedforward
    return nn.Sequential(
        projection(width, hidden),
        nn.ReLU(inplace=True),
        Dropout(settings.net_dropout),
        projection(hidden, width),
    )


@cache
def sinusoids(length: int, width: int, device: torch.device, dtype: torch.dtype) -> Tensor:
    """[length, width]: sines in the even columns and cosines in the odd ones."""
    rates = 10_000 ** -(torch.arange(0, width, 2, dtype=torch.float64) / width)
    angles = torch.arange(length)[:, None] * rates
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(1)[:, :width].to(device, dtype)


def key_padding(encoded: Encoded) -> Tensor | None:
    return encoded["padding"][:, None, None] if "padding" in encoded else None


class Prefixes:
    """How each token sees those before it: all at once, or one step at a time through a cache."""

    def __init__(self, rows: Packing, positions: range, cache: Iterable[Tensor] | None = None) -> None:
        self.rows = rows
        self.positions = positions  # those of one sequence
        self._earlier = None if cache is None else iter(cache)
        self.cache: State = []  # for each layer, [hypotheses, steps so far, 2 × width]

    def position_vectors(self, first: int, like: Tensor) -> Tensor:
        start, stop = self.positions.start + first, self.positions.stop + first
        table = sinusoids(1 << stop.bit_length(), like.shape[1], like.device, like.dtype)[start:stop]
        if len(table) == 1:
            return table
        if self.rows.cells is None:
            return table.repeat(len(like) // len(table), 1)
        return table.index_select(0, self.rows.cells % len(table))

    def self_attend(self, projected: Tensor, heads: int, rate: float) -> Tensor:
        """From queries, keys and values side by side, [rows, 3 × width]. Layers call in order."""
        grid = self.rows.spread(projected).view(-1, len(self.positions), projected.shape[1])
        if self._earlier is None:
            query, key, value = split_heads(grid, heads, 3)
        else:
            width = projected.shape[1] // 3
            earlier = next(self._earlier, None)
            latest = grid[..., width:]
            self.cache.append(latest if earlier is None else torch.cat([earlier, latest], 1))
            (query,), (key, value) = (
                split_heads(grid[..., :width], heads, 1),
                split_heads(self.cache[-1], heads, 2),
            )
        attended = join_heads(attend(query, key, value, None, rate, causal=self._earlier is None))
        return self.rows.pack(attended.reshape(self.rows.images, self.rows.slots, -1))


class TransformerCaptioner(Captioner):
    """A subclass writes its decoder once, in `decode`, for both teacher forcing and search."""

    @abstractmethod
    def decode(self, encoded: Encoded, tokens: Tensor, prefixes: Prefixes) -> Tensor: ...

    def teacher_force(self, encoded: Encoded, sequences: Sequences) -> tuple[Tensor, Packing]:
        rows = sequences.by_sequence
        prefixes = Prefixes(rows, range(sequences.shape[2]))
        return self.decode(encoded, rows.pack(sequences.inputs), prefixes), rows

    def begin(self, encoded: Encoded) -> State:
        return []

    def step(self, encoded: Encoded, state: State, tokens: Tensor, position: int) -> tuple[Tensor, State]:
        prefixes = Prefixes(Packing(*tokens.shape), range(position, position + 1), state)
        return self.decode(encoded, tokens.flatten(), prefixes), prefixes.cache
