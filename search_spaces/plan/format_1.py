"""Reads store format 1 where it says too little, or may hold a result that is now known to be wrong."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from search_spaces.plan.trials import Plan, Study, Trial
from trainable.errors import DamagedError
from trainable.keys import key_of
from trainable.preparation.prepared import read_split
from trainable.store import Store
from trainable.workspace.cache import cached_method
from trainable.workspace.paths import MODELS, SPLITS, captions_path, done_path
from trainable.workspace.records import LEAST_SCORE, Record

_FOR_HELD_OUT_PAIRS = ("parser", "annotations", "pairs", "synonyms", "heldout_splits")


class EarlyStops:
    """In format 1, patience could run out at a score of zero. Only the store tells where it did."""

    def __init__(self, store: Store) -> None:
        self._store = store

    @cached_method
    def model_key(self, key: str, max_epochs: int) -> str:
        is_outdated = _renewed(key) in self._models or (
            key in self._models and self._gave_up(key, max_epochs)
        )
        return _renewed(key) if is_outdated else key

    def study_key(self, study: Study) -> str:
        """A study that judged such a model starts again."""
        if self._store.first_format != 1 or study.stage == "decode":
            return study.key
        if study.settings[f"{study.stage}.metric"] not in ("bleu", "cider"):  # format 1 had no others
            return study.key
        name = f"{study.stage}.max_epochs"
        for attempt in study.attempts:
            epochs = len(attempt.curve) - (study.stage == "self_critical")  # which validates its start
            is_short = epochs < (attempt.values.get(name) or study.settings[name])
            if attempt.state == "finished" and is_short and max(attempt.curve) < LEAST_SCORE:
                return _renewed(study.key)
        return study.key

    @cached_property
    def _models(self) -> set[str]:
        return set(self._store.names(MODELS)) if self._store.first_format == 1 else set()

    def _gave_up(self, key: str, max_epochs: int) -> bool:
        try:
            history = self._store.read_json(done_path(key), must_exist=True)["history"]
        except DamagedError:
            return False
        best = max(each[name] for each in history for name in ("score", "Bleu_4"))
        return bool(history[-1]["epoch"] < max_epochs and best < LEAST_SCORE)


def _renewed(key: str) -> str:
    return key_of(key, "patience")


def with_splits(plan: Plan, others: Sequence[dict[str, Any]], store: Store) -> Plan:
    """Give a manifest's trials their splits. A record names only the test split that was scored last.

    `others` are the workspace's other manifests, as stored.
    """
    named: dict[str, list[tuple[dict[str, Any], str | None]]] = defaultdict(list)  # by trial: data, test name
    for other in others:
        for entry in other["trials"]:
            named[entry["key"]].append((other["data"], entry["evaluations"].get("test")))
    found: dict[str, str | None] = {}

    def completed(trial: Trial, record: Record) -> Trial:
        splits, evaluations = dict(record.inputs.get("splits", {})), trial.evaluations
        likeliest = [*plan.prepared, splits.pop("test", "")]
        # A run without --test wrote a manifest that does not name what an earlier run with it had scored.
        scored = [name for name in record.scores if name != "val"]
        own = _test_data(plan.data, trial)
        uses = [(_test_data(data, trial) == own, name) for data, name in named[trial.key]]
        names = {name for is_alike, name in uses if is_alike and name}
        if not names and all(is_alike or name for is_alike, name in uses):
            names = set(scored) - {name for _, name in uses}
        if len(names) == 1:
            evaluations = {"test": names.pop()} | evaluations
        if (name := evaluations.get("test", "")) in scored:
            found[name] = found.get(name) or _split_with(store, captions_path(trial.key, name), likeliest)
            if path := found[name]:
                splits["test"] = path
        return replace(trial, splits=splits, evaluations=evaluations)

    return plan.with_trials(*(completed(trial, trial.record) for trial in plan.trials if trial.record))


def _test_data(data: dict[str, Any], trial: Trial) -> dict[str, Any]:
    """The part of a sweep's data that can decide the trial's test split."""
    unused = ("ccg", "bertscore_model", *(() if "heldout" in trial.settings else _FOR_HELD_OUT_PAIRS))
    return {name: value for name, value in data.items() if name not in unused}


def _split_with(store: Store, captions: str, likeliest: Sequence[str]) -> str | None:
    """The stored split that has the same images as these captions."""
    with suppress(DamagedError):
        ids, stored = store.read_json(captions, must_exist=True)["image_ids"], store.sizes(SPLITS)
        for path in filter(stored.__contains__, dict.fromkeys([*likeliest, *stored])):
            with suppress(DamagedError, TypeError):
                if read_split(store, path).ids == ids:
                    return path
    return None
