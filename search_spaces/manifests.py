"""The plans that were run, kept so that a workspace can be read, and cleaned, without files or data."""

import time

from search_spaces.plan import Plan
from trainable.keys import KEY_PATTERN, key_of
from trainable.leases import claimed
from trainable.store import Store

_FOLDER = "sweeps"


def write_manifest(store: Store, plan: Plan) -> None:
    """One for each file and `--set`, so that no run disowns the trials of another."""
    path = f"{_FOLDER}/{key_of(plan.name)}-{key_of(plan.origin)}.json"
    store.write_json(path, {"time": time.time(), "plan": plan.to_json()})


def manifest_paths(store: Store, name: str | None = None) -> list[str]:
    prefix = "" if name is None else key_of(name)
    files = filter(KEY_PATTERN.match, store.names(_FOLDER))
    return [f"{_FOLDER}/{file}" for file in files if file.startswith(prefix)]


def read_manifests(store: Store, name: str | None = None) -> list[Plan]:
    """The latest last."""
    stored = sorted(map(store.read_json, manifest_paths(store, name)), key=lambda manifest: manifest["time"])
    live = claimed(store)
    return [Plan.from_json(manifest["plan"], store, live) for manifest in stored]
