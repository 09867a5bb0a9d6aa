"""Hands batches of sentences to annotation workers, each as soon as it is free."""

import threading
from collections import deque
from collections.abc import Generator, Sequence
from contextlib import ExitStack
from queue import SimpleQueue
from typing import Protocol

from trainable import machine
from trainable.progress import SILENT, Progress
from trainable.syntax.annotators.annotator import Words
from trainable.syntax.annotators.workers import Model, ProcessWorker, workers_that_fit
from trainable.syntax.shards import Columns

_SURELY_FITTING = 8  # on one GPU


class Worker(Protocol):
    def wait_until_ready(self) -> None: ...

    def annotate(self, batch: Sequence[Words]) -> Columns: ...

    def close(self) -> None:
        """Also ends a call that is under way."""


class LocalWorkers:
    """This machine's cores. `limit` caps the number of workers."""

    def __init__(self, limit: int | None = None) -> None:
        self._limit = limit

    def annotate(
        self,
        model: Model,
        batches: Sequence[Sequence[Words]],
        progress: Progress = SILENT,
    ) -> Generator[Columns, None, None]:
        """The annotations of each batch, as they are finished."""
        queue = _BatchQueue(len(batches))
        outcomes: SimpleQueue[tuple[int, Columns] | Exception | str] = SimpleQueue()
        threads: list[threading.Thread] = []

        def serve(worker: Worker, is_remote: bool) -> None:
            try:
                worker.wait_until_ready()
                while (index := queue.take(is_remote)) is not None:
                    outcomes.put((index, worker.annotate(batches[index])))
            except Exception as error:
                outcomes.put(f"Going on without {worker}: {_last_line(error)}" if is_remote else error)

        def start(worker: Worker, is_remote: bool) -> None:
            cleanup.callback(worker.close)
            threads.append(threading.Thread(target=serve, args=(worker, is_remote), daemon=True))
            threads[-1].start()

        def join_all() -> None:
            for thread in threads:
                thread.join()

        with ExitStack() as hosting, ExitStack() as cleanup:
            cleanup.callback(join_all)  # once the workers are closed
            wanted = min(len(batches), self._limit or len(batches))
            count = _own_workers(wanted)
            for rank in range(count):
                start(ProcessWorker(model, rank), False)
            for remote in self._remote_workers(model, wanted - count, hosting) if count < wanted else ():
                start(remote, True)
            while queue.unfinished:
                outcome = outcomes.get()
                if isinstance(outcome, Exception):
                    raise outcome
                if isinstance(outcome, str):
                    progress.note(outcome)
                elif outcome[0] in queue.unfinished:
                    queue.unfinished.remove(outcome[0])
                    yield outcome[1]

    def _remote_workers(self, model: Model, most: int, hosting: ExitStack) -> Sequence[Worker]:
        """Workers on other machines. One that fails, stalls or never starts costs only time.

        `hosting` is closed after the workers and their threads.
        """
        return ()


class _BatchQueue:
    """Once no batch is new, this machine's workers also do those that remote workers still hold."""

    def __init__(self, count: int) -> None:
        self.unfinished = set(range(count))
        self._new, self._lent, self._lock = deque(range(count)), deque[int](), threading.Lock()

    def take(self, is_remote: bool) -> int | None:
        with self._lock:
            if self._new:
                if is_remote:
                    self._lent.append(self._new[0])
                return self._new.popleft()
            while self._lent and not is_remote:
                if (index := self._lent.popleft()) in self.unfinished:
                    return index
        return None


def _own_workers(wanted: int) -> int:
    count = max(1, min(wanted, workers_that_fit(machine.cores(), machine.free_bytes())))
    if count > _SURELY_FITTING:
        import torch

        count = min(count, _SURELY_FITTING * torch.cuda.device_count() or count)
    return count


def _last_line(error: Exception) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[-1]
