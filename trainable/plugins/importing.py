"""Imports a stored plugin under a name made of its digest, so that no process can hold a stale version."""

import builtins
import importlib
import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import module_from_spec
from pathlib import Path
from types import CodeType, ModuleType
from typing import TYPE_CHECKING, Any

from trainable.errors import InputError, PluginError
from trainable.plugins.guards import refusing_patches, watch_files
from trainable.plugins.isolation import keeping_globals
from trainable.workspace.paths import PLUGINS

if TYPE_CHECKING:
    from trainable.store import Store

_PREFIX = "capsweep_plugin_"
_stores: dict[str, "Store"] = {}  # by digest: where the sources are that this process may run
_folders: dict[Path, Path] = {}  # of each imported copy: the user's own folder


@dataclass(frozen=True)
class Origin:
    """Where a declaration of the user's comes from."""

    source: str  # the digest under which the plugin's files are stored
    path: str  # the user's file or package folder
    place: str = ""  # the file and line of the declaration
    code: str = ""  # its fingerprint, which counts in keys


def allow(origin: Origin, store: "Store") -> None:
    """Nothing that is stored can run until this is called."""
    _stores[origin.source] = store


def plugin_modules(origin: Origin) -> list[ModuleType]:
    """The plugin's file, or the modules that its package imports."""
    from trainable.workspace.folders import local_folder  # it brings pyarrow, which listing metrics can spare

    root, path = _PREFIX + origin.source, Path(origin.path)
    entry = f"{root}.{path.name.removesuffix('.py')}"
    if root not in sys.modules:
        if origin.source not in _stores:
            raise InputError(f"This needs the stored code of {path.name}, which nothing has allowed to run.")
        spec = ModuleSpec(root, None, is_package=True)
        spec.submodule_search_locations = [
            str(local_folder(_stores[origin.source], f"{PLUGINS}/{origin.source}"))
        ]
        sys.modules[root] = module_from_spec(spec)
    _folders[Path(sys.modules[root].__path__[0])] = path.parent
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
        watch_files(users_file, _is_partial)
    if entry not in sys.modules:
        if any(b"torch" in file.read_bytes() for file in Path(sys.modules[root].__path__[0]).rglob("*.py")):
            importlib.import_module("torch")  # first, so that its state can be restored
        try:
            with (
                blaming(origin.path),
                keeping_globals(),
                redirect_stdout(sys.stderr),
                refusing_patches(users_file),
            ):
                importlib.import_module(entry)
        except InputError as error:
            sys.modules.pop(entry, None)
            raise error if isinstance(error, PluginError) else PluginError(f"{path}: {error}") from None
    return [module for name, module in list(sys.modules.items()) if f"{name}.".startswith(f"{entry}.")]


def users_file(copy: str) -> Path | None:
    folder = next((each for each in Path(copy).parents if each in _folders), None)
    return folder and _folders[folder] / Path(copy).relative_to(folder)


def _is_partial(folder: Path) -> bool:
    """Only a package is copied whole."""
    inside = [each for each in (folder, *folder.parents) if users_file(str(each))]
    return (folder in _folders or bool(inside)) and not any(
        (each / "__init__.py").exists() for each in inside
    )


def located(error: BaseException) -> str | None:
    """The error with the user's file and line, if it came through a plugin."""
    if isinstance(error, PluginError):
        return str(error)
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if file := users_file(frame.f_code.co_filename):
            return f"{file}, line {line}: {_text(error)}"
    return None


@contextmanager
def blaming(place: str) -> Iterator[None]:
    """An error that never passed through the user's code, such as one in a backward pass, gets `place`."""
    try:
        yield
    except (Exception, SystemExit) as error:
        if (message := located(error)) or not isinstance(error, InputError):
            raise PluginError(message or f"{place}: {_text(error)}") from error
        raise


def _text(error: BaseException) -> str:
    if isinstance(error, FileNotFoundError) and (file := users_file(str(error.filename))) and file.exists():
        return f"{file} was not copied with the plugin. Spell out its name, or use a package folder."
    return str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"


class _Loader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        """No bytecode is written into the store."""
        return compile(self.get_data(self.path), self.path, "exec", dont_inherit=True)

    def exec_module(self, module: ModuleType) -> None:
        """`import layers` must find the copy beside this one, and never another version's."""
        root, _, entry = self.name.partition(".")
        folder = Path(sys.modules[root].__path__[0])
        beside = {path.stem for path in folder.iterdir() if path.is_dir() or path.suffix == ".py"}
        beside -= {entry} if self.path.endswith(f"{entry}.py") else set()  # clip.py may import the library

        def find(
            name: str,
            globals: Mapping[str, Any] | None = None,
            locals: Mapping[str, Any] | None = None,
            fromlist: Sequence[str] = (),
            level: int = 0,
        ) -> ModuleType:
            if level or (first := name.partition(".")[0]) not in beside:
                return builtins.__import__(name, globals, locals, fromlist, level)
            found = builtins.__import__(f"{root}.{name}", globals, locals, fromlist)
            return found if fromlist else sys.modules[f"{root}.{first}"]

        vars(module)["__builtins__"] = vars(builtins) | {"__import__": find}
        super().exec_module(module)


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name.startswith(_PREFIX) else None
        if spec and spec.origin:
            spec.loader = _Loader(name, spec.origin)
        return spec


_FINDER = _Finder()
