"""From the plugins that a user names to their declarations."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from trainable.errors import InputError, PluginError
from trainable.metrics.declaration import DeclaredMetric, FunctionMetric
from trainable.models.declaration import SIZES, Model
from trainable.plugins.declaration import Declaration, declared_in
from trainable.plugins.fingerprint import fingerprint
from trainable.plugins.importing import Origin, allow, plugin_modules, users_file
from trainable.plugins.source import Source, read_source
from trainable.registry.cells import checked, resolve
from trainable.registry.registry import BUILT_IN, Registry
from trainable.store import Store, node_cache
from trainable.workspace.cache import remembered


class Plugins:
    """Each file is read once, so that an edit during a run changes nothing in it."""

    def __init__(self, paths: Sequence[Path] = ()) -> None:
        self._sources = [read_source(path) for path in dict.fromkeys(path.resolve() for path in paths)]
        self.registry = BUILT_IN
        if self._sources:
            cache = Store(node_cache(), is_cache=True)
            self.copy_to(cache)
            # A plan or a report of an unchanged plugin then runs none of its code, and needs no PyTorch.
            stored = [
                each
                for source in self._sources
                for each in remembered([str(source.path), source.digest], partial(_described, source, cache))
            ]
            read = Registry.from_json(stored)
            self.registry = Registry(_with_checked_defaults(each, read) for each in read.plugins).allow(cache)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Plugins) and other._sources == self._sources

    def copy_to(self, store: Store) -> None:
        for source in self._sources:
            source.copy_to(store)


def _described(source: Source, cache: Store) -> list[dict[str, Any]]:
    origin = Origin(source.digest, str(source.path))
    allow(origin, cache)
    found = [(each, module) for module in plugin_modules(origin) for each in declared_in(Declaration, module)]
    if not found:
        hint = " List the file that does under plugins."
        if source.path.is_dir():
            hint = " Its __init__.py must import the modules that do."
        raise PluginError(
            f"{source.path} declares nothing with @capsweep.model, @capsweep.metric or "
            f"@capsweep.tag_set.{hint}"
        )
    described = []
    for each, module in found:
        place = f"{users_file(str(module.__file__))}, line {each.line}"
        if isinstance(each, DeclaredMetric) and not isinstance(each.build(), FunctionMetric):
            raise PluginError(f"{place}: the metric {each.name} must be a function.")
        code = fingerprint(source, each.line, [other.line for other, _ in found])
        each = replace(each, weights=None) if isinstance(each, Model) else each
        described.append(replace(each, origin=replace(origin, place=place, code=code)).to_json())
    return described


def _with_checked_defaults(declared: Declaration, registry: Registry) -> Declaration:
    if not isinstance(declared, Model):
        return declared
    try:
        recipes = {
            size: {name: checked(name, value, registry) for name, value in recipe.items()}
            for size, recipe in declared.recipes.items()
        }
        for size in SIZES:
            resolve({"model": declared.name, "size": size}, registry)
    except InputError as error:
        raise PluginError(f"{declared.place}: in the defaults of {declared.name}: {error}") from None
    return replace(declared, recipes=recipes)
