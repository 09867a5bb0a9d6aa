"""Deals batches of sentences to annotation workers, each as soon as it is free."""

import threading
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from queue import SimpleQueue
from typing import Protocol

from trainable.progress import SILENT, Progress
from trainable.syntax.annotator import Words
from trainable.syntax.shards import Columns
from trainable.syntax.workers import Model, ProcessWorker, workers_that_fit

_SURELY_FITTING = 8  # on one GPU


class Worker(Protocol):
    def wait_until_ready(self) -> None: ...

    def annotate(self, batch: Sequence[Words]) -> Columns: ...

    def close(self) -> None:
        """Also ends a call that is under way."""


class Crew:
    """This machine's cores. `limit` caps the number of workers."""

    def __init__(self, limit: int | None = None) -> None:
        self._limit = limit

    def annotate(
        self,
        model: Model,
        folder: Path | None,
        batches: Sequence[Sequence[Words]],
        progress: Progress = SILENT,
    ) -> Generator[Columns, None, None]:
        """The annotations of each batch, as they are finished."""
        todo: SimpleQueue[Sequence[Words] | None] = SimpleQueue()
        outcomes: SimpleQueue[Columns | Exception | str] = SimpleQueue()
        for batch in batches:
            todo.put(batch)

        def serve(worker: Worker, is_guest: bool) -> None:
            batch = None
            try:
                worker.wait_until_ready()
                while batch := todo.get():
                    outcomes.put(worker.annotate(batch))
            except Exception as error:
                if batch:
                    todo.put(batch)
                outcomes.put(f"Going on without {worker}: {_last_line(error)}" if is_guest else error)

        with ExitStack() as cleanup:

            def start(worker: Worker, is_guest: bool) -> None:
                thread = threading.Thread(target=serve, args=(worker, is_guest), daemon=True)
                thread.start()
                cleanup.enter_context(closing(worker))
                threads.append(thread)

            threads: list[threading.Thread] = []
            cleanup.callback(_dismiss, threads, todo)
            wanted = min(len(batches), self._limit or len(batches))
            count = _own_workers(wanted)
            for rank in range(count):
                start(ProcessWorker(model, folder, rank), False)
            if count < wanted:
                for guest in self._guests(model, folder, wanted - count):
                    start(guest, True)
            for _ in batches:
                while isinstance(outcome := outcomes.get(), str):
                    progress.note(outcome)
                if isinstance(outcome, Exception):
                    raise outcome
                yield outcome

    def _guests(self, model: Model, folder: Path | None, most: int) -> Sequence[Worker]:
        """Workers on other machines. One that fails or never starts costs only time."""
        return ()


def _own_workers(wanted: int) -> int:
    import psutil
    from joblib import cpu_count  # which knows a container's quota

    count = max(1, min(wanted, workers_that_fit(cpu_count(), psutil.virtual_memory().available)))
    if count > _SURELY_FITTING:
        import torch

        count = min(count, _SURELY_FITTING * torch.cuda.device_count() or count)
    return count


def _dismiss(threads: Sequence[threading.Thread], todo: "SimpleQueue[Sequence[Words] | None]") -> None:
    for _ in threads:
        todo.put(None)
    for thread in threads:
        thread.join()


def _last_line(error: Exception) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[-1]
