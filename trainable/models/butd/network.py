"""Bottom-Up and Top-Down attention (Anderson et al., 2018).

h1 = LSTM1([h2 ; mean region ; word])
a  = attention over the regions v, queried by h1
h2 = LSTM2([h1 ; sum_i a_i v_i])
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from trainable.models.inputs import Regions, Sequences
from trainable.models.layers.additive_attention import AdditiveAttention
from trainable.models.layers.dropout import Dropout
from trainable.models.layers.recurrence import Advance, LoopProduct, Lstm, lstm_cell, token_embedding, unroll
from trainable.models.packing import Packing
from trainable.models.protocol import Captioner, Encoded, State
from trainable.settings.definitions import Settings


class Butd(Captioner):
    def __init__(self, settings: Settings, vocabulary_size: int, feature_width: int) -> None:
        super().__init__(settings, vocabulary_size, feature_width)
        width = settings.net_width
        self.embedding = token_embedding(vocabulary_size, settings.net_embedding)
        self.initial = nn.Linear(feature_width, 4 * width)  # h2, c2, h1, c1
        self.lstm1 = Lstm(width, 2 * width, word=settings.net_embedding, image=feature_width)
        self.attention = AdditiveAttention(feature_width, width, settings.net_attention)
        self.lstm2 = Lstm(width, 2 * width, region=feature_width)
        self.dropout = Dropout(settings.net_dropout)
        self.output = nn.Linear(width, vocabulary_size)

    def encode(self, regions: Regions) -> Encoded:
        mean = regions.mean()
        return self.attention.encode(regions, regions.rows) | {
            "initial": self.initial(mean),
            "image_gates": self.lstm1.project("image", mean, with_bias=True),
            # Attention weights sum to one, so LSTM2's product and bias can precede the weighted sum.
            "region_gates": regions.packing.spread(
                self.lstm2.project("region", regions.rows, with_bias=True)
            ),
        }

    def begin(self, encoded: Encoded) -> State:
        return [part.contiguous() for part in encoded["initial"].chunk(4, 1)]

    def teacher_force(self, encoded: Encoded, sequences: Sequences) -> tuple[Tensor, Packing]:
        order = sequences.by_time
        gates = self._input_gates(encoded, sequences.inputs, order.positions)
        hidden = unroll(self._advance(encoded), gates, self.begin(encoded), order)
        return self.dropout(hidden), order.positions

    def step(self, encoded: Encoded, state: State, tokens: Tensor, position: int) -> tuple[Tensor, State]:
        rows = Packing(*tokens.shape)
        state = self._advance(encoded)(rows, self._input_gates(encoded, tokens, rows), state)
        return self.dropout(state[0]), state

    def _input_gates(self, encoded: Encoded, tokens: Tensor, rows: Packing) -> Tensor:
        gates = self.lstm1.read_words(self.embedding, self.dropout, rows.pack(tokens))
        return rows.add_image(gates, encoded["image_gates"])

    def _advance(self, encoded: Encoded) -> Advance:
        first, second = self.lstm1.loop(), self.lstm2.loop()
        query, attended = LoopProduct(self.attention.query.weight.T), LoopProduct(encoded["region_gates"])

        def advance(rows: Packing, gates: Tensor, state: Sequence[Tensor]) -> State:
            h2, c2, h1, c1 = state  # each [rows, width]
            h1, c1 = lstm_cell(gates, first(torch.cat([h1, h2], 1)), c1)
            weights = self.attention.weights(encoded, query(h1), rows)
            h2, c2 = lstm_cell(rows.pack(attended(weights)), second(torch.cat([h1, h2], 1)), c2)
            return [h2, c2, h1, c1]

        return advance
