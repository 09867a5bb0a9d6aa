"""Bottom-Up and Top-Down attention with Ranking (Nikolaus et al., 2019), with the mean and weighted
pooling of Bugliarello and Elliott (2021).

e = projected regions            p = unit(attention-pooled e)
g = LSTM1(word)                  s = unit(Lin(pool(g)))
h = LSTM2([g ; attention over e, queried by g])
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from trainable.models.inputs import Regions, Sequences
from trainable.models.layers.additive_attention import AdditiveAttention
from trainable.models.layers.dropout import Dropout
from trainable.models.layers.recurrence import Advance, Lstm, lstm_cell, token_embedding, unroll
from trainable.models.packing import Packing
from trainable.models.protocol import Encoded, Ranker, State, widened
from trainable.settings.definitions import Settings
from trainable.text.vocabulary import START


class Butr(Ranker):
    def __init__(self, settings: Settings, vocabulary_size: int, feature_width: int) -> None:
        super().__init__(settings, vocabulary_size, feature_width)
        width, joint = settings.net_width, settings.net_joint
        self.width, self.pooling = width, settings.pooling
        self.margin, self.negatives = settings.ranking_margin, settings.ranking_negatives
        self.embedding = token_embedding(vocabulary_size, settings.net_embedding)
        self.lstm1 = Lstm(width, width, word=settings.net_embedding)
        self.region = nn.Linear(feature_width, joint)
        self.region_score = nn.Linear(joint, 1)
        self.initial = nn.Linear(joint, 2 * width)
        self.attention = AdditiveAttention(joint, width, settings.net_attention)
        self.lstm2 = Lstm(width, width, language=width, region=joint)
        self.dropout = Dropout(settings.net_dropout)
        self.output = nn.Linear(width, vocabulary_size)
        self.sentence = nn.Linear(width, joint)
        if self.pooling == "weight":
            self.state_score = nn.Linear(width, 1)

    def shared_parameters(self) -> list[nn.Parameter]:
        shared = (self.embedding, self.lstm1, self.region, self.region_score)
        return [parameter for module in shared for parameter in module.parameters()]

    def encode(self, regions: Regions) -> Encoded:
        rows = self.region(regions.rows)
        projected = regions.packing.spread(rows)  # [images, regions, joint]
        logits = regions.packing.spread(self.region_score(rows))[..., 0]
        weights = (logits if regions.padding is None else logits + regions.padding).softmax(1)
        image = _unit((weights[:, None] @ projected)[:, 0])
        initial = self.initial(image.to(rows.dtype))
        return self.attention.encode(regions, rows) | {
            "regions": projected,
            "image": image,
            "initial": initial,
        }

    def begin(self, encoded: Encoded) -> State:
        hidden, cell = (part.contiguous() for part in encoded["initial"].chunk(2, 1))
        return [hidden, cell, torch.zeros_like(hidden), torch.zeros_like(cell)]

    def teacher_force(self, encoded: Encoded, sequences: Sequences) -> tuple[Tensor, Packing]:
        return self._describe(encoded, sequences, self._read(sequences)), sequences.by_time.positions

    def step(self, encoded: Encoded, state: State, tokens: Tensor, position: int) -> tuple[Tensor, State]:
        rows = Packing(*tokens.shape)
        language = _advance(self.lstm1)(rows, self._word_gates(rows.pack(tokens)), state[2:])
        generator = _advance(self.lstm2)(rows, self._generator_gates(encoded, language[0], rows), state[:2])
        return self.dropout(generator[0]), generator + language

    def losses(self, regions: Regions, sequences: Sequences) -> list[Tensor]:
        encoded, language = self.encode(regions), self._read(sequences)
        hidden = self._describe(encoded, sequences, language)
        log_probs = self.score_targets(hidden, sequences.by_time.positions, sequences)
        has_words = (sequences.tokens[:, 0] == START).any(1)  # not padding, nor multi-task tags
        similarity = encoded["image"] @ self._pool(sequences, language)[:, 0].T
        ranking = ranking_loss(similarity, has_words, self.margin, self.negatives)
        return [-log_probs.sum() / sequences.real.sum(), ranking]

    def sentence_vectors(self, sequences: Sequences) -> Tensor:
        return self._pool(sequences, self._read(sequences))

    def _read(self, sequences: Sequences) -> Tensor:
        order = sequences.by_time
        gates = self._word_gates(order.positions.pack(sequences.inputs))
        return unroll(
            _advance(self.lstm1), gates, [gates.new_zeros(sequences.shape[0], self.width)] * 2, order
        )

    def _describe(self, encoded: Encoded, sequences: Sequences, language: Tensor) -> Tensor:
        order = sequences.by_time
        gates = self._generator_gates(encoded, language, order.positions)  # all steps at once
        hidden: Tensor = self.dropout(unroll(_advance(self.lstm2), gates, self.begin(encoded)[:2], order))
        return hidden

    def _word_gates(self, tokens: Tensor) -> Tensor:
        return self.lstm1.read_words(self.embedding, self.dropout, tokens) + self.lstm1.biases.sum(0)

    def _generator_gates(self, encoded: Encoded, language: Tensor, rows: Packing) -> Tensor:
        weights = self.attention.weights(encoded, self.attention.query(language), rows)
        attended = rows.pack(weights @ encoded["regions"])
        return self.lstm2.project("language", language, with_bias=True) + self.lstm2.project(
            "region", attended
        )

    def _pool(self, sequences: Sequences, language: Tensor) -> Tensor:
        rows, real = sequences.by_time.positions, sequences.real  # [images, sequences, steps]
        if self.pooling == "weight":
            logits = rows.spread(self.state_score(language)).view(real.shape)
        else:
            logits = language.new_zeros(real.shape)
        if self.pooling == "last":
            real = real & (real.cumsum(2) == real.sum(2, keepdim=True))
        weights = logits.masked_fill(~real, torch.finfo(logits.dtype).min).softmax(2)
        states = rows.spread(language).view(*real.shape, -1)
        return _unit(self.sentence((weights[:, :, None] @ states)[:, :, 0]))


def ranking_loss(similarity: Tensor, counted: Tensor, margin: float, negatives: str) -> Tensor:
    """Hinge against the other sentences and against the other images, over the `counted` pairs."""
    others = counted[:, None] & counted & ~torch.eye(len(counted), dtype=torch.bool, device=counted.device)
    matched = similarity.diagonal()
    by_sentence = (margin + similarity - matched[:, None]).relu() * others
    by_image = (margin + similarity - matched).relu() * others
    against_all = (by_sentence + by_image).sum() / others.sum().clamp(min=1)
    if negatives == "all":
        return against_all
    against_hardest = (by_sentence.amax(1) + by_image.amax(0)).sum() / counted.sum().clamp(min=1)
    # Equal vectors lose exactly two margins, so a model that loses more would gain by collapsing into them.
    return torch.where(against_hardest < 2 * margin, against_hardest, against_all)


def _advance(lstm: Lstm) -> Advance:
    recurrent = lstm.loop()

    def advance(rows: Packing, gates: Tensor, state: Sequence[Tensor]) -> State:
        return list(lstm_cell(gates, recurrent(state[0]), state[1]))

    return advance


def _unit(vectors: Tensor) -> Tensor:
    return nn.functional.normalize(widened(vectors), dim=-1)
