"""The plans that were run, kept so that a workspace can be read, and cleaned, without files or data."""

import re
import time
from collections.abc import Callable
from typing import Any

from search_spaces.plan.format_1 import with_splits
from search_spaces.plan.state import SweepState
from search_spaces.plan.trials import Plan
from trainable.errors import DamagedError
from trainable.keys import KEY_PATTERN, key_of
from trainable.store import Store
from trainable.workspace.paths import SWEEPS, TRIALS

_FILE = re.compile(rf"{KEY_PATTERN.pattern}-{KEY_PATTERN.pattern}\.json")


def write_manifest(store: Store, plan: Plan) -> None:
    """One for each file and `--set`, so that no run disowns the trials of another."""
    store.write_json(manifest_path(plan), {"time": time.time(), "plan": plan.to_json()})
    if store.first_format == 1 and store.exists(earlier := _path(plan.name, key_of(plan.origin))):
        # One of format 1 stays for as long as it has results of its own, such as those under outdated keys.
        listed = _read(store, [earlier], lambda error: None).get(earlier, {"trials": []})["trials"]
        lacking = {trial["key"] for trial in listed} - {trial.key for trial in plan.trials}
        if lacking.isdisjoint(store.names(TRIALS)):
            store.delete(earlier)


def manifest_path(plan: Plan) -> str:
    return _path(plan.name, key_of(plan.origin) if plan.format == 1 else key_of(plan.origin, "manifest"))


def manifest_paths(store: Store, name: str | None = None) -> list[str]:
    prefix = "" if name is None else key_of(name)
    files = filter(_FILE.fullmatch, store.names(SWEEPS))
    return [f"{SWEEPS}/{file}" for file in files if file.startswith(prefix)]


def read_manifests(
    store: Store, name: str | None = None, on_damage: Callable[[DamagedError], None] = lambda error: None
) -> list[Plan]:
    """The latest last. A damaged one is left out."""
    stored, state = _read(store, manifest_paths(store, name), on_damage), SweepState(store)
    plans = [state.plan(plan) for plan in stored.values()]
    if name is not None and any(plan.format == 1 for plan in plans):
        stored = _read(store, manifest_paths(store), lambda error: None)
    return [with_splits(plan, list(stored.values()), store) if plan.format == 1 else plan for plan in plans]


def changed_code(store: Store, plan: Plan) -> list[str]:
    """A sentence for each of the user's declarations whose code has changed since the sweep's last run."""
    earlier = _read(store, manifest_paths(store, plan.name), lambda error: None) if plan.plugins else {}
    runs = sorted(earlier.values(), key=lambda run: run["origin"] == plan.origin)
    known = {
        (each["kind"], each["name"]): each["origin"]["code"]
        for run in runs
        for each in run.get("plugins", ())
    }
    sentences, registry = [], plan.registry
    users = [(trial, registry.used_by(trial.settings).plugins) for trial in plan.trials if plan.plugins]
    for each in registry.plugins:
        if each.origin and known.get((each.KIND, each.name), each.origin.code) != each.origin.code:
            new = sum(each in used and trial.state == "pending" for trial, used in users)
            effect = f"{new:,} trial(s) will be trained again" if new else "Nothing will be trained again"
            effect += ", and the stored captions will be scored again" * (each.name in plan.metrics)
            sentences.append(f"The code of the {each.KIND} {each.name} has changed ({each.place}). {effect}.")
    return sentences


def _path(name: str, variant: str) -> str:
    return f"{SWEEPS}/{key_of(name)}-{variant}.json"


def _read(store: Store, paths: list[str], on_damage: Callable[[DamagedError], None]) -> dict[str, Any]:
    """Each path's plan as JSON, the latest last."""
    found = {}
    for path in paths:
        try:
            if manifest := store.read_json(path):
                found[path] = manifest
        except DamagedError as error:
            on_damage(error)
    return {path: found[path]["plan"] for path in sorted(found, key=lambda path: found[path]["time"])}
