"""Reads store format 1 where it says too little, or may hold a result that is now known to be wrong."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from search_spaces.plan import Plan, Study
from trainable.errors import DamagedError
from trainable.keys import key_of
from trainable.preparation.prepared import read_split
from trainable.records import LEAST_SCORE, captions_path, done_path
from trainable.store import Store


class EarlyStops:
    """In format 1, patience could run out at a score of zero. Only the store tells where it did."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._current: dict[str, str] = {}

    def model_key(self, key: str, max_epochs: int) -> str:
        if self._store.first_format != 1:
            return key
        if key not in self._current:
            is_outdated = _renewed(key) in self._models or (
                key in self._models and self._gave_up(key, max_epochs)
            )
            self._current[key] = _renewed(key) if is_outdated else key
        return self._current[key]

    def study_key(self, study: Study) -> str:
        """A study that judged such a model starts again."""
        if self._store.first_format != 1 or study.stage == "decode":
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
        return set(self._store.names("models"))

    def _gave_up(self, key: str, max_epochs: int) -> bool:
        try:
            history = self._store.read_json(done_path(key), must_exist=True)["history"]
        except DamagedError:
            return False
        return bool(
            history[-1]["epoch"] < max_epochs and max(each["score"] for each in history) < LEAST_SCORE
        )


def _renewed(key: str) -> str:
    return key_of(key, "patience")


def find_splits(plan: Plan, others: Sequence[dict[str, Any]], store: Store) -> None:
    """Give a manifest's trials their splits. A record names only the test split that was scored last.

    `others` are the workspace's other manifests, as stored.
    """
    foreign = {
        trial["evaluations"].get("test")
        for other in others
        if other["data"] != plan.data
        for trial in other["trials"]
    }
    found: dict[str, str | None] = {}
    for trial in plan.trials:
        if not trial.record:
            continue
        trial.splits = dict(trial.record.inputs.get("splits", {}))
        latest = trial.splits.pop("test", None)
        # A run without --test wrote a manifest that does not name what an earlier run with it had scored.
        scored = [name for name in trial.record.scores if name != "val"]
        own = [name for name in scored if name not in foreign]
        if "test" not in trial.evaluations and len(own) == 1:
            trial.evaluations["test"] = own[0]
        if (name := trial.evaluations.get("test")) in scored:
            if not found.get(name):
                found[name] = _split_with(
                    store, captions_path(trial.key, name), [*plan.prepared, latest or ""]
                )
            if path := found[name]:
                trial.splits["test"] = path


def _split_with(store: Store, captions: str, likeliest: Sequence[str]) -> str | None:
    """The stored split that has the same images as these captions."""
    with suppress(DamagedError):
        ids, stored = store.read_json(captions, must_exist=True)["image_ids"], store.sizes("prepared/splits")
        for path in filter(stored.__contains__, dict.fromkeys([*likeliest, *stored])):
            with suppress(DamagedError, TypeError):
                if read_split(store, path).ids == ids:
                    return path
    return None
