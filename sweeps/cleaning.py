"""Finds what no sweep refers to."""

from collections import Counter
from collections.abc import Callable, Sequence

from search_spaces.manifests import manifest_paths, read_manifests
from trainable.errors import InputError
from trainable.keys import KEY_PATTERN
from trainable.leases import EVERYTHING, claim
from trainable.preparation.prepared import Inputs
from trainable.records import read_record
from trainable.store import PARTIAL_SUFFIX, Store

_BY_FOLDER = ("trials", "models")
_BY_FILE = ("prepared/features", "prepared/splits", "prepared/text")
# Small beside what they cost to make, so they stay for as long as any sweep does.
_CACHES = ("studies", "prepared/annotations", "prepared/vocabularies", "prepared/parsers")


def clean_store(
    store: Store, forget: Sequence[str], confirm: Callable[[dict[str, int]], bool]
) -> dict[str, int]:
    """List, then delete if `confirm` agrees. No driver may be working meanwhile."""
    if not store.is_workspace:
        raise InputError(f"{store.location} is not a capsweep workspace.")
    with claim(store, [EVERYTHING]):
        found = _unreferenced(store, forget)
        if found and confirm(found):
            for path in found:
                store.delete(path)
    return found


def _unreferenced(store: Store, forget: Sequence[str]) -> dict[str, int]:
    """Bytes by path. The sweeps named in `forget` count as gone, and their manifests come first."""
    plans = read_manifests(store)
    if unknown := set(forget) - {plan.name for plan in plans}:
        names = ", ".join(dict.fromkeys(plan.name for plan in plans)) or "none"
        raise InputError(f"--forget: this workspace has no sweep '{unknown.pop()}'. It has: {names}.")
    plans = [plan for plan in plans if plan.name not in forget]
    kept = {path for plan in plans for path in plan.prepared}
    studies = {study.key for plan in plans for study in plan.studies}
    listed = {trial.key: trial.models for plan in plans for trial in plan.trials}
    for key in filter(KEY_PATTERN.match, store.names("trials")):
        record = read_record(store, key)
        # A manifest may be older than a study's latest attempts, and a reopened study may return to a value.
        if record and (key in listed or studies.intersection(record.searches)):
            listed[key] = (*listed.get(key, ()), *record.models)
            kept |= set(Inputs(**record.inputs).paths if record.inputs else ())
    kept |= {f"trials/{key}" for key in listed} | {
        f"models/{key}" for keys in listed.values() for key in keys
    }

    manifests = store.sizes("sweeps")
    found = Counter({path: manifests[path] for name in forget for path in manifest_paths(store, name)})
    for folder in (*_BY_FOLDER, *_BY_FILE, *_CACHES):
        for path, size in store.sizes(folder).items():
            if folder in (*_BY_FOLDER, "studies") and not KEY_PATTERN.match(path.split("/")[1]):
                continue  # the user's own, in a workspace that is also their project's folder
            unit = "/".join(path.split("/")[:2]) if folder in _BY_FOLDER else path
            if unit not in kept and not (folder in _CACHES and plans):
                found[unit] += size
            elif path.endswith(PARTIAL_SUFFIX):
                found[path] += size
    return dict(found)
