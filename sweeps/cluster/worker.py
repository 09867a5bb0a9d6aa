"""The Ray Tune trainable that every trial shares. Its actors are reused."""

import gc
import os
import sys
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

from ray import tune

from trainable.trial.job import Job
from trainable.trial.running import Update, run_trial
from trainable.workspace.provenance import code_digest
from trainable.workspace.records import Record

OTHER_CODE = "runs other code than the driver. Install the same version of capsweep on every node."


@dataclass(frozen=True)
class WorkerConfig:
    job: Job
    cpus: int
    gpus: float
    code: str
    home: str | None  # a private Ray has a home of its own, but models are cached in the user's


class CaptionerTrainable(tune.Trainable):
    """Nothing is loaded in `setup` or `reset_config`, where Tune would not retry an error."""

    _is_suspect = False  # a CUDA error can leave the process unable to use its GPU

    def setup(self, config: dict[str, Any]) -> None:
        self._config: WorkerConfig = config["worker"]
        self._updates: Generator[Update, None, None] | None = None

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        self.setup(new_config)
        return True

    def step(self) -> dict[str, Any]:
        if self._is_suspect:
            os._exit(1)  # the driver gives this trial a fresh worker
        if self._updates is None:
            self._updates = self._start()
        update = next(self._updates)
        self._is_suspect = "CUDA error" in (update.record.failure or "")
        if update.record.state != "running":
            self.cleanup()
        return {"update": update}

    def cleanup(self) -> None:
        if self._updates is not None:
            self._updates.close()
            self._updates = None
            if self._config.gpus and "torch" in sys.modules and not self._is_suspect:
                gc.collect()
                sys.modules["torch"].cuda.empty_cache()  # the card is shared with other trials

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        """Checkpoints live in the store."""

    def _start(self) -> Generator[Update, None, None]:
        worker, job = self._config, self._config.job
        if code_digest() != worker.code:
            yield Update(Record(job.keys.trial, job.settings, "failed", failure=f"Its worker {OTHER_CODE}"))
            return
        if worker.home:
            os.environ["HOME"] = worker.home
        if not worker.gpus:
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        # Ray would not override a value that the driver's shell had set.
        os.environ["OMP_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = str(worker.cpus)
        yield from run_trial(job)
