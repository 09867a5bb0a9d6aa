"""What self-critical training maximises."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from trainable.metrics.cider import CiderD
from trainable.metrics.inputs import Evaluation, MetricOptions, Outputs
from trainable.metrics.metric import Floats, Metric
from trainable.text.language import ENGLISH
from trainable.text.planning import Caption, Layout
from trainable.text.tokenizer import tokenize
from trainable.text.vocabulary import END, SPECIALS


class Reward(ABC):
    def __init__(self, layout: Layout) -> None:
        self._layout = layout

    def __call__(self, tokens: Tensor, images: NDArray[Any]) -> Floats:
        """[images, captions, steps] -> [images, captions]. NaN where a caption has no score."""
        captions = [self._layout.read(row) for row in tokens.flatten(0, 1).tolist()]
        return self._scores(captions, images.repeat(tokens.shape[1]).tolist()).reshape(tokens.shape[:2])

    @abstractmethod
    def _scores(self, captions: list[Caption], images: list[int]) -> Floats: ...


class CiderReward(Reward):
    """CIDEr-D of the words and the end token. Without the end, stopping in mid-phrase would pay."""

    def __init__(self, layout: Layout, references: Sequence[Sequence[str]], language: str = ENGLISH) -> None:
        super().__init__(layout)
        self._cider = CiderD(
            [[[*tokenize(text, language), SPECIALS[END]] for text in texts] for texts in references]
        )

    def _scores(self, captions: list[Caption], images: list[int]) -> Floats:
        words = [each.words if each.truncated else (*each.words, SPECIALS[END]) for each in captions]
        return self._cider.scores(words, images)


class MetricReward(Reward):
    """Any other metric's score of each caption alone, negated if lower is better."""

    def __init__(self, layout: Layout, metric: Metric, training: Evaluation, options: MetricOptions) -> None:
        super().__init__(layout)
        self._metric, self._training, self._options = metric, training, options

    def _scores(self, captions: list[Caption], images: list[int]) -> Floats:
        metric, outputs = (
            self._metric,
            Outputs([[caption.text] for caption in captions], language=self._training.language),
        )
        statistics = metric.statistics(self._training.subset(images), outputs, self._options)
        return metric.sign * metric.resample(statistics, np.eye(len(images)))[metric.main]
