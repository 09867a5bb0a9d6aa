"""Corpus BLEU (Papineni et al., 2002) as pycocoevalcap computes it."""

from collections.abc import Sequence

import numpy as np

from trainable.metrics.declaration import metric
from trainable.metrics.inputs import Evaluation, MetricOptions, Outputs
from trainable.metrics.metric import Floats, Metric, Statistics
from trainable.metrics.ngrams import ORDERS, ReferenceNgrams, Words

# pycocoevalcap's guards against zero counts.
_TINY, _SMALL = 1e-15, 1e-9


class Bleu:
    """Validation BLEU. `references` is image -> caption -> words, and is prepared once."""

    def __init__(self, references: Sequence[Sequence[Words]]) -> None:
        self._ngrams = ReferenceNgrams(references)

    def corpus(self, candidates: Sequence[Words]) -> float:
        """BLEU-4 of one candidate for each image."""
        return BleuMetric().summarize(_counts(self._ngrams, candidates))["Bleu_4"]


@metric("bleu")
class BleuMetric(Metric):
    main = "Bleu_4"

    def settings(self, options: MetricOptions) -> dict[str, object]:
        return {"tok": options.tokenizer, "reflen": "closest"}

    def statistics(self, evaluation: Evaluation, outputs: Outputs, options: MetricOptions) -> Statistics:
        return _counts(evaluation.ngrams, outputs.tokens)

    def resample(self, statistics: Statistics, weights: Floats) -> dict[str, Floats]:
        correct, guessed = weights @ statistics["correct"], weights @ statistics["guessed"]  # [resamples, 4]
        precisions = np.cumprod((correct + _TINY) / (guessed + _SMALL), axis=1)
        shortfall = (weights @ statistics["reference_length"] + _SMALL) / (guessed[:, 0] + _TINY)
        brevity = np.exp(np.minimum(1 - shortfall, 0))
        return {f"Bleu_{n}": brevity * precisions[:, n - 1] ** (1 / n) for n in range(1, ORDERS + 1)}


def _counts(ngrams: ReferenceNgrams, candidates: Sequence[Words]) -> Statistics:
    images = len(ngrams.per_image)
    matches = ngrams.match(candidates, np.arange(images))
    allowed = np.zeros(len(matches.count), np.int64)
    np.maximum.at(allowed, matches.hit_row, matches.hit_count)
    bins = matches.candidate * ORDERS + matches.order
    correct = np.bincount(bins, np.minimum(matches.count, allowed), images * ORDERS)
    # The reference closest in length counts, and of two as close, the shorter.
    distance = np.abs(ngrams.lengths - np.repeat(matches.lengths, ngrams.per_image))
    span = int(ngrams.lengths.max()) + 1
    closest = np.minimum.reduceat(distance * span + ngrams.lengths, ngrams.first) % span
    return {
        "correct": correct.reshape(images, ORDERS).astype(np.int32),
        "guessed": np.maximum(matches.lengths[:, None] - np.arange(ORDERS), 0).astype(np.int32),
        "reference_length": closest.astype(np.int32),
    }
