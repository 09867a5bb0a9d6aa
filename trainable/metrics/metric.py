"""What a metric is: per-image statistics, one way to aggregate them, and a signature."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainable.metrics.inputs import Evaluation, MetricOptions, Outputs

Floats = NDArray[np.float64]
Statistics = dict[str, NDArray[Any]]  # the first axis of each array is the image


class Metric(ABC):
    name: str
    revision = 1  # bump it whenever the statistics would change
    main = ""  # the key of the score that can stop training, or be its reward
    sign = 1  # -1 where a lower `main` is better
    needs_photographs = False
    needs = ""  # what a metric that does not always apply is waiting for

    def applies(self, options: MetricOptions) -> bool:
        """Whether the metric means anything for such outputs."""
        return True

    def fetch(self, options: MetricOptions) -> None:  # noqa: B027
        """Download the model that the metric needs, if any. A failure is for `signature` to explain."""

    def signature(self, options: MetricOptions) -> str:
        """All that the scores depend on. Raises InputError, with the remedy, if they cannot be had here."""
        settings = (f"{name}:{value}" for name, value in self.settings(options).items())
        return "|".join([self.name, f"rev:{self.revision}", *settings])

    @abstractmethod
    def settings(self, options: MetricOptions) -> dict[str, object]:
        """The metric's own part of the signature."""

    @abstractmethod
    def statistics(self, evaluation: Evaluation, outputs: Outputs, options: MetricOptions) -> Statistics:
        """Plain arrays from which every score follows, with no need of the captions or of any model."""

    def resample(self, statistics: Statistics, weights: Floats) -> dict[str, Floats]:
        """Scores [resamples] when image i counts `weights[:, i]` times. By default, each statistic's mean.

        A score is NaN in a resample that holds none of the images on which it is defined.
        """
        return {key: mean(values, weights) for key, values in statistics.items()}

    def summarize(self, statistics: Statistics) -> dict[str, float]:
        """The scores of all images, without those that are undefined."""
        images = len(next(iter(statistics.values())))
        scores = self.resample(statistics, np.ones((1, images)))
        return {key: float(values[0]) for key, values in scores.items() if np.isfinite(values[0])}


def ratio(numerator: NDArray[Any], denominator: NDArray[Any], undefined: float = np.nan) -> Floats:
    result = np.full(np.broadcast(numerator, denominator).shape, undefined)
    np.divide(numerator, denominator, out=result, where=denominator != 0)
    return result


def mean(values: NDArray[Any], weights: Floats) -> Floats:
    """[images], [resamples, images] -> [resamples]. An image whose value is NaN does not count."""
    is_defined = ~np.isnan(values)
    return ratio(weights @ np.where(is_defined, values, 0.0), weights @ is_defined)
