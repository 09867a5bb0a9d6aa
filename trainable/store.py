"""The workspace: files under relative paths, in a folder or on S3, each published atomically."""

import io
import json
import os
import uuid
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from tokenize import TokenError
from typing import TYPE_CHECKING, Any, TypeVar

from pyarrow import fs

from trainable.credentials import without_credentials
from trainable.errors import DamagedError, InputError
from trainable.keys import key_of

if TYPE_CHECKING:
    from numpy.typing import NDArray

FORMAT_VERSION = 2
PARTIAL_SUFFIX = ".partial"
_FORMAT_FILE = "store.json"
Content = TypeVar("Content")


def node_cache() -> Path:
    """Where this machine keeps its copies of remote files."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "capsweep"
    return Path(os.environ.get("CAPSWEEP_CACHE") or default)


class Store:
    """Nothing is created until something is written, and a reader never sees half a file."""

    def __init__(self, location: str | Path, is_cache: bool = False) -> None:
        self.is_remote = "://" in str(location) and not str(location).startswith("file://")
        self.name = without_credentials(str(location))  # for messages
        if "://" in str(location):
            try:
                self._fs, root = fs.FileSystem.from_uri(str(location))
            except (OSError, ValueError) as error:
                raise self._refusal("cannot be opened", error) from None
        else:
            self._fs, root = fs.LocalFileSystem(), str(Path(location).expanduser().resolve())
        self._root: str = root.rstrip("/")
        self.location = str(location) if self.is_remote else self._root
        # Holds what must be a real file: the workspace itself, or this machine's cache of a remote one.
        self.local_root = node_cache() / key_of(self.location) if self.is_remote else Path(self._root)
        try:
            marker: Any = {"format": FORMAT_VERSION} if is_cache else self.read_json(_FORMAT_FILE)
            # Without its marker, a folder that holds anything may be a workspace of any age.
            self.first_format = 1 if marker is None and self.names("") else FORMAT_VERSION
        except OSError as error:
            raise self._refusal("cannot be read", error) from None
        self.is_workspace, self._format = marker is not None, 0
        if marker is not None:
            if not (isinstance(marker, dict) and isinstance(marker.get("format"), int)):
                raise InputError(
                    f"Workspace {self.name} holds another program's {_FORMAT_FILE}. Choose another."
                )
            self._format, self.first_format = marker["format"], marker.get("first_format", 1)
        if self._format > FORMAT_VERSION:
            raise InputError(
                f"Workspace {self.name} has store format {self._format}, and this capsweep reads "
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
        return {path: info.size for path, info in self._files(folder).items()}

    def stamps(self, folder: str) -> dict[str, str]:
        """For every file below `folder`, a text that changes when the file is written to."""
        return {path: f"{info.size} {info.mtime_ns}" for path, info in self._files(folder).items()}

    def read_bytes(self, path: str) -> bytes:
        with self._fs.open_input_file(self._full(path)) as file:
            return bytes(file.read())

    def read_json(self, path: str, must_exist: bool = False) -> Any:
        """The stored value, or None where there is no such file."""
        try:
            return json.loads(self.read_bytes(path))
        except FileNotFoundError:
            if must_exist:
                raise self.damaged(path) from None
            return None
        except ValueError:
            raise self.damaged(path, "it is not JSON") from None

    def read_arrays(self, path: str) -> dict[str, "NDArray[Any]"]:
        """The archive's checksums reveal damage."""
        import numpy as np

        try:
            source: Any = io.BytesIO(self.read_bytes(path)) if self.is_remote else self._full(path)
            with np.lib.npyio.NpzFile(source, allow_pickle=False) as arrays:
                return dict(arrays)
        except FileNotFoundError:
            raise self.damaged(path) from None
        except (zipfile.BadZipFile, EOFError, ValueError, NotImplementedError, TokenError) as error:
            raise self.damaged(path, error) from None

    def is_whole(self, path: str) -> bool:
        """Whether a JSON file or an archive of arrays is there, and can be read."""
        try:
            self.read_arrays(path) if path.endswith(".npz") else self.read_json(path, must_exist=True)
        except DamagedError:
            return False
        return True

    def damaged(self, path: str, cause: object = None) -> DamagedError:
        """Without a cause, the file is missing."""
        return DamagedError(f"{self.name.rstrip('/')}/{path}", cause)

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
        if self._format < FORMAT_VERSION and path != _FORMAT_FILE:
            self.write_json(_FORMAT_FILE, {"format": FORMAT_VERSION, "first_format": self.first_format})
            self.is_workspace, self._format = True, FORMAT_VERSION
        target = self.local_root / path
        with scratch_beside(target) as scratch:
            yield scratch
            self._before_change()
            if self.is_remote:
                fs.copy_files(str(scratch), self._full(path), destination_filesystem=self._fs)
                target.unlink(missing_ok=True)  # this node's copy of what was there
            else:
                with scratch.open("rb") as file:
                    os.fsync(file.fileno())  # or a power cut could leave the name without the bytes
                scratch.replace(target)

    def local(self, path: str) -> Path:
        """A real file with the content of `path`, which must never change. A node downloads it once."""
        target = self.local_root / path
        if self.is_remote and not target.exists():
            import fcntl

            with scratch_beside(target) as scratch, Path(f"{target}.lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not target.exists():
                    fs.copy_files(self._full(path), str(scratch), source_filesystem=self._fs)
                    scratch.replace(target)
        return target

    def load(self, path: str, reader: Callable[[Path], Content]) -> Content:
        """`reader` of the real file. If it finds damage in this node's copy, the file is downloaded again."""
        if self.is_remote and (copy := self.local_root / path).exists():
            with suppress(DamagedError):
                return reader(copy)
            copy.unlink(missing_ok=True)
        if not self.exists(path):
            raise self.damaged(path)
        try:
            return reader(self.local(path))
        except DamagedError as error:
            raise self.damaged(path, error.args[1]) from None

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

    def _files(self, folder: str) -> dict[str, Any]:
        selector = fs.FileSelector(self._full(folder), allow_not_found=True, recursive=True)
        start = len(self._root) + 1
        return {info.path[start:]: info for info in self._fs.get_file_info(selector) if info.is_file}

    def _refusal(self, what: str, error: Exception) -> InputError:
        return InputError(f"Workspace {self.name} {what}: {without_credentials(str(error))}")

    def _full(self, path: str) -> str:
        return f"{self._root}/{path}"


@contextmanager
def scratch_beside(target: Path) -> Iterator[Path]:
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.with_name(f"{target.name}.{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}")
    try:
        yield scratch
    finally:
        scratch.unlink(missing_ok=True)
