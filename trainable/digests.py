"""Content digests of users' files. A file is read again only if it has been touched."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from trainable.errors import InputError
from trainable.keys import key_of
from trainable.progress import SILENT, Progress
from trainable.snapshots import recall, remember, stamp

_READERS = 8  # more than the cores, because a disk answers many small requests at once
_FILES_AT_ONCE = 64


def digest_files(files: Sequence[str | Path], progress: Progress = SILENT) -> str:
    """A digest of the contents of `files`, in order. Their names and places do not count."""
    stamps = {name: stamp(name) for name in map(str, files)}
    table = key_of("sha256", sorted({name.rpartition("/")[0] for name in stamps}))
    known: dict[str, list[str]] = recall(table) or {}  # name -> [stamp, digest]
    unread = [name for name, (text, _) in stamps.items() if known.get(name, [""])[0] != text]
    if unread:
        from multiprocessing.pool import ThreadPool  # unlike an executor's, its threads never delay Ctrl-C

        try:
            with ThreadPool(min(_READERS, len(unread))) as threads:
                digests = threads.imap(_sha256, unread, min(_FILES_AT_ONCE, -(-len(unread) // _READERS)))
                tracked = progress.track(digests, "Fingerprinting files", len(unread))
                for name, digest in zip(unread, tracked, strict=True):
                    text, is_settled = stamps[name]
                    known[name] = [text if is_settled else "", digest]
        finally:
            remember(table, known)
    return key_of([known[str(file)][1] for file in files])


def _sha256(file: str) -> str:
    try:
        with open(file, "rb", buffering=0) as content:  # noqa: PTH123
            return hashlib.file_digest(content, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}.") from error
