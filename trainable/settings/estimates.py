"""Rough costs of a trial, from its settings alone, for `plan` and for sharing a GPU."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

from trainable.settings.definitions import Settings

_GIB = 2**30
_TAGS = 50
_SAMPLE = 2000
# For each parameter. Training holds the weights, Adam's two moments, and either the gradient in fp32 or both
# the gradient and a copy of the weights in bf16.
WEIGHT_BYTES, CHECKPOINT_BYTES, TRAINING_BYTES = 4, 12, 16
# From the settings and the features' width: a model's weights that are applied to each region, to each token
# (without the output layer), and to each image.
Weights = Callable[[Settings, int], tuple[int, int, int]]


@dataclass(frozen=True)
class CorpusShape:
    """The defaults are COCO's, for as long as the data has not been seen."""

    images: int = 80_000  # for training
    captions: int = 400_000
    words_per_caption: float = 10.5
    distinct_words: int = 10_000
    regions: int = 36
    feature_width: int = 2048


def shape_of(training: Sequence[Sequence[str]]) -> CorpusShape:
    """From each training image's captions."""
    sample = [text.lower().split() for captions in training[:_SAMPLE] for text in captions]
    return CorpusShape(
        images=len(training),
        captions=sum(map(len, training)),
        words_per_caption=fmean(map(len, sample)),
        distinct_words=len({word for words in sample for word in words})
        * (2 if len(training) > _SAMPLE else 1),
    )


@dataclass(frozen=True)
class Cost:
    parameters: int
    flops_per_epoch: float
    steps_per_epoch: float
    gpu_bytes: float

    @property
    def disk_bytes(self) -> int:
        return WEIGHT_BYTES * self.parameters


def cost_of(settings: Settings, corpus: CorpusShape, weights: Weights) -> Cost:
    vocabulary = (
        min(settings.words_max, corpus.distinct_words) if settings.vocab == "word" else settings.vocab
    )
    vocabulary += _TAGS * (settings.planning != "standard")
    pieces = corpus.words_per_caption * (1 if settings.vocab == "word" else 1.3)
    tokens = pieces + 1 + corpus.words_per_caption * (settings.planning != "standard")
    regions = min(corpus.regions, settings.regions_max or corpus.regions)
    per_region, per_token, other = weights(settings, corpus.feature_width)
    per_token += vocabulary * settings.net_width
    embedding = settings.net_embedding if settings.uses("net.embedding") else settings.net_width
    parameters = per_region + per_token + other + vocabulary * embedding

    sharing = settings.train_captions_per_image if settings.uses("train.captions_per_image") else 1
    per_caption = tokens * per_token + regions * per_region / sharing
    # A generous sum: the context, the optimiser's copies, a training batch's activations, and a decoding
    # batch's logits and caches.
    depth = settings.net_layers if settings.uses("net.layers") else 2
    training = settings.train_batch_size * 3 * tokens * (14 * vocabulary + 120 * depth * settings.net_width)
    decoding = 16_000 * (10 * vocabulary + 12 * depth * settings.net_width * tokens)
    return Cost(
        parameters=parameters,
        flops_per_epoch=6 * corpus.captions * per_caption,
        steps_per_epoch=corpus.captions / settings.train_batch_size,
        gpu_bytes=1.5 * _GIB + 26 * parameters + training + decoding,
    )


def least_parameters(settings: Settings, weights: Weights) -> int:
    """Those that the model has on any data: all but the ones that depend on the vocabulary or features."""
    return sum(weights(settings, 0))


def transformer_weights(settings: Settings, features: int) -> tuple[int, int, int]:
    width = settings.net_width
    layers = settings.net_layers * width * (6 * width + 2 * settings.net_feedforward)
    return features * width + layers, layers, 0
