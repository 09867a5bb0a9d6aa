"""This machine's memory of answers between commands. Losing it costs only time."""

import hashlib
import json
import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from trainable.keys import key_of
from trainable.store import node_cache, scratch_beside
from trainable.workspace.provenance import code_digest

# An edit within one tick of a file system's clock leaves the timestamps as they were.
_SETTLING_NS = 2_000_000_000
Answer = TypeVar("Answer")
Arguments = ParamSpec("Arguments")


def stamp(file: str | Path) -> tuple[str, bool]:
    """A text that changes whenever `file` does, and whether the file is old enough to be sure of that."""
    try:
        state = os.stat(file)  # noqa: PTH116
    except (OSError, ValueError):
        return "absent", True
    # The change time catches edits that restore the size and the modification time.
    text = f"{state.st_dev} {state.st_ino} {state.st_size} {state.st_mtime_ns} {state.st_ctime_ns}"
    return text, time.time_ns() - state.st_ctime_ns > _SETTLING_NS


class Stamps:
    """The names and stamps of the files that `listing` gives. Take them before reading the files."""

    def __init__(self, listing: Callable[[], Iterable[str | Path]] = list) -> None:
        digest, self._listing, self.is_settled = hashlib.sha256(), listing, True
        for file in listing():
            text, is_settled = stamp(file)
            digest.update(f"{file}\0{text}\0".encode(errors="surrogateescape"))
            self.is_settled &= is_settled
        self.state = digest.hexdigest()

    def has_changed(self) -> bool:
        return Stamps(self._listing).state != self.state


def remembered(
    question: Any,
    answer: Callable[[], Answer],
    files: Stamps | None = None,
    on_change: Callable[[], None] = lambda: None,
) -> Answer:
    """The JSON value `answer()`, computed again only if `question`, the files or the code has changed."""
    files = files or Stamps()
    key = key_of(question, files.state, code_digest(), code_digest(answer.__module__.partition(".")[0]))
    known: Answer | None = recall(key)
    if known is None:
        known = answer()
        if files.has_changed():  # this state could return, as when a link is switched back
            on_change()
        elif files.is_settled:
            remember(key, known)
    return known


def recall(key: str) -> Any:
    """What this machine remembers under `key`, or None. A damaged entry is as good as none."""
    try:
        return json.loads(_entry(key).read_bytes())
    except (OSError, ValueError):
        return None


def remember(key: str, value: Any) -> None:
    with suppress(OSError), scratch_beside(_entry(key)) as scratch:  # a read-only home costs only time
        scratch.write_text(json.dumps(value, allow_nan=False))
        scratch.replace(_entry(key))


def _entry(key: str) -> Path:
    return node_cache() / "digests" / f"{key}.json"


def cached_method(
    method: Callable[Concatenate[Any, Arguments], Answer],
) -> "cached_property[Callable[Arguments, Answer]]":
    """`functools.cache` for each object, which would otherwise be kept alive for ever."""
    return cached_property(lambda self: cache(partial(method, self)))  # type: ignore[arg-type, return-value]
