"""The Object Relation Transformer (Herdade et al., 2019), which is SubICap's model (Sharif et al., 2021).

A pre-norm transformer whose encoder adds to its attention logits a learned function of how two boxes lie.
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

_FREQUENCIES = 8
_GEOMETRY_WIDTH = 4 * _FREQUENCIES * 2
_SMALLEST = 1e-3  # of a box's side, and of a relative distance


def box_relations(boxes: Tensor, dtype: torch.dtype) -> Tensor:
    """[images, regions, 4] -> [images, query region, key region, 64]"""
    centres = (boxes[..., :2] + boxes[..., 2:]) / 2
    sizes = (boxes[..., 2:] - boxes[..., :2]).clamp(min=_SMALLEST)
    distances = ((centres[:, :, None] - centres[:, None]).abs() / sizes[:, :, None]).clamp(min=_SMALLEST)
    relations = torch.cat([distances, sizes[:, :, None] / sizes[:, None]], -1).log()
    rates = 100 / 1000 ** (torch.arange(_FREQUENCIES, device=boxes.device, dtype=boxes.dtype) / _FREQUENCIES)
    angles = relations @ torch.block_diag(*[rates[None]] * 4)
    return torch.cat([angles.sin().to(dtype), angles.cos_().to(dtype)], -1)


class Norm(nn.LayerNorm):
    """Layer normalisation by the unbiased standard deviation, on PyTorch's fused kernel."""

    def forward(self, values: Tensor) -> Tensor:
        unbiased = math.sqrt(1 - 1 / values.shape[-1])
        return nn.functional.layer_norm(
            values, self.normalized_shape, self.weight * unbiased, self.bias, 1e-12
        )


class _Layer(nn.Module):
    def __init__(self, settings: Settings) -> None:
        super().__init__()
        width, self.heads = settings.net_width, settings.net_heads
        self.dropout = Dropout(settings.net_dropout)
        self.self_norm, self.feed_forward_norm = Norm(width), Norm(width)
        self.self_input, self.self_output = projection(width, width, 3), projection(width, width)
        self.feed_forward = feed_forward(settings)

    @property
    def attention_dropout(self) -> float:
        return self.dropout.rate * self.training

    def transform(self, x: Tensor) -> Tensor:
        transformed: Tensor = x + self.dropout(self.feed_forward(self.feed_forward_norm(x)))
        return transformed


class _EncoderLayer(_Layer):
    def forward(self, x: Tensor, rows: Packing, geometry: Tensor) -> Tensor:
        query, key, value = split_heads(rows.spread(self.self_input(self.self_norm(x))), self.heads, 3)
        attended = rows.pack(join_heads(attend(query, key, value, geometry, self.attention_dropout)))
        return self.transform(x + self.dropout(self.self_output(attended)))


class _DecoderLayer(_Layer):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        width = settings.net_width
        self.cross_norm = Norm(width)
        self.cross_query, self.cross_output = projection(width, width), projection(width, width)
        self.cross_memory = projection(width, width, 2)

    def forward(self, x: Tensor, prefixes: Prefixes, memory: Tensor, padding: Tensor | None) -> Tensor:
        rows, rate = prefixes.rows, self.attention_dropout
        attended = prefixes.self_attend(self.self_input(self.self_norm(x)), self.heads, rate)
        x = x + self.dropout(self.self_output(attended))
        # All of an image's tokens query one copy of its keys.
        (query,) = split_heads(rows.spread(self.cross_query(self.cross_norm(x))), self.heads, 1)
        key, value = split_heads(memory, self.heads, 2)
        attended = rows.pack(join_heads(attend(query, key, value, padding, rate)))
        return self.transform(x + self.dropout(self.cross_output(attended)))


class ObjectRelationTransformer(TransformerCaptioner):
    def __init__(self, settings: Settings, vocabulary_size: int, feature_width: int) -> None:
        super().__init__(settings, vocabulary_size, feature_width)
        width, layers = settings.net_width, settings.net_layers
        self.region = nn.Sequential(
            nn.Linear(feature_width, width), nn.ReLU(inplace=True), Dropout(settings.net_region_dropout)
        )
        self.geometry = projection(_GEOMETRY_WIDTH, 1, layers * settings.net_heads)
        self.encoder = nn.ModuleList(_EncoderLayer(settings) for _ in range(layers))
        self.decoder = nn.ModuleList(_DecoderLayer(settings) for _ in range(layers))
        self.encoder_norm, self.decoder_norm = Norm(width), Norm(width)
        self.embedding = nn.Embedding(vocabulary_size, width)
        nn.init.xavier_uniform_(self.embedding.weight)
        self.dropout = Dropout(settings.net_dropout)
        self.output = projection(width, vocabulary_size)

    def encode(self, regions: Regions) -> Encoded:
        assert regions.boxes is not None
        x, rows = self.region(regions.rows), regions.packing
        encoded = {} if regions.padding is None else {"padding": regions.padding}
        weights = self.geometry(box_relations(regions.boxes, x.dtype))
        geometry = (
            weights.clamp(min=1e-6).log().permute(0, 3, 1, 2).contiguous()
        )  # [images, heads, query, key]
        if (padding := key_padding(encoded)) is not None:
            geometry = geometry + padding
        for layer, of_layer in zip(self.encoder, geometry.chunk(len(self.encoder), 1), strict=True):
            x = layer(x, rows, of_layer)
        x = self.encoder_norm(x)
        for depth, layer in enumerate(self.decoder):
            assert isinstance(layer, _DecoderLayer)
            encoded[f"memory{depth}"] = rows.spread(layer.cross_memory(x))
        return encoded

    def decode(self, encoded: Encoded, tokens: Tensor, prefixes: Prefixes) -> Tensor:
        x = embed(self.embedding, tokens) * math.sqrt(self.embedding.embedding_dim)
        x = self.dropout(x + prefixes.position_vectors(0, x))
        for depth, layer in enumerate(self.decoder):
            x = layer(x, prefixes, encoded[f"memory{depth}"], key_padding(encoded))
        hidden: Tensor = self.decoder_norm(x)
        return hidden
