"""The contracts of metrics and tag sets. Each call's result is checked where it is made, in any run."""

import inspect
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from trainable.contracts.samples import SENTENCES, Sample
from trainable.errors import PluginError
from trainable.metrics.declaration import DeclaredMetric
from trainable.metrics.inputs import Evaluation, MetricOptions, Outputs
from trainable.syntax.tag_sets import TagSet
from trainable.text.tokenizer import tokenize


def check_metric(declared: DeclaredMetric, sample: Sample) -> list[str]:
    """The names of the contracts, which all hold. A broken one raises PluginError."""
    from PIL import Image

    known = {image.id: list(image.captions) for image in sample.images()[: len(SENTENCES)]} or {
        str(image): [f"{sentence.text.capitalize()}.", *(other.text for other in SENTENCES[:image])]
        for image, sentence in enumerate(SENTENCES)
    }
    texts = [" ".join(tokenize(references[0])) for references in known.values()]
    noise = np.random.default_rng(0).integers(256, size=(len(known), 48, 64, 3), dtype=np.uint8)
    pixels = dict(zip(known, noise, strict=True))

    def scores(captions: list[str]) -> Any:
        evaluation = Evaluation(
            [*known], [*known.values()], None, lambda image: Image.fromarray(pixels[image])
        )
        outputs = Outputs([[caption] for caption in captions])
        return declared.build().statistics(evaluation, outputs, MetricOptions())[declared.name]

    if np.isnan(scores(texts)).all() and not re.search("return|lambda", _source(declared)):
        raise PluginError(f"{declared.place}: the metric {declared.name} gives no score. It has no `return`.")
    if not np.allclose(scores(texts[::-1]), scores(texts[::-1]), rtol=1e-4, atol=0, equal_nan=True):
        raise PluginError(
            f"{declared.place}: the metric {declared.name} gives other scores when it is called again."
        )
    try:
        scores(["", *texts[1:]])
    except PluginError as error:
        cause = str(error).rstrip(".")
        raise PluginError(
            f"{cause}. The caption was empty, as a model's can be. Give it a score, or None."
        ) from error
    return ["one number for each image", "repeatable", "empty captions"]


def _source(declared: DeclaredMetric) -> str:
    function = declared.load()
    return inspect.getsource(function) if inspect.isfunction(function) else "return"


def check_tag_set(declared: TagSet) -> list[str]:
    def tags(sentences: Sequence[Any]) -> list[list[str]]:
        field = {"words": "words", "pos": "upos", "dep": "deprels", "ccg": "upos"}.get(declared.reads)
        inputs = [list(getattr(each, field)) if field else each for each in sentences]
        return declared.apply([each.words for each in sentences], inputs)

    if tags(SENTENCES) != tags(SENTENCES[::-1])[::-1]:
        raise PluginError(
            f"{declared.place}: the tag set {declared.name} gives other tags when it is called again. "
            "A caption's tags must depend on that caption alone."
        )
    return ["one tag for each word", "repeatable"]
