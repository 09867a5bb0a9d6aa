"""The contracts of metrics and tag sets. Each call's result is checked where it is made, in any run."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from trainable.contracts.samples import SENTENCES
from trainable.errors import PluginError
from trainable.metrics.declaration import DeclaredMetric
from trainable.metrics.inputs import Evaluation, MetricOptions, Outputs
from trainable.syntax.tag_sets import TagSet


def check_metric(declared: DeclaredMetric) -> list[str]:
    """The names of the contracts, which all hold. A broken one raises PluginError."""
    from PIL import Image

    texts = [sentence.text for sentence in SENTENCES]
    references = [[f"{text.capitalize()}.", *texts[:image]] for image, text in enumerate(texts)]
    pixels = np.random.default_rng(0).integers(256, size=(len(texts), 48, 64, 3), dtype=np.uint8)

    def scores(captions: list[str]) -> Any:
        ids = list(map(str, range(len(texts))))
        evaluation = Evaluation(ids, references, photograph=lambda image: Image.fromarray(pixels[int(image)]))
        found = declared.build().statistics(
            evaluation, Outputs([[each] for each in captions]), MetricOptions()
        )
        return found[declared.name]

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
