"""Refuses what a plugin could do that no key would cover, or that would reach other trials."""

import inspect
import os
import sys
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from trainable.errors import InputError

UsersFile = Callable[[str], Path | None]  # from a path in a plugin's copy
_STANDARD = sysconfig.get_paths()["stdlib"]
_PATCHABLE = ("torch.nn", "trainable.")


def watch_files(users_file: UsersFile, is_partial: Callable[[Path], bool]) -> None:
    """From now on, in this process. `is_partial` tells the folders of which only some files were copied."""

    def callers() -> Iterator[str]:
        frame = inspect.currentframe()
        while frame := frame and frame.f_back:
            if (file := frame.f_code.co_filename) != __file__:
                yield file

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event not in ("open", "os.listdir", "os.scandir") or not isinstance(
            arguments[0], str | os.PathLike
        ):
            return
        path = Path(arguments[0])
        if event == "open":
            is_read = not arguments[2] & (os.O_WRONLY | os.O_RDWR)
            if is_read and not path.is_absolute() and path.is_file() and any(map(users_file, callers())):
                raise InputError(
                    f"'{path}' is a relative path, which no key covers and no worker can find. Write "
                    f"Path(__file__).parent / '{path.name}' for a file beside the plugin, or else an "
                    "absolute path."
                )
        elif is_partial(path):
            outside = (file for file in callers() if not file.startswith((_STANDARD, "<frozen os")))
            if users_file(next(outside, "")):
                raise InputError(
                    "A plugin that is one file cannot list its folder, because only the files that it names "
                    "are copied with it. Name each file, or make the plugin a package folder."
                )

    sys.addaudithook(hook)


@contextmanager
def refusing_patches(users_file: UsersFile) -> Iterator[None]:
    """A patch of PyTorch or capsweep would also change the built-in models, under their usual keys."""
    before = {(id(owner), name): value for owner, name, value in _functions()}
    yield
    patches = [
        (owner, name, value.__code__)
        for owner, name, value in _functions()
        if inspect.isfunction(value) and users_file(value.__code__.co_filename)
    ]
    for owner, name, _ in patches:
        if (id(owner), name) in before:
            setattr(owner, name, before[id(owner), name])
    for owner, name, code in patches[:1]:
        raise InputError(
            f"the function at line {code.co_firstlineno} replaces {owner.__name__}.{name}, which other "
            "models use too. Derive a class of your own instead."
        )


def _functions() -> Iterator[tuple[Any, str, Any]]:
    """Of the modules that trials share, and of their classes."""
    for path, module in list(sys.modules.items()):
        if path == "torch" or path.startswith(_PATCHABLE):
            classes = [
                each
                for each in vars(module).values()
                if issubclass(type(each), type) and each.__module__ == path
            ]
            for owner in (module, *classes):
                yield from (
                    (owner, name, value) for name, value in list(vars(owner).items()) if callable(value)
                )
