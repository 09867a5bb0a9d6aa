"""Finds the stored results that are gone or damaged, and marks the least work that rebuilds them."""

from dataclasses import replace
from functools import partial

from search_spaces.plan.trials import Plan, Trial
from trainable.corpus.features.feature_store import open_feature_store
from trainable.errors import DamagedError
from trainable.keys import key_of
from trainable.progress import Progress
from trainable.registry.registry import BUILT_IN
from trainable.store import Store
from trainable.workspace.cache import recall, remember
from trainable.workspace.paths import (
    FEATURES,
    FROZEN,
    MODELS,
    SPLITS,
    TEXT,
    TRIALS,
    captions_path,
    done_path,
    frozen_pointer_path,
    results_path,
    statistics_path,
    weights_path,
)
from trainable.workspace.records import Record

_FOLDERS = (MODELS, TRIALS, SPLITS, TEXT, FEATURES, FROZEN)
_MOST_NAMED = 5


def repair(store: Store, plan: Plan, progress: Progress) -> bool:
    """Whether anything was lost. The caller must have claimed the plan's models."""
    files = _Files(store)
    trials = [trial for trial in plan.trials if trial.models]
    finished = {t.models[-1]: t.record for t in trials if t.record and t.record.state == "finished"}
    for key, name in {key: trial.settings["model"] for trial in trials for key in trial.models}.items():
        _repair_model(store, files, key, finished.get(key), name in BUILT_IN.models)
    for trial in trials:
        _repair_outputs(store, files, trial)
    files.save()
    for path in list(files.lost)[:_MOST_NAMED]:
        progress.note(f"Rebuilding {store.name}/{path}, which is {files.lost[path]}.")
    if len(files.lost) > _MOST_NAMED:
        progress.note(f"Rebuilding {len(files.lost) - _MOST_NAMED:,} more files.")
    return bool(files.lost)


class _Files:
    """A machine reads each file once, and again only if it has been written to."""

    def __init__(self, store: Store) -> None:
        self._store, self._key = store, key_of("whole files", store.location)
        self._stamps = {path: stamp for folder in _FOLDERS for path, stamp in store.stamps(folder).items()}
        self._remembered: dict[str, str] = recall(self._key) or {}
        self._whole = dict(self._remembered.items() & self._stamps.items())
        self.lost: dict[str, str] = {}
        self.untrained: set[str] = set()  # the models that have lost their weights

    def exists(self, path: str) -> bool:
        return path in self._stamps

    def is_whole(self, path: str) -> bool:
        if path not in self._whole and path not in self.lost:
            # S3 checks its own objects, and reading them all would take long.
            if self.exists(path) and (self._store.is_remote or self._reads(path)):
                self._whole[path] = self._stamps[path]
            else:
                self.lost[path] = "damaged" if self.exists(path) else "missing"
        return path in self._whole

    def save(self) -> None:
        if self._whole != self._remembered:
            remember(self._key, self._whole)

    def _reads(self, path: str) -> bool:
        if not path.endswith(".h5"):
            return self._store.is_whole(path)
        try:
            return bool(self._store.load(path, partial(open_feature_store, needs_checksum=False)))
        except DamagedError:
            return False


def _repair_model(store: Store, files: _Files, key: str, finished: Record | None, is_built_in: bool) -> None:
    """A model without `done.json` is trained again. `finished` is a record that ends with it."""
    if not (finished or files.exists(done_path(key))):
        return
    has_weights = files.is_whole(weights_path(key)) and (is_built_in or _has_frozen(store, files, key))
    if not has_weights:
        files.untrained.add(key)
    if not (has_weights and files.is_whole(done_path(key))):
        if has_weights and finished:
            facts = {
                name: getattr(finished, name) for name in ("parameters", "vocabulary_size", "environment")
            }
            store.write_json(done_path(key), {"history": finished.epochs, **facts})
        else:
            store.delete(done_path(key))


def _has_frozen(store: Store, files: _Files, key: str) -> bool:
    if not files.is_whole(pointer := frozen_pointer_path(key)):
        return False
    if (path := store.read_json(pointer)) and not files.is_whole(path):
        store.delete(path)
        return False
    return True


def _repair_outputs(store: Store, files: _Files, trial: Trial) -> None:
    record = trial.record or Record(trial.key, trial.settings, "pending")
    scores, state = {name: dict(stored) for name, stored in record.scores.items()}, record.state
    if trial.models[-1] in files.untrained:
        state = "pending"
    for split, name in trial.due.items():
        for path in [
            captions_path(trial.key, name),
            *[results_path(trial.key, name)] * (split in trial.sets),
        ]:
            if (name in record.scores or files.exists(path)) and not files.is_whole(path):
                store.delete(path)
                scores.pop(name, None)
        for signature in scores.get(name, {}).keys() & trial.signatures_on(split).values():
            if not files.is_whole(statistics_path(trial.key, name, signature)):
                del scores[name][signature]
    if state == "finished":  # a report or a new caption reads these
        read = [
            record.inputs["features"],
            record.inputs["layout"],
            trial.splits["train"],
            *(trial.splits[split] for split, name in trial.due.items() if name in scores),
        ]
        state = state if all([files.is_whole(path) for path in read]) else "pending"  # noqa: C419
    if trial.record and (scores, state) != (record.scores, record.state):
        replace(record, scores=scores, state=state).write(store)
