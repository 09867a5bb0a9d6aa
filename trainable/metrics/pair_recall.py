"""Recall@K of concept pairs (Nikolaus et al., 2019): is the pair in any of an image's K best captions?"""

from collections import defaultdict
from itertools import chain, islice

import numpy as np
from numpy.typing import NDArray

from trainable.keys import key_of
from trainable.metrics.declaration import metric
from trainable.metrics.inputs import Evaluation, MetricOptions, Outputs
from trainable.metrics.metric import Floats, Metric, Statistics, ratio
from trainable.syntax.concept_pairs import describe
from trainable.text.tokenizer import tokenize

DEPTH = 5
_MOST_IMPORTANT = 5
_NEVER = np.iinfo(np.int32).max


@metric("recall")
class PairRecall(Metric):
    """An image's importance for a pair is the number of its references that express the pair."""

    needs = "concept pairs (--pairs)"

    def applies(self, options: MetricOptions) -> bool:
        return bool(options.pairs)

    def settings(self, options: MetricOptions) -> dict[str, object]:
        return {
            "tok": options.tokenizer,
            "pairs": key_of(describe(options.pairs)),
            "parser": options.syntax.generated_identity("parse"),
        }

    def statistics(self, evaluation: Evaluation, outputs: Outputs, options: MetricOptions) -> Statistics:
        key = self.signature(options), options.pairs  # the signature ignores their order
        importance = evaluation.prepared(key, lambda: _importance(evaluation, options))  # [images, pairs]
        first_hit = _first_hits(outputs, importance > 0, options)
        statistics: Statistics = {
            "captions": np.array([len(captions) for captions in outputs.captions], np.int32)
        }
        for column, pair in enumerate(options.pairs):
            both = np.stack([importance[:, column], first_hit[:, column]], axis=1)
            statistics[f"pair/{pair.category}/{pair.name}"] = both
        return statistics

    def resample(self, statistics: Statistics, weights: Floats) -> dict[str, Floats]:
        """Every mean is unweighted over pairs, and skips a pair that no image has."""
        keys = sorted(key for key in statistics if key.startswith("pair/") and statistics[key][:, 0].any())
        if not keys:
            return {}
        importance, first_hit = np.stack([statistics[key].T for key in keys], axis=-1)  # [images, pairs] each

        def by_pair(depth: int, least_importance: int = 1) -> Floats:
            is_asked = importance >= least_importance
            return ratio(weights @ (is_asked & (first_hit < depth)), weights @ is_asked)  # [resamples, pairs]

        depths = sorted({1, DEPTH, max(DEPTH, int(statistics["captions"].max()))})
        scores = {f"Recall@{depth}": _mean_of_pairs(by_pair(depth)) for depth in depths}
        recalls, categories = by_pair(DEPTH), defaultdict(list)
        for column, key in enumerate(keys):
            _, category, name = key.split("/", 2)
            scores[f"Recall@{DEPTH}/pair/{name}"] = recalls[:, column]
            categories[category].append(column)
        for category, columns in categories.items():
            scores[f"Recall@{DEPTH}/category/{category}"] = _mean_of_pairs(recalls[:, columns])
        for least in range(1, min(_MOST_IMPORTANT, int(importance.max())) + 1):
            scores[f"Recall@{DEPTH}/importance/{least}"] = _mean_of_pairs(by_pair(DEPTH, least))
        return scores


def _mean_of_pairs(recalls: Floats) -> Floats:
    return ratio(np.nansum(recalls, axis=1), np.isfinite(recalls).sum(axis=1))


def _matches(captions: list[list[str]], options: MetricOptions) -> NDArray[np.bool_]:
    """[captions, pairs]"""
    sentences = options.syntax.parse_generated(captions)
    matches = [pair.matches(sentence) for sentence in sentences for pair in options.pairs]
    return np.array(matches, bool).reshape(len(captions), len(options.pairs))


def _importance(evaluation: Evaluation, options: MetricOptions) -> NDArray[np.int32]:
    rows = iter(_matches(list(chain.from_iterable(evaluation.words)), options))
    return np.array([sum(islice(rows, len(references))) for references in evaluation.words], np.int32)


def _first_hits(outputs: Outputs, is_asked: NDArray[np.bool_], options: MetricOptions) -> NDArray[np.int32]:
    """[images, pairs]: the rank of the first caption with the pair.

    Ranks are taken in turn, so that no caption is parsed for an image that has nothing left to find.
    """
    first_hit = np.full(is_asked.shape, _NEVER, np.int32)
    lengths = np.array([len(captions) for captions in outputs.captions])
    for rank in range(lengths.max()):
        is_open = is_asked & (first_hit == _NEVER)
        images = np.flatnonzero(is_open.any(axis=1) & (lengths > rank))
        matches = _matches(
            [tokenize(outputs.captions[image][rank], outputs.language) for image in images], options
        )
        first_hit[images] = np.where(matches & is_open[images], rank, first_hit[images])
    return first_hit
