"""Finds what no sweep refers to. Only files with the names that capsweep gives are ever listed."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from search_spaces.manifests import manifest_path, read_manifests
from search_spaces.plan.trials import Plan
from trainable.errors import DamagedError, InputError
from trainable.keys import KEY_PATTERN
from trainable.preparation.prepared import Inputs
from trainable.store import PARTIAL_SUFFIX, Store
from trainable.workspace import paths
from trainable.workspace.folders import LISTING, listed_files
from trainable.workspace.leases import EVERYTHING, claim
from trainable.workspace.records import read_record

_UNFINISHED = rf"(?:\.[0-9a-f]{{8}}{re.escape(PARTIAL_SUFFIX)})?"
# Small beside what they cost to make, so they stay for as long as any sweep does.
_CACHES = (paths.STUDIES, paths.ANNOTATIONS, paths.VOCABULARIES)


def clean_store(
    store: Store, forget: Sequence[str], confirm: Callable[[dict[str, int]], bool]
) -> dict[str, int]:
    """List bytes by path, then delete if `confirm` agrees. No driver may be working meanwhile."""
    if not store.is_workspace:
        raise InputError(f"{store.name} is not a capsweep workspace.")
    with claim(store, [EVERYTHING]):
        units: dict[str, dict[str, int]] = defaultdict(dict)
        for unit, path, size in _unreferenced(store, forget):
            units[unit][path] = size
        found = {unit: sum(files.values()) for unit, files in units.items()}
        if found and confirm(found):
            for unit, files in units.items():
                # A folder goes too, unless the user has put something in it.
                for path in [unit] if unit not in files and store.sizes(unit) == files else files:
                    store.delete(path)
    return found


def _unreferenced(store: Store, forget: Sequence[str]) -> Iterator[tuple[str, str, int]]:
    """Unit, path and bytes. The sweeps named in `forget` count as gone, and their manifests come first."""

    def refuse(error: DamagedError) -> None:
        raise InputError(f"{error} Until then, its sweep's results would pass for leftovers.")

    plans = read_manifests(store, on_damage=refuse)
    if unknown := set(forget) - {name for plan in plans for name in (plan.name, plan.reference)}:
        names = ", ".join(dict.fromkeys(plan.name for plan in plans)) or "none"
        raise InputError(f"--forget: this workspace has no sweep '{unknown.pop()}'. It has: {names}.")
    gone = [manifest_path(plan) for plan in plans if plan.name in forget or plan.reference in forget]
    plans = [plan for plan in plans if manifest_path(plan) not in gone]
    kept, manifests = _referenced(store, plans), store.sizes(paths.SWEEPS)
    yield from ((path, path, manifests[path]) for path in gone)
    for folder, pattern in paths.OWN_FILES.items():
        for path, size in store.sizes(folder).items():
            if own := re.fullmatch(f"{folder}/{pattern}{_UNFINISHED}", path):
                unit = f"{folder}/{own[1]}"
                if unit not in kept and not (folder in _CACHES and plans):
                    yield unit, path, size
                elif path.endswith(PARTIAL_SUFFIX):
                    yield path, path, size
    yield from _folders(store, paths.PLUGINS, kept)
    if not plans:
        yield from _folders(store, paths.PARSERS, kept)


def _referenced(store: Store, plans: Sequence[Plan]) -> set[str]:
    trials = [trial for plan in plans for trial in plan.trials]
    kept = {path for plan in plans for path in plan.prepared}
    kept |= {path for trial in trials for path in trial.splits.values()}
    plugins = [each for plan in plans for each in plan.plugins]
    studies = {study.key for plan in plans for study in plan.studies}
    listed = {trial.key: trial.models for trial in trials}
    for key in filter(KEY_PATTERN.fullmatch, store.names(paths.TRIALS)):
        record = read_record(store, key)
        # A manifest may be older than a study's latest attempts, and a reopened study may return to a value.
        if record and (key in listed or studies.intersection(record.searches)):
            plugins += record.plugins
            listed[key] = (*listed.get(key, ()), *record.models)
            kept |= set(Inputs(**record.inputs).paths if record.inputs else ())
            if record.extractor and "identity" in record.extractor:
                kept.add(paths.extracted_folder(record.extractor["identity"]))
    models = {key for keys in listed.values() for key in keys}
    kept |= {f"{paths.PLUGINS}/{each['origin']['source']}" for each in plugins}
    for key in models if store.names(paths.FROZEN) else ():
        kept.add(store.read_json(paths.frozen_pointer_path(key)))
    return kept | set(map(paths.model_folder, models)) | {f"{paths.TRIALS}/{key}" for key in listed}


def _folders(store: Store, parent: str, kept: set[str]) -> Iterator[tuple[str, str, int]]:
    sizes = store.sizes(parent)
    for name in store.names(parent):
        folder = f"{parent}/{name}"
        if re.fullmatch(rf"{KEY_PATTERN.pattern}|demo-\d+", name) and folder not in kept:
            with suppress(DamagedError):
                files = [f"{folder}/{file}" for file in (LISTING, *listed_files(store, folder))]
                yield from ((folder, path, sizes[path]) for path in files if path in sizes)
