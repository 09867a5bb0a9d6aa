"""A difference's 95% interval and p-value, from resampled images and a handful of seeds.

The error has two parts. What all seeds share comes from the choice of images, and is measured by a paired
bootstrap. The rest shows as spread between seeds. Resampling so few seeds would understate it, so it follows
Student's t instead. The interval and the p-value come from the sum of the two (Behrens and Fisher's problem).
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from trainable.metrics.metric import Floats, Metric, Statistics
from trainable.workspace.records import LEAST_SCORE

RESAMPLES = 1000
LEVEL = 0.05
Weights = NDArray[np.float32]  # [resamples, images]: how often each image is drawn
Name = TypeVar("Name", bound=Hashable)

_LOG_GRID = np.linspace(-40, 6, 185)
_erfc = np.frompyfunc(math.erfc, 1, 1)


@dataclass(frozen=True)
class Estimate:
    difference: float
    low: float | None = None  # None, like `high` and `p`, where the score cannot be resampled
    high: float | None = None
    p: float | None = None
    seeds: int = 1  # the fewest that any split has; with one, the interval covers only the choice of images
    p_holm: float | None = None
    terms: int = 1  # how many of its contrast's terms it is the mean of
    is_sound: bool = True  # no arm in it has a flaw

    @property
    def is_significant(self) -> bool:
        return self.p_holm is not None and self.p_holm < LEVEL


@dataclass(frozen=True)
class Paired:
    """One split's differences, seed by seed."""

    observed: Floats  # [seeds]
    resampled: Floats  # [seeds, resamples]


def draw_weights(images: int) -> Weights:
    generator = np.random.RandomState(0)  # the generator whose stream numpy has frozen
    weights = np.empty((RESAMPLES, images), np.float32)
    for row in weights:
        row[:] = np.bincount(generator.randint(images, size=images), minlength=images)
    return weights


def resample(metric: Metric, statistics: Statistics, weights: Weights) -> dict[str, Floats]:
    """In single precision, which is three times as fast and ample for a spread."""
    narrow = {
        name: values.astype(np.float32) if values.dtype.kind in "iuf" else values
        for name, values in statistics.items()
    }
    scores = metric.resample(narrow, weights)  # type: ignore[arg-type]
    return {key: np.asarray(values, np.float64) for key, values in scores.items()}


def estimate(splits: Sequence[Paired], images: int) -> Estimate:
    """Splits weigh equally. They were resampled together, since they may share images."""
    difference = float(np.mean([split.observed.mean() for split in splits]))
    seeds = min(len(split.observed) for split in splits)
    is_defined = np.all([np.isfinite(split.resampled).all(axis=0) for split in splits], axis=0)
    if images < 2 or is_defined.sum() <= len(is_defined) / 2:
        return Estimate(difference, seeds=seeds)
    samples = [split.resampled[:, is_defined] for split in splits]
    samples = [(each - each.mean(axis=1, keepdims=True)) * (images / (images - 1)) ** 0.5 for each in samples]
    of_images = float(np.mean(np.mean([each.mean(axis=0) for each in samples], axis=0) ** 2))
    # A few seeds can agree by chance, so their interval may only widen that of the images.
    errors = [_Error(0.0, of_images, images - 1)]
    if seeds > 1:
        freedom = sum(len(each) - 1 for each in samples)
        share = sum(1 / len(each) for each in samples) / len(samples) ** 2 / freedom
        of_seeds = share * sum(float(split.observed.var()) * len(split.observed) for split in splits)
        # One seed's luck with single images is in both variances, and must count once.
        in_both = share * sum(float(each.var(axis=0).mean()) * len(each) for each in samples)
        errors.append(_Error(max(of_images - in_both, 0.0), of_seeds, freedom))
    half_width = max(error.half_width() for error in errors)
    p = max(error.p(abs(difference)) for error in errors)
    if half_width < abs(difference) < LEAST_SCORE:
        half_width, p = LEAST_SCORE, 1.0
    return Estimate(difference, difference - half_width, difference + half_width, p, seeds)


def holm(estimates: Mapping[Name, Estimate]) -> dict[Name, Estimate]:
    """The same, with p-values corrected for being one of a family (Holm, 1979)."""
    tested = {name: each.p for name, each in estimates.items() if each.p is not None}
    corrected, highest = dict(estimates), 0.0
    for rank, name in enumerate(sorted(tested, key=lambda name: tested[name])):
        highest = max(highest, min(1.0, tested[name] * (len(tested) - rank)))
        corrected[name] = replace(estimates[name], p_holm=highest)
    return corrected


class _Error:
    """A normal variable of variance `known`, plus Student's t times the root of `estimated`.

    That is a mixture of normals over the chi-squared behind t, summed here on a grid of its logarithm.
    """

    def __init__(self, known: float, estimated: float, freedom: int) -> None:
        logs = _LOG_GRID * min(1.0, math.sqrt(2 / freedom))
        density = np.exp(freedom / 2 * (logs - np.expm1(logs)))
        self._shares = density / density.sum()
        self._scales = np.sqrt(2 * (known + estimated * np.exp(-logs)))
        self._deviation = math.sqrt(known + estimated)

    def p(self, size: float) -> float:
        if not self._deviation:
            return float(size == 0)
        return min(1.0, float(self._shares @ np.asarray(_erfc(size / self._scales), np.float64)))

    def half_width(self) -> float:
        """The size whose p-value is LEVEL. Newton's method cannot overshoot it, because `p` is convex."""
        size = step = self._deviation
        while step > 1e-7 * size:
            slope = self._shares @ (np.exp(-((size / self._scales) ** 2)) / self._scales)
            step = (self.p(size) - LEVEL) / (2 * float(slope) / math.sqrt(math.pi))
            size += step
        return size
