"""Rates of captions that went visibly wrong, which the overlap metrics barely punish."""

import numpy as np

from trainable.metrics.declaration import metric
from trainable.metrics.inputs import Evaluation, MetricOptions, Outputs
from trainable.metrics.metric import Metric, Statistics
from trainable.text.language import ENGLISH

# Self-critical training can learn to stop on these. "on", "in" and "by" also end sound captions ("a man with
# a hat on"), but few: the references' own rate shows the floor.
_DANGLING = frozenset(
    {"a", "an", "the", "and", "or", "of", "with", "to", "at", "for", "from", "into", "onto", "in", "on", "by"}
)


@metric("faults")
class Faults(Metric):
    def settings(self, options: MetricOptions) -> dict[str, object]:
        return {"tok": options.tokenizer}

    def statistics(self, evaluation: Evaluation, outputs: Outputs, options: MetricOptions) -> Statistics:
        dangling = [not _DANGLING.isdisjoint(words[-1:]) for words in outputs.words]
        flags = {
            "Empty": [not words for words in outputs.words],
            "Truncated": outputs.truncated,  # only a decoder knows this and the next
            "Malformed": outputs.malformed,
            "Dangling": dangling if options.language.code == ENGLISH else None,
        }
        return {key: np.array(values, bool) for key, values in flags.items() if values is not None}
