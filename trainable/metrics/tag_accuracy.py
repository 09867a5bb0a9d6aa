"""How often a caption's generated tags are, tag for tag, what the tagger makes of the generated words."""

import numpy as np

from trainable.metrics.declaration import metric
from trainable.metrics.inputs import Evaluation, MetricOptions, Outputs
from trainable.metrics.metric import Metric, Statistics
from trainable.text.language import by_character


@metric("tag_accuracy")
class TagAccuracy(Metric):
    needs = "a model that generates tags"

    def applies(self, options: MetricOptions) -> bool:
        return options.tag_set is not None

    def settings(self, options: MetricOptions) -> dict[str, object]:
        return {"tags": options.tag_set, "tagger": options.syntax.generated_identity(_tag_set(options))}

    def statistics(self, evaluation: Evaluation, outputs: Outputs, options: MetricOptions) -> Statistics:
        if outputs.tags is None:
            raise ValueError("These outputs carry no tags.")
        # The model's own words: it gave a tag to each, even one that the tokeniser would split.
        captions = [
            (text if options.language.has_words else by_character(text)).split() for text in outputs.best
        ]
        generated = outputs.tags
        possible = [image for image, words in enumerate(captions) if 0 < len(words) == len(generated[image])]
        retagged = options.syntax.tag_generated(_tag_set(options), [captions[image] for image in possible])
        is_right = np.zeros(len(captions), bool)
        for image, tags in zip(possible, retagged, strict=True):
            is_right[image] = list(tags) == list(generated[image])
        return {"Tag_accuracy": is_right}


def _tag_set(options: MetricOptions) -> str:
    if options.tag_set is None:
        raise ValueError("Tag accuracy needs a tag set.")
    return options.tag_set
