"""ROUGE-L (Lin, 2004) as pycocoevalcap computes it: the best precision and recall of any reference."""

import numpy as np

from trainable.metrics.declaration import metric
from trainable.metrics.inputs import Evaluation, MetricOptions, Outputs
from trainable.metrics.metric import Metric, Statistics

_BETA = 1.2


@metric("rouge")
class Rouge(Metric):
    main = "ROUGE_L"

    def settings(self, options: MetricOptions) -> dict[str, object]:
        return {"tok": options.tokenizer, "beta": _BETA}

    def statistics(self, evaluation: Evaluation, outputs: Outputs, options: MetricOptions) -> Statistics:
        pairs = zip(outputs.tokens, evaluation.tokens, strict=True)
        return {"ROUGE_L": np.array([_score(candidate, references) for candidate, references in pairs])}


def _score(candidate: list[str], references: list[list[str]]) -> float:
    places: dict[str, int] = {}
    for place, word in enumerate(candidate):
        places[word] = places.get(word, 0) | 1 << place
    everywhere = (1 << len(candidate)) - 1
    precision = recall = 0.0
    for reference in references:
        # The longest common subsequence, with a whole row of its table in one integer (Hyyrö, 2004).
        row = everywhere
        for word in reference:
            if matched := row & places.get(word, 0):
                row = (row + matched) | (row - matched)
        if common := len(candidate) - (row & everywhere).bit_count():
            precision = max(precision, common / len(candidate))
            recall = max(recall, common / len(reference))
    return (1 + _BETA**2) * precision * recall / (recall + _BETA**2 * precision) if recall else 0.0
