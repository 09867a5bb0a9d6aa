"""The workspace: files under relative paths, in a folder or on S3, each published atomically."""

import io
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pyarrow import fs

from trainable.errors import InputError
from trainable.keys import key_of

if TYPE_CHECKING:
    from numpy.typing import NDArray

FORMAT_VERSION = 1
PARTIAL_SUFFIX = ".partial"
_FORMAT_FILE = "store.json"
_FOLDER_LISTING = "complete.json"


def node_cache() -> Path:
    """Where this machine keeps its copies of remote files."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "capsweep"
    return Path(os.environ.get("CAPSWEEP_CACHE") or default)


class Store:
    """Nothing is created until something is written, and a reader never sees half a file."""

    def __init__(self, location: str | Path) -> None:
        self.is_remote = "://" in str(location) and not str(location).startswith("file://")
        if "://" in str(location):
            try:
                self._fs, root = fs.FileSystem.from_uri(str(location))
            except (OSError, ValueError) as error:
                raise InputError(f"Workspace {location} cannot be opened: {error}") from error
        else:
            self._fs, root = fs.LocalFileSystem(), str(Path(location).expanduser().resolve())
        self._root: str = root.rstrip("/")
        self.location = str(location) if self.is_remote else self._root
        # Holds what must be a real file: the workspace itself, or this machine's cache of a remote one.
        self.local_root = node_cache() / key_of(self.location) if self.is_remote else Path(self._root)
        try:
            marker = self.read_json(_FORMAT_FILE)
        except (OSError, ValueError) as error:
            raise InputError(f"Workspace {location} cannot be read: {error}") from error
        self.is_workspace = marker is not None
        if marker is not None and not (isinstance(marker, dict) and isinstance(marker.get("format"), int)):
            raise InputError(f"Workspace {location} holds another program's {_FORMAT_FILE}. Choose another.")
        if marker is not None and marker["format"] > FORMAT_VERSION:
            raise InputError(
                f"Workspace {location} has store format {marker['format']}, and this capsweep reads "
                f"format {FORMAT_VERSION}. Upgrade capsweep."
            )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Store) and other.location == self.location

    def __hash__(self) -> int:
        return hash(self.location)

    def exists(self, path: str) -> bool:
        return bool(self._fs.get_file_info(self._full(path)).type != fs.FileType.NotFound)

    def names(self, folder: str) -> list[str]:
        """The sorted names directly inside `folder`, without unfinished writes."""
        found = self._fs.get_file_info(fs.FileSelector(self._full(folder), allow_not_found=True))
        return sorted(info.base_name for info in found if not info.base_name.endswith(PARTIAL_SUFFIX))

    def sizes(self, folder: str) -> dict[str, int]:
        """Bytes of every file below `folder`, by path, unfinished writes included."""
        selector = fs.FileSelector(self._full(folder), allow_not_found=True, recursive=True)
        start = len(self._root) + 1
        return {info.path[start:]: info.size for info in self._fs.get_file_info(selector) if info.is_file}

    def read_bytes(self, path: str) -> bytes:
        with self._fs.open_input_file(self._full(path)) as file:
            return bytes(file.read())

    def read_json(self, path: str) -> Any:
        """The stored value, or None where there is no such file."""
        try:
            return json.loads(self.read_bytes(path))
        except FileNotFoundError:
            return None

    def read_arrays(self, path: str) -> dict[str, "NDArray[Any]"]:
        import numpy as np

        source = io.BytesIO(self.read_bytes(path)) if self.is_remote else Path(self._full(path)).open("rb")  # noqa: SIM115
        with source, np.load(source, allow_pickle=False) as arrays:
            return dict(arrays)

    def write_bytes(self, path: str, content: bytes) -> None:
        with self.writing(path) as scratch:
            scratch.write_bytes(content)

    def write_json(self, path: str, value: Any) -> None:
        self.write_bytes(path, json.dumps(value, allow_nan=False).encode())

    def write_arrays(self, path: str, arrays: Mapping[str, Any]) -> None:
        import numpy as np

        with self.writing(path) as scratch, scratch.open("wb") as file:
            np.savez(file, allow_pickle=False, **arrays)

    @contextmanager
    def writing(self, path: str) -> Iterator[Path]:
        """Give a local file to fill, which becomes `path` only if the block ends without an error."""
        if not self.is_workspace and path != _FORMAT_FILE:
            self.write_json(_FORMAT_FILE, {"format": FORMAT_VERSION})
            self.is_workspace = True
        target = self.local_root / path
        with _scratch_beside(target) as scratch:
            yield scratch
            self._before_change()
            if self.is_remote:
                fs.copy_files(str(scratch), self._full(path), destination_filesystem=self._fs)
            else:
                with scratch.open("rb") as file:
                    os.fsync(file.fileno())  # or a power cut could leave the name without the bytes
                scratch.replace(target)

    def local(self, path: str) -> Path:
        """A real file with the content of `path`, which must never change. A node downloads it once."""
        target = self.local_root / path
        if self.is_remote and not target.exists():
            import fcntl

            with _scratch_beside(target) as scratch, Path(f"{target}.lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not target.exists():
                    fs.copy_files(self._full(path), str(scratch), source_filesystem=self._fs)
                    scratch.replace(target)
        return target

    def ensure_folder(self, folder: str, build: Callable[[Path], object]) -> Path:
        """A real folder of files that never change, which `build` fills unless it is already stored."""
        if not self.has_folder(folder):
            with tempfile.TemporaryDirectory() as scratch:
                build(Path(scratch))
                files = [file for file in sorted(Path(scratch).rglob("*")) if file.is_file()]
                names = [file.relative_to(scratch).as_posix() for file in files]
                for name, file in zip(names, files, strict=True):
                    with self.writing(f"{folder}/{name}") as copy:
                        shutil.move(file, copy)
                self.write_json(f"{folder}/{_FOLDER_LISTING}", names)
        return self.local_folder(folder)

    def has_folder(self, folder: str) -> bool:
        return self.exists(f"{folder}/{_FOLDER_LISTING}")

    def local_folder(self, folder: str) -> Path:
        """The real folder of an earlier `ensure_folder`."""
        for name in json.loads(self.read_bytes(f"{folder}/{_FOLDER_LISTING}")):
            self.local(f"{folder}/{name}")
        return self.local_root / folder

    def delete(self, path: str) -> None:
        """Remove a file or a folder, if it is there."""
        self._before_change()
        info = self._fs.get_file_info(self._full(path))
        with suppress(FileNotFoundError):
            if info.is_file:
                self._fs.delete_file(info.path)
            elif info.type == fs.FileType.Directory:
                self._fs.delete_dir(info.path)

    def _before_change(self) -> None:
        """A subclass may refuse."""

    def _full(self, path: str) -> str:
        return f"{self._root}/{path}"


@contextmanager
def _scratch_beside(target: Path) -> Iterator[Path]:
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.with_name(f"{target.name}.{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}")
    try:
        yield scratch
    finally:
        scratch.unlink(missing_ok=True)
