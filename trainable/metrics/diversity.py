"""The diversity measures of van Miltenburg et al. (2018), and the share of unique captions."""

from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import chain, islice, pairwise

import numpy as np
from numpy.typing import NDArray

from trainable.errors import InputError
from trainable.metrics.declaration import metric
from trainable.metrics.inputs import Evaluation, MetricOptions, Outputs
from trainable.metrics.metric import Floats, Metric, Statistics, mean, ratio
from trainable.syntax.annotators.annotator import MAX_WORDS
from trainable.text.tokenizer import tokenize

_BLOCK = 1000  # n-grams over which a type-token ratio is taken
_IMPORTANCE = 5  # references that must hold a word for local recall to ask for it
# The Penn tags of nouns, verbs, adjectives and adverbs, in universal terms.
_CONTENT_TAGS = frozenset({"NOUN", "PROPN", "VERB", "AUX", "ADJ", "ADV"})
_AVERAGED: tuple[str, ...] = ("Length", "Novel")
_ARTICLES = frozenset({"a", "an", "the"})


@metric("diversity")
class Diversity(Metric):
    """Novelty and coverage need the training captions, and local recall a tagger; the rest need nothing."""

    def settings(self, options: MetricOptions) -> dict[str, object]:
        return {"tok": options.tokenizer, "block": _BLOCK, "tagger": _tagger(options) or "none"}

    def statistics(self, evaluation: Evaluation, outputs: Outputs, options: MetricOptions) -> Statistics:
        captions = [" ".join(words) for words in outputs.words]
        statistics: Statistics = {
            "caption": np.array([caption.encode() for caption in captions]),
            "Length": np.array([len(words) for words in outputs.words], np.int32),
        }
        if training := evaluation.training_captions:
            seen, vocabulary = evaluation.prepared(
                "training", lambda: _read_training(training, evaluation.language)
            )
            used = [set(chain.from_iterable(references)) for references in evaluation.words]
            generated = set(chain.from_iterable(outputs.words))
            statistics["Novel"] = np.array([bool(text) and text not in seen for text in captions])
            statistics["types_recalled"] = _first_uses(used, generated)
            statistics["types_learnable"] = _first_uses(used, vocabulary)
        if tagger := _tagger(options):
            wanted = evaluation.prepared(("important", tagger), lambda: _important_words(evaluation, options))
            found = [len(own.intersection(words)) for own, words in zip(wanted, outputs.words, strict=True)]
            statistics["words_recalled"] = np.array(found, np.int32)
            statistics["words_important"] = np.array([len(words) for words in wanted], np.int32)
        return statistics

    def resample(self, statistics: Statistics, weights: Floats) -> dict[str, Floats]:
        """Counts of distinct things are left out: drawing with replacement would bias them downwards."""
        scores = {key: mean(statistics[key], weights) for key in _AVERAGED if key in statistics}
        if "words_important" in statistics:
            recalled, important = statistics["words_recalled"], statistics["words_important"]
            if important.any():
                scores["Local_recall"] = ratio(weights @ recalled, weights @ important)
        return scores

    def summarize(self, statistics: Statistics) -> dict[str, float]:
        # Neighbours in a file often look alike, which lowers the ratios. Sorting undoes any order first.
        captions = np.sort(statistics["caption"])
        np.random.RandomState(0).shuffle(captions)  # the generator whose stream numpy has frozen
        words = b" ".join(captions.tolist()).split()
        scores = super().summarize(statistics)
        scores["Types"] = float(len(set(words)))
        scores["Unique"] = len(set(captions.tolist()) - {b""}) / len(captions)
        for key, ngrams in (("TTR1", words), ("TTR2", list(pairwise(words)))):
            if len(ngrams) >= _BLOCK:
                scores[key] = _type_token_ratio(ngrams)
        if "types_learnable" in statistics and statistics["types_learnable"].any():
            scores["Coverage"] = float(
                statistics["types_recalled"].sum() / statistics["types_learnable"].sum()
            )
        return scores


def _tagger(options: MetricOptions) -> str | None:
    try:
        return options.syntax.generated_identity("pos")
    except InputError:
        return None


def _type_token_ratio(ngrams: Sequence[Hashable]) -> float:
    starts = range(0, len(ngrams) - _BLOCK + 1, _BLOCK)
    return sum(len(set(ngrams[start : start + _BLOCK])) for start in starts) / (_BLOCK * len(starts))


def _read_training(captions: Sequence[str], language: str) -> tuple[set[str], set[str]]:
    """Its distinct captions and its distinct words."""
    seen = {" ".join(tokenize(caption, language)) for caption in captions}
    return seen, {word for caption in seen for word in caption.split()}


def _first_uses(used: Sequence[set[str]], words: set[str]) -> NDArray[np.int32]:
    """How many of `words` each image is the first to use, so that the sum counts types."""
    remaining, counts = set(words), []
    for own in used:
        counts.append(len(own & remaining))
        remaining -= own
    return np.array(counts, np.int32)


def _important_words(evaluation: Evaluation, options: MetricOptions) -> list[set[str]]:
    """For each image, the words that are content words in exactly five references."""
    # Tagging is the cost, and only a reference with a word that five of them share can matter.
    relevant = []
    for references in evaluation.words:
        counts = Counter(word for words in references for word in set(words) - _ARTICLES)
        shared = {word for word, count in counts.items() if count >= _IMPORTANCE}
        taggable = (words for words in references if len(words) <= MAX_WORDS)
        relevant.append([words for words in taggable if not shared.isdisjoint(words)])
    tagged = iter(options.syntax.tag_generated("pos", list(chain.from_iterable(relevant))))
    important = []
    for references in relevant:
        counts = Counter[str]()
        for words, tags in zip(references, islice(tagged, len(references)), strict=True):
            counts.update({word for word, tag in zip(words, tags, strict=True) if tag in _CONTENT_TAGS})
        important.append({word for word, count in counts.items() if count == _IMPORTANCE} - _ARTICLES)
    return important
