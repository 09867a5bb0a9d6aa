"""Content digests of users' files. A file is read again only if it has been touched."""

import hashlib
import threading
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import chain
from pathlib import Path

from trainable.errors import InputError
from trainable.keys import key_of
from trainable.progress import SILENT, Progress
from trainable.workspace.cache import recall, remember, stamp

CHANGED = "changed while this command ran. Run it again."
_READERS = 8  # more than the cores, because a disk answers many small requests at once
_FILES_AT_ONCE = 64
_BLOCK_BYTES = 2**20


def digest_files(files: Sequence[str | Path], progress: Progress = SILENT) -> str:
    """A digest of the contents of `files`, in order. Their names and places do not count."""
    return key_of(file_digests(files, progress))


def file_digests(files: Sequence[str | Path], progress: Progress = SILENT) -> list[str]:
    """The SHA-256 of each."""
    stamps = {name: stamp(name) for name in map(str, files)}
    table = key_of("sha256", sorted({name.rpartition("/")[0] for name in stamps}))
    known: dict[str, list[str]] = recall(table) or {}  # name -> [stamp, digest]
    unread = [name for name, (text, _) in stamps.items() if known.get(name, [""])[0] != text]
    if unread:
        try:
            with closing(_digests(unread)) as digests:
                tracked = progress.track(digests, "Fingerprinting files", len(unread))
                for name, digest in zip(unread, tracked, strict=True):
                    text, is_settled = stamps[name]
                    known[name] = [text if is_settled else "", digest]
        finally:
            remember(table, known)
    return [known[str(file)][1] for file in files]


def _digests(files: Sequence[str]) -> Generator[str, None, None]:
    stop, size = threading.Event(), min(_FILES_AT_ONCE, -(-len(files) // _READERS))

    def read(start: int) -> list[str]:
        return [_sha256(file, stop) for file in files[start : start + size]]

    threads = ThreadPoolExecutor(_READERS)
    try:
        yield from chain.from_iterable(threads.map(read, range(0, len(files), size)))
    finally:
        stop.set()  # or Ctrl-C would wait for the end of a file of many gigabytes
        threads.shutdown(cancel_futures=True)


def _sha256(file: str, stop: threading.Event) -> str:
    digest = hashlib.sha256()
    try:
        with open(file, "rb", buffering=0) as content:  # noqa: PTH123
            while not stop.is_set() and (block := content.read(_BLOCK_BYTES)):
                digest.update(block)
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}.") from error
    return digest.hexdigest()
