"""Estimates contrasts from the stored per-image statistics. Every trial sees the same resampled images."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any

import numpy as np

from dashboards.analysis.arms import Arm, Replicate
from dashboards.analysis.contrasts import Contrast, fair_replicates
from dashboards.analysis.uncertainty import (
    RESAMPLES,
    Estimate,
    Name,
    Paired,
    Weights,
    draw_weights,
    estimate,
    holm,
    resample,
)
from search_spaces.plan.trials import Trial
from trainable.errors import DamagedError
from trainable.metrics.metric import Floats, Statistics
from trainable.metrics.registry import aggregator, headline_of
from trainable.preparation.prepared import read_split
from trainable.store import Store
from trainable.workspace.cache import cached_method, remembered
from trainable.workspace.paths import statistics_path


def read_statistics(store: Store, trial: Trial, split: str, metric: str) -> Statistics | None:
    if signature := trial.stored_signatures(split).get(metric):
        with suppress(DamagedError):
            return store.read_arrays(statistics_path(trial.key, trial.evaluations[split], signature))
    return None


def _claimable(found: Estimate, contrast: Contrast) -> Estimate:
    if not contrast.is_sound:
        return replace(found, low=None, high=None, p=None, is_sound=False)
    # One seed cannot tell a method from the luck of training, on however many splits.
    return found if found.seeds > 1 else replace(found, p=None)


class Bootstrap:
    def __init__(self, arms: list[Arm], store: Store, split: str) -> None:
        self._arms, self._store, self._split = arms, store, split

    def family(self, contrasts: Mapping[Name, Contrast], key: str) -> dict[Name, Estimate]:
        """One column of one table, within which p-values are corrected.

        This machine remembers the estimates while the scores stay the same.
        """
        if not contrasts:
            return {}

        def answer() -> list[Any]:
            return [each and asdict(each) for each in (self._estimate(own, key) for own in listed)]

        listed = list(contrasts.values())
        metric, place = headline_of(key).metric, {arm: place for place, arm in enumerate(self._arms)}
        scored = [
            [place[arm], each, trial.key, trial.stored_signatures(self._split)[metric], arm.scores[key][each]]
            for arm in self._arms
            for each, trial in arm.trials.items()
            if each in arm.scores.get(key, ())
        ]
        terms = [[[(place[arm], sign) for arm, sign in term] for term in own.terms] for own in listed]
        fair = [[sorted(fair_replicates(term, key), key=str) for term in own.terms] for own in listed]
        question = [self._store.location, sorted(self._paths), key, scored, terms, fair]
        stored = remembered(question, answer)
        if any(each and each["p"] is None for each in stored):
            stored = answer()  # the statistics that were missing may be back
        found = {name: Estimate(**each) for name, each in zip(contrasts, stored, strict=True) if each}
        return holm({name: _claimable(each, contrasts[name]) for name, each in found.items()})

    def _estimate(self, contrast: Contrast, key: str) -> Estimate | None:
        """Over the replicates and the terms that together use the most trials."""
        common = [fair_replicates(term, key) for term in contrast.terms]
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
                factors @ np.array([[self._scores(arm, each, key) for arm in shares] for each in seeds]),
            )
            for seeds in by_split.values()
        ]
        return replace(estimate(splits, len(self._images)), terms=usable[replicates])

    @cached_property
    def _images(self) -> list[str]:
        return sorted({image for ids in self._ids.values() for image in ids})

    @cached_property
    def _paths(self) -> set[str]:
        trials = (trial for arm in self._arms for trial in arm.trials.values() if trial.record)
        return {path for trial in trials if (path := trial.splits.get(self._split))}

    @cached_property
    def _ids(self) -> dict[str, list[str]]:
        return {path: read_split(self._store, path).ids for path in self._paths if self._store.exists(path)}

    @cached_property
    def _weights(self) -> dict[str, Weights]:
        """An image that two splits share is drawn as often in one as in the other."""
        column = {image: place for place, image in enumerate(self._images)}
        drawn = draw_weights(len(self._images))
        return {path: drawn.take([column[image] for image in ids], axis=1) for path, ids in self._ids.items()}

    def _scores(self, arm: Arm, replicate: Replicate, key: str) -> Floats:
        scores = self._resampled(arm, replicate, headline_of(key).metric)
        return scores[key] if key in scores else np.full(RESAMPLES, np.nan)

    @cached_method
    def _resampled(self, arm: Arm, replicate: Replicate, metric: str) -> dict[str, Floats]:
        trial = arm.trials[replicate]
        statistics = read_statistics(self._store, trial, self._split, metric)
        path = trial.splits.get(self._split)
        if not statistics or path not in self._ids:
            return {}
        return resample(aggregator(metric), statistics, self._weights[path])
