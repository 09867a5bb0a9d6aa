"""The Meshed-Memory Transformer (Cornia et al., 2020).

A post-norm transformer. Its encoder also attends to learned memory slots, and each decoder layer takes a
gated sum of its attention to every encoder layer.
"""

import math

import torch
from torch import Tensor, nn

from trainable.models.inputs import Regions
from trainable.models.layers.dropout import Dropout
from trainable.models.layers.transformer import (
    Prefixes,
    TransformerCaptioner,
    attend,
    feed_forward,
    join_heads,
    key_padding,
    projection,
    split_heads,
)
from trainable.models.packing import Packing, embed
from trainable.models.protocol import Encoded
from trainable.settings.definitions import Settings


class _Layer(nn.Module):
    def __init__(self, settings: Settings) -> None:
        super().__init__()
        width, self.heads = settings.net_width, settings.net_heads
        self.dropout = Dropout(settings.net_dropout)
        self.self_input = projection(width, width, 3, zero_bias=True)
        self.self_output = projection(width, width, zero_bias=True)
        self.self_norm, self.feed_forward_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.feed_forward = feed_forward(settings)

    def transform(self, x: Tensor) -> Tensor:
        transformed: Tensor = self.feed_forward_norm(x + self.dropout(self.feed_forward(x)))
        return transformed


class _EncoderLayer(_Layer):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        shape = (1, settings.net_memory, settings.net_width)
        self.memory_keys = nn.Parameter(nn.init.xavier_uniform_(torch.empty(shape)))
        self.memory_values = nn.Parameter(nn.init.xavier_uniform_(torch.empty(shape)))

    def forward(self, x: Tensor, rows: Packing, padding: Tensor | None) -> Tensor:
        _, slots, width = self.memory_keys.shape
        scaled = [math.sqrt(width // self.heads) * self.memory_keys, math.sqrt(slots) * self.memory_values]
        queries, memory = rows.spread(self.self_input(x)).split([width, 2 * width], 2)
        memory = torch.cat([memory, torch.cat(scaled, 2).expand(rows.images, -1, -1)], 1)
        (query,), (key, value) = split_heads(queries, self.heads, 1), split_heads(memory, self.heads, 2)
        if padding is not None:
            padding = nn.functional.pad(padding, (0, slots))
        attended = rows.pack(join_heads(attend(query, key, value, padding)))
        return self.transform(self.self_norm(x + self.dropout(self.self_output(attended))))


class _DecoderLayer(_Layer):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        width, levels = settings.net_width, settings.net_layers
        self.cross_query = projection(width, width, zero_bias=True)
        self.cross_memory = projection(width, width, 2, zero_bias=True)
        self.cross_output = projection(width, width, zero_bias=True)
        self.cross_norm = nn.LayerNorm(width)
        self.gates = projection(2 * width, width, levels, zero_bias=True)

    def forward(self, x: Tensor, prefixes: Prefixes, memory: Tensor, padding: Tensor | None) -> Tensor:
        """`memory` is [images, regions, 2 × levels × width]: each level's heads are just more heads."""
        rows, width = prefixes.rows, x.shape[1]
        levels = self.gates.out_features // width
        attended = prefixes.self_attend(self.self_input(x), self.heads, 0.0)
        x = self.self_norm(x + self.dropout(self.self_output(attended)))
        (query,) = split_heads(rows.spread(self.cross_query(x).repeat(1, levels)), levels * self.heads, 1)
        key, value = split_heads(memory, levels * self.heads, 2)
        attended = rows.pack(join_heads(attend(query, key, value, padding)))
        attended = attended.view(-1, levels, width).transpose(0, 1).contiguous()  # [levels, rows, width]
        context = self.cross_norm(x + self.dropout(self.cross_output(attended)))
        weight, bias = self.gates.weight.view(levels, width, -1), self.gates.bias.view(levels, 1, width)
        shares = torch.baddbmm(bias, torch.cat([x.expand_as(context), context], 2), weight.mT).sigmoid()
        return self.transform((shares * context).sum(0) / math.sqrt(levels))


class MeshedMemoryTransformer(TransformerCaptioner):
    def __init__(self, settings: Settings, vocabulary_size: int, feature_width: int) -> None:
        super().__init__(settings, vocabulary_size, feature_width)
        width, layers = settings.net_width, settings.net_layers
        self.region = nn.Sequential(
            projection(feature_width, width),
            nn.ReLU(inplace=True),
            Dropout(settings.net_region_dropout),
            nn.LayerNorm(width),
        )
        self.encoder = nn.ModuleList(_EncoderLayer(settings) for _ in range(layers))
        self.decoder = nn.ModuleList(_DecoderLayer(settings) for _ in range(layers))
        self.embedding = nn.Embedding(vocabulary_size, width)
        self.output = nn.Linear(width, vocabulary_size, bias=False)
        nn.init.xavier_uniform_(self.embedding.weight)
        nn.init.xavier_uniform_(self.output.weight)

    def encode(self, regions: Regions) -> Encoded:
        x, rows = self.region(regions.rows), regions.packing
        encoded = {} if regions.padding is None else {"padding": regions.padding}
        outputs = []
        for layer in self.encoder:
            x = layer(x, rows, key_padding(encoded))
            outputs.append(x)
        levels = torch.stack(outputs, 1)  # [rows, levels, width]
        for depth, layer in enumerate(self.decoder):
            assert isinstance(layer, _DecoderLayer)
            memory = layer.cross_memory(levels).unflatten(2, (2, -1)).transpose(1, 2)  # keys, then values
            encoded[f"memory{depth}"] = rows.spread(memory.flatten(1))
        return encoded

    def decode(self, encoded: Encoded, tokens: Tensor, prefixes: Prefixes) -> Tensor:
        x = embed(self.embedding, tokens)
        x = x + prefixes.position_vectors(1, x)
        for depth, layer in enumerate(self.decoder):
            x = layer(x, prefixes, encoded[f"memory{depth}"], key_padding(encoded))
        return x
