"""Standard output and error that outlive their reader, so that a closed pipe or terminal costs no work."""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import Any, TextIO, cast

_NO_READER = (errno.EPIPE, errno.EIO, errno.ECONNRESET)


class _Stream:
    def __init__(self, stream: TextIO, holds_results: bool) -> None:
        self._stream, self._holds_results = stream, holds_results

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._dropping():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._dropping():
            self._stream.flush()

    @contextmanager
    def _dropping(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            # At the descriptor, which Python flushes once more at exit, and which new processes inherit.
            with Path(os.devnull).open("w") as nowhere, suppress(OSError):
                os.dup2(nowhere.fileno(), self._stream.fileno())
            if self._holds_results and error.errno not in _NO_READER:
                raise  # a table that a full disk cut short must not pass for a whole one


@contextmanager
def dropping_unread_output() -> Iterator[None]:
    with ExitStack() as stack:
        for redirect, stream in ((redirect_stdout, sys.stdout), (redirect_stderr, sys.stderr)):
            # Python gives None for a stream that was closed from the start.
            opened = stream or stack.enter_context(Path(os.devnull).open("w"))
            stack.enter_context(redirect(cast(TextIO, _Stream(opened, redirect is redirect_stdout))))
        yield
