"""Annotation in child processes that speak JSON lines.

They are fresh interpreters, not `multiprocessing`'s, which would run the user's script again. Even one
worker is a child: it has one thread, so sums round alike whatever the number of workers, and it gives its
GPU memory back before training starts.
"""

import gc
import json
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any, Literal, NamedTuple

from trainable.errors import InputError
from trainable.syntax.annotators.annotator import Words
from trainable.syntax.annotators.ccg import DepccgSupertagger, StanzaSupertagger
from trainable.syntax.annotators.stanza_parser import Parser
from trainable.syntax.shards import Columns, joined
from trainable.text.language import ENGLISH


class Model(NamedTuple):
    kind: Literal["parser", "tagger", "depccg"]
    folder: Path | None = None
    language: str = ENGLISH  # of a parser


PARSE_FIELDS = ("lemmas", "upos", "heads", "deprels")
_START = f"import sys; sys.path[:] = sys.argv[5:]; from {__name__} import serve; serve(*sys.argv[1:5])"
_WORKER_BYTES = 2 * 2**30


def workers_that_fit(cores: float, free_bytes: float) -> int:
    return int(min(cores, free_bytes / _WORKER_BYTES))


class ProcessWorker:
    def __init__(self, model: Model, rank: int) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            [
                sys.executable,
                "-c",
                _START,
                model.kind,
                str(model.folder or ""),
                model.language,
                str(rank),
                *sys.path,
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=os.environ | {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"},
        )

    def wait_until_ready(self) -> None:
        """Its first batch waits in the pipe."""

    def annotate(self, batch: Sequence[Words]) -> Columns:
        assert self._process.stdin and self._process.stdout
        with suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps(batch).encode() + b"\n")
            self._process.stdin.flush()
        line = self._process.stdout.readline()
        if not line.endswith(b"\n"):
            status = self._process.wait()
            self._log.seek(0)
            raise ChildProcessError(
                f"An annotation worker ended with status {status}. Finished batches are kept, so run the "
                "command again, with a lower resources.max_concurrent if memory ran out.\n"
                f"{self._log.read()[-2000:].decode(errors='replace')}"
            )
        reply: dict[str, list[str]] = json.loads(line)
        if "refusal" in reply:
            raise InputError(reply["refusal"][0])
        return reply

    def close(self) -> None:
        self._process.kill()
        with suppress(BrokenPipeError), self._log, self._process:
            pass


def serve(kind: Any, folder: str, language: str, rank: str) -> None:
    """A worker's whole life: answer each line of standard input with a line of standard output."""
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever a library prints must not get among the replies
    requests: SimpleQueue[bytes] = SimpleQueue()

    def listen() -> None:
        for line in os.fdopen(0, "rb"):
            requests.put(line)
        os._exit(0)  # the pipe closes when the parent dies, however it dies

    threading.Thread(target=listen, daemon=True).start()
    import torch

    if torch.cuda.is_available():
        torch.cuda.set_device(int(rank) % torch.cuda.device_count())
    annotate = annotating(Model(kind, Path(folder) if folder else None, language))
    while True:
        try:
            reply = annotate([tuple(words) for words in json.loads(requests.get())])
        except InputError as error:
            reply = {"refusal": [str(error)]}
        replies.write(json.dumps(reply) + "\n")
        replies.flush()


def annotating(model: Model) -> Callable[[Sequence[Words]], Columns]:
    """For a process that does nothing else. The model is loaded by the first batch."""
    # Stanza makes many small objects, and each full collection would also walk all of torch's.
    gc.set_threshold(100_000)
    kind, folder, language = model
    parser = Parser(folder, language)
    tagger = StanzaSupertagger(folder) if kind == "tagger" and folder else DepccgSupertagger()

    def annotate(batch: Sequence[Words]) -> Columns:
        columns = {"words": [joined(words) for words in batch]}
        if kind != "parser":
            return columns | {"ccg": [joined(tags) for tags in tagger.annotate_batch(batch)]}
        parses = parser.annotate_batch(batch)
        return columns | {
            field: [joined(getattr(parse, field)) for parse in parses] for field in PARSE_FIELDS
        }

    return annotate
