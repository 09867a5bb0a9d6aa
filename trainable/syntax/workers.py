"""Annotation in child processes that speak JSON lines.

They are fresh interpreters, not `multiprocessing`'s, which would run the user's script again. Even one
worker is a child: it has one thread, so sums round alike whatever the number of workers, and it gives its
GPU memory back before training starts.
"""

import json
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Literal

from trainable.errors import InputError
from trainable.syntax.annotator import Words
from trainable.syntax.ccg import DepccgSupertagger, StanzaSupertagger
from trainable.syntax.shards import Columns, joined
from trainable.syntax.stanza_parser import Parser

Model = Literal["parser", "tagger", "depccg"]
PARSE_FIELDS = ("lemmas", "upos", "heads", "deprels")
_START = f"import sys; sys.path[:] = sys.argv[4:]; from {__name__} import serve; serve(*sys.argv[1:4])"


def annotate_in_workers(
    model: Model, folder: Path | None, batches: Sequence[Sequence[Words]], workers: int
) -> Generator[Columns, None, None]:
    """The annotations of each batch, as they are finished."""
    count = max(1, min(workers, len(batches)))
    idle: SimpleQueue[_Worker] = SimpleQueue()

    def annotate(batch: Sequence[Words]) -> Columns:
        worker = idle.get()
        try:
            return worker.annotate(batch)
        finally:
            idle.put(worker)

    with ExitStack() as cleanup:
        threads = ThreadPoolExecutor(count)
        cleanup.callback(threads.shutdown, cancel_futures=True)
        for rank in range(count):
            worker = _Worker(model, folder, rank)
            cleanup.callback(worker.stop)
            idle.put(worker)
        for finished in as_completed(threads.submit(annotate, batch) for batch in batches):
            yield finished.result()


class _Worker:
    def __init__(self, model: Model, folder: Path | None, rank: int) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-c", _START, model, str(folder or ""), str(rank), *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=os.environ | {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"},
        )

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

    def stop(self) -> None:
        self._process.kill()
        with suppress(BrokenPipeError), self._log, self._process:
            pass


def serve(model: str, folder: str, rank: str) -> None:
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
    parser = Parser(Path(folder) if folder else None)
    tagger = DepccgSupertagger() if model == "depccg" else StanzaSupertagger(Path(folder))
    while True:
        batch = [tuple(words) for words in json.loads(requests.get())]
        reply = {"words": [joined(words) for words in batch]}
        try:
            if model == "parser":
                parses = parser.annotate_batch(batch)
                reply |= {
                    field: [joined(getattr(parse, field)) for parse in parses] for field in PARSE_FIELDS
                }
            else:
                reply["ccg"] = [joined(tags) for tags in tagger.annotate_batch(batch)]
        except InputError as error:
            reply = {"refusal": [str(error)]}
        replies.write(json.dumps(reply) + "\n")
        replies.flush()
