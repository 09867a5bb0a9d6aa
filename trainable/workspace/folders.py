"""Folders of files that never change, such as a parser's, kept in the store with a digest of each file."""

import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from trainable.errors import DamagedError
from trainable.store import Store
from trainable.workspace.digests import digest_files

LISTING = "complete.json"


def ensure_folder(store: Store, folder: str, build: Callable[[Path], object]) -> Path:
    """The real folder, which `build` fills unless it is already stored whole."""
    try:
        return local_folder(store, folder)
    except DamagedError:
        with tempfile.TemporaryDirectory() as scratch:
            build(Path(scratch))
            files = [file for file in sorted(Path(scratch).rglob("*")) if file.is_file()]
            digests = {file.relative_to(scratch).as_posix(): digest_files([file]) for file in files}
            for name, file in zip(digests, files, strict=True):
                with store.writing(f"{folder}/{name}") as copy:
                    shutil.move(file, copy)
            store.write_json(f"{folder}/{LISTING}", digests)
    return local_folder(store, folder)


def local_folder(store: Store, folder: str) -> Path:
    """The real folder of an earlier `ensure_folder`."""
    for name, digest in listed_files(store, folder).items():
        store.load(f"{folder}/{name}", partial(_check, digest))
    return store.local_root / folder


def listed_files(store: Store, folder: str) -> dict[str, str | None]:
    """Name -> digest. Store format 1 has names alone."""
    listing = store.read_json(f"{folder}/{LISTING}", must_exist=True)
    return listing if isinstance(listing, dict) else dict.fromkeys(listing)


def _check(digest: str | None, file: Path) -> None:
    if digest is not None and digest_files([file]) != digest:
        raise DamagedError(file, "its checksum is wrong")
