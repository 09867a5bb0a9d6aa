"""Content digests of users' files, remembered for as long as the files are untouched."""

import hashlib
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from trainable.errors import InputError
from trainable.keys import key_of
from trainable.progress import SILENT, Progress
from trainable.store import Store, node_cache

# An edit within one tick of a file system's clock leaves the timestamps as they were.
_SETTLING_NS = 2_000_000_000


def remembered(question: Any, files: Sequence[Path], answer: Callable[[], Any]) -> Any:
    """The JSON value `answer()`, computed again only if `question` or one of `files` has changed."""
    try:
        states = [file.stat() for file in files]
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}.") from error
    # The change time catches edits that restore the size and the modification time.
    stamps = [(s.st_dev, s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in states]
    is_settled = all(time.time_ns() - state.st_ctime_ns > _SETTLING_NS for state in states)
    cache, path = Store(node_cache() / "digests"), f"{key_of(question, stamps)}.json"
    known = cache.read_json(path)
    if known is None:
        known = answer()
        if is_settled:
            with suppress(OSError):  # a read-only home costs only time
                cache.write_json(path, known)
    return known


def digest_files(files: Sequence[Path], progress: Progress = SILENT) -> str:
    """A digest of the contents of `files`, in order. Their names and places do not count."""

    def read() -> str:
        return key_of([_sha256(file) for file in progress.track(files, "Fingerprinting files", len(files))])

    return str(remembered("sha256", files, read))


def _sha256(file: Path) -> str:
    try:
        with file.open("rb") as content:
            return hashlib.file_digest(content, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}.") from error
