"""The files of a plugin. They are always imported from a copy, so that nothing runs that no key covers."""

import ast
import hashlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from trainable.errors import InputError, PluginError
from trainable.keys import key_of
from trainable.store import Store
from trainable.workspace.folders import ensure_folder
from trainable.workspace.paths import PLUGINS

MAX_BYTES, MAX_FILES = 20_000_000, 1000
_NEVER_BESIDE = {*sys.stdlib_module_names, "capsweep", "sweeps", "dashboards", "search_spaces", "trainable"}


@dataclass(frozen=True)
class Source:
    path: Path  # the user's file, or package folder
    files: dict[str, bytes]  # by their paths from the folder that holds `path`

    @cached_property
    def digest(self) -> str:
        return key_of({name: hashlib.sha256(content).hexdigest() for name, content in self.files.items()})

    def parsed(self, name: str) -> ast.Module:
        return _parsed(self.path.parent / name, self.files[name])

    def copy_to(self, store: Store) -> None:
        def write(folder: Path) -> None:
            for name, content in self.files.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(content)

        ensure_folder(store, f"{PLUGINS}/{self.digest}", write)


def read_source(path: Path) -> Source:
    """With the modules that it imports from beside it, and the files that it finds through `__file__`."""
    if not path.exists():
        raise InputError(f"The plugin {path} does not exist.")
    if not ((path / "__init__.py").is_file() if path.is_dir() else path.suffix == ".py"):
        raise InputError(f"The plugin {path} is neither a .py file nor a folder with an __init__.py.")
    if "." in path.name.removesuffix(".py"):
        raise InputError(f"Python cannot import {path}, because its name holds a dot. Rename it.")
    files: dict[str, bytes] = {}
    waiting, size = [path], 0
    while waiting:
        for file in _files_of(waiting.pop()):
            if (name := file.relative_to(path.parent).as_posix()) in files:
                continue
            size += file.stat().st_size
            if size > MAX_BYTES or len(files) == MAX_FILES:
                raise InputError(
                    f"The plugin {path} passes the limit of {MAX_FILES:,} files or {MAX_BYTES // 10**6} MB "
                    f"at {name}. Keep large files elsewhere, and give their absolute paths."
                )
            files[name] = file.read_bytes()
            if file.suffix == ".py":
                tree = _parsed(file, files[name])
                waiting += [*_imported(tree, path), *_opened(tree, file.parent)]
                if file.name == "__init__.py":
                    waiting.append(file.parent)
    return Source(path, dict(sorted(files.items())))


def _parsed(file: Path, content: bytes) -> ast.Module:
    try:
        return ast.parse(content)
    except (SyntaxError, ValueError) as error:
        line, cause = getattr(error, "lineno", None) or 1, getattr(error, "msg", error)
        raise PluginError(f"{file}, line {line}: {type(error).__name__}: {cause}") from None


def _files_of(path: Path) -> Iterator[Path]:
    if path.is_file():
        yield path
    elif path.is_dir():
        for entry in sorted(path.iterdir()):
            if not entry.name.startswith((".", "#")) and not entry.name.endswith(("__pycache__", "~")):
                yield from _files_of(entry)


def _imported(tree: ast.Module, plugin: Path) -> Iterator[Path]:
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and (node.level == 0 or plugin.is_file()):
            names += [f"{node.module or ''}.{alias.name}".lstrip(".") for alias in node.names]
    for parts in (name.split(".") for name in names):
        if parts[0] not in _NEVER_BESIDE:
            yield plugin.parent / f"{parts[0]}.py"
            if (plugin.parent / parts[0] / "__init__.py").is_file():
                yield plugin.parent / parts[0]
            else:  # a folder of modules, which may also hold data
                yield from (plugin.parent / f"{'/'.join(parts[:end])}.py" for end in range(2, len(parts) + 1))
                yield from (
                    plugin.parent.joinpath(*parts[:end], "__init__.py") for end in range(2, len(parts) + 1)
                )


def _spelled_names(tree: ast.AST) -> set[str]:
    """Each part of each text that could be a path, as in `HERE / "lists" / "colours.txt"`."""
    texts = (node.value for node in ast.walk(tree) if isinstance(node, ast.Constant))
    return {part for text in texts if isinstance(text, str) for part in text.split("/")}


def _opened(tree: ast.Module, folder: Path) -> Iterator[Path]:
    def named(parent: Path) -> list[Path]:
        entries = [entry for entry in sorted(parent.iterdir()) if entry.name in names]
        return [path for entry in entries for path in (entry.is_dir() and named(entry)) or [entry]]

    if any(isinstance(node, ast.Name) and node.id == "__file__" for node in ast.walk(tree)):
        names = _spelled_names(tree)
        yield from named(folder)
