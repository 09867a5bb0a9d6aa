"""Estimates contrasts from the stored per-image statistics. Every trial sees the same resampled images."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np

from dashboards.arms import Arm, Replicate
from dashboards.contrasts import Contrast
from dashboards.uncertainty import (
    RESAMPLES,
    Estimate,
    Paired,
    Weights,
    draw_weights,
    estimate,
    holm,
    resample,
)
from search_spaces.plan import Trial
from trainable.errors import DamagedError
from trainable.metrics.metric import Floats, Statistics
from trainable.metrics.registry import METRICS, headline_of
from trainable.preparation.prepared import read_split
from trainable.provenance import code_digest
from trainable.records import statistics_path
from trainable.snapshots import Snapshot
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
    except DamagedError:
        return None


def split_path(trial: Trial, split: str) -> str | None:
    """Where the store keeps the ids and references of the images that the trial was scored on."""
    return trial.splits.get(split) if trial.record else None


@cache
def _method() -> list[str]:
    """The code that an estimate depends on."""
    sources = (Path(__file__), Path(__file__).with_name("uncertainty.py"))
    return [code_digest(), *(hashlib.sha256(source.read_bytes()).hexdigest() for source in sources)]


class Bootstrap:
    def __init__(self, arms: list[Arm], store: Store, split: str) -> None:
        self._arms, self._store, self._split = arms, store, split
        self._resampled: dict[tuple[str, str], dict[str, Floats]] = {}

    def family(self, contrasts: Sequence[Contrast], key: str) -> list[Evidence | None]:
        """With p-values corrected together. This machine remembers them while the scores stay the same."""

        def answer() -> list[Any]:
            return [each and asdict(each) for each in (self._evidence(own, key) for own in contrasts)]

        metric, place = headline_of(key).metric, {arm: place for place, arm in enumerate(self._arms)}
        scored = [
            [place[arm], each, trial.key, trial.stored_signatures(self._split)[metric], arm.scores[key][each]]
            for arm in self._arms
            for each, trial in arm.trials.items()
            if each in arm.scores.get(key, ())
        ]
        terms = [[[(place[arm], sign) for arm, sign in term] for term in own.terms] for own in contrasts]
        question = [_method(), self._store.location, sorted(self._paths), key, scored, terms]
        stored = Snapshot(list).remembered(question, answer)
        if any(each and each["estimate"]["p"] is None for each in stored):
            stored = answer()  # the statistics that were missing may be back
        estimates = iter(holm([Estimate(**each["estimate"]) for each in stored if each]))
        return [each and Evidence(next(estimates), each["terms"], each["replicates"]) for each in stored]

    def _evidence(self, contrast: Contrast, key: str) -> Evidence | None:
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
    def _paths(self) -> set[str]:
        trials = (trial for arm in self._arms for trial in arm.trials.values())
        return {path for trial in trials if (path := split_path(trial, self._split))}

    @cached_property
    def _ids(self) -> dict[str, list[str]]:
        return {path: read_split(self._store, path).ids for path in self._paths if self._store.exists(path)}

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
