"""Estimates contrasts from the stored per-image statistics. Every trial sees the same resampled images."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dashboards.arms import Arm, Replicate
from dashboards.contrasts import Contrast
from dashboards.uncertainty import RESAMPLES, Estimate, Paired, Weights, draw_weights, estimate, resample
from search_spaces.plan import Trial
from trainable.metrics.metric import Floats, Statistics
from trainable.metrics.registry import METRICS, headline_of
from trainable.preparation.prepared import read_split
from trainable.records import statistics_path
from trainable.store import Store


@dataclass(frozen=True)
class Evidence:
    """A contrast's estimate, and how much of the sweep it rests on."""

    estimate: Estimate
    terms: int
    replicates: int


def read_statistics(store: Store, trial: Trial, split: str, metric: str) -> Statistics | None:
    signature = trial.stored_signatures(split).get(metric)
    try:
        return (
            store.read_arrays(statistics_path(trial.key, trial.evaluations[split], signature))
            if signature
            else None
        )
    except FileNotFoundError:
        return None


def split_path(trial: Trial, split: str) -> str | None:
    """Where the store keeps the ids and references of the images that the trial was scored on."""
    return trial.record.inputs.get("splits", {}).get(split) if trial.record else None


class Bootstrap:
    def __init__(self, arms: list[Arm], store: Store, split: str) -> None:
        self._arms, self._store, self._split = arms, store, split
        self._resampled: dict[tuple[str, str], dict[str, Floats]] = {}

    def evidence(self, contrast: Contrast, key: str) -> Evidence | None:
        """Only replicates that every arm in it has finished count, so that it stays paired."""
        common = [
            frozenset.intersection(*(frozenset(arm.scores.get(key, ())) for arm, _ in term))
            for term in contrast.terms
        ]
        usable = {own: sum(own <= other for other in common) for own in dict.fromkeys(common) if own}
        if not usable:
            return None
        replicates = max(usable, key=lambda own: usable[own] * len(own))
        shares = Counter[Arm]()
        for term, own in zip(contrast.terms, common, strict=True):
            if replicates <= own:
                shares.update(dict(term))
        factors = np.array(list(shares.values())) / usable[replicates]

        by_split: dict[str | None, list[Replicate]] = defaultdict(list)
        for replicate in sorted(replicates, key=str):
            by_split[replicate[0]].append(replicate)
        splits = [
            Paired(
                np.array([[arm.scores[key][each] for arm in shares] for each in seeds]) @ factors,
                factors
                @ np.array([[self._scores(arm.trials[each], key) for arm in shares] for each in seeds]),
            )
            for seeds in by_split.values()
        ]
        return Evidence(estimate(splits, self.images), usable[replicates], len(replicates))

    @cached_property
    def images(self) -> int:
        return len({image for ids in self._ids.values() for image in ids})

    @cached_property
    def _ids(self) -> dict[str, list[str]]:
        paths = {split_path(trial, self._split) for arm in self._arms for trial in arm.trials.values()}
        return {
            path: read_split(self._store, path).ids for path in paths if path and self._store.exists(path)
        }

    @cached_property
    def _weights(self) -> dict[str, Weights]:
        """An image that two splits share is drawn as often in one as in the other."""
        everything = sorted({image for ids in self._ids.values() for image in ids})
        column = {image: place for place, image in enumerate(everything)}
        drawn = draw_weights(len(everything))
        return {path: drawn.take([column[image] for image in ids], axis=1) for path, ids in self._ids.items()}

    def _scores(self, trial: Trial, key: str) -> Floats:
        metric, path = headline_of(key).metric, split_path(trial, self._split)
        if (trial.key, metric) not in self._resampled:
            statistics = read_statistics(self._store, trial, self._split, metric)
            self._resampled[trial.key, metric] = (
                resample(METRICS[metric], statistics, self._weights[path])
                if statistics and path in self._ids
                else {}
            )
        scores = self._resampled[trial.key, metric]
        return scores[key] if key in scores else np.full(RESAMPLES, np.nan)
