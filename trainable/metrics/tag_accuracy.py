"""How often a generated plan is, tag for tag, what the tagger makes of the generated words."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainable.metrics.inputs import Evaluation, MetricOptions, Outputs
from trainable.metrics.metric import Metric


class TagAccuracy(Metric):
    name = "tag_accuracy"
    needs = "the plans of a model that generates tags"

    def applies(self, options: MetricOptions) -> bool:
        return options.tags is not None

    def settings(self, options: MetricOptions) -> dict[str, object]:
        return {"tags": options.tags, "tagger": options.syntax.generated_identity(_tag_set(options))}

    def statistics(
        self, evaluation: Evaluation, outputs: Outputs, options: MetricOptions
    ) -> dict[str, NDArray[Any]]:
        if outputs.plans is None:
            raise ValueError("These outputs carry no plans.")
        # The model's own words: its plan has a tag for each, even one that the tokeniser would split.
        captions = [caption.split() for caption in outputs.best]
        plans = outputs.plans
        possible = [image for image, words in enumerate(captions) if 0 < len(words) == len(plans[image])]
        retagged = options.syntax.tag_generated(_tag_set(options), [captions[image] for image in possible])
        is_right = np.zeros(len(captions), bool)
        for image, tags in zip(possible, retagged, strict=True):
            is_right[image] = list(tags) == list(plans[image])
        return {"Tag_accuracy": is_right}


def _tag_set(options: MetricOptions) -> str:
    if options.tags is None:
        raise ValueError("Tag accuracy needs a tag set.")
    return options.tags
