"""Runs a scheduler's trials through one disposable Ray Tuner: plain cells and Optuna's alike."""

import io
import logging
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.search import Searcher

from search_spaces.plan.trials import Trial
from sweeps.cluster.losses import cause_of_loss
from sweeps.cluster.placement import PATIENCE_SECONDS, Placement
from sweeps.cluster.session import environment
from sweeps.cluster.worker import CaptionerTrainable, WorkerConfig
from sweeps.scheduling.forecast import Forecaster
from sweeps.scheduling.scheduler import Scheduler
from trainable.progress import Progress
from trainable.workspace.provenance import code_digest


@dataclass(eq=False)
class Dispatcher:
    """Hands a scheduler's trials to Tune, and their results back. Tune's hooks below share it."""

    scheduler: Scheduler
    placement: Placement
    costs: Forecaster
    limit: int | None  # of trials at once
    home: str | None  # as in `WorkerConfig`
    progress: Progress
    error: Exception | None = None
    _configs: dict[str, tuple[Trial, WorkerConfig]] = field(default_factory=dict)  # by Tune's id
    _last_activity: float = field(default_factory=time.monotonic)

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Tune would blame a trial for the driver's own error, such as a full disk, and go on."""
        try:
            yield
        except Exception as error:
            self.error = self.error or error

    def __reduce__(self) -> tuple[Any, ...]:
        return object, ()  # Tune pickles its configuration for a restore that never happens

    def suggest(self, trial_id: str) -> dict[str, Any] | str | None:
        if self.scheduler.is_done:
            return Searcher.FINISHED
        if not self._configs:  # a wait for another driver is no wait for a node
            self._last_activity = time.monotonic()
        taken = None if len(self._configs) == self.limit else self.scheduler.take()
        if taken is None:
            return None
        trial, job = taken
        doublings = self.scheduler.out_of_memory[trial.key]
        share = self.placement.gpu_share(self.costs.of(trial).gpu_bytes, doublings)
        worker = WorkerConfig(job, self.placement.cpus, share, code_digest(), self.home)
        self._configs[trial_id] = trial, worker
        return {"worker": worker}

    def should_stop(self, trial_id: str, result: dict[str, Any]) -> bool:
        trial, worker = self._configs[trial_id]
        if self.scheduler.report(trial, result.pop("update"), can_grow=0 < worker.gpus < 1):
            return False
        del self._configs[trial_id]
        return True

    def lose(self, trial_id: str, error: str) -> None:
        if trial_id in self._configs:
            self.scheduler.lose(self._configs.pop(trial_id)[0], cause_of_loss(error))

    def watch(self, is_running: bool, raylet_log: Path) -> None:
        if is_running:
            self._last_activity = time.monotonic()
        elif time.monotonic() - self._last_activity > PATIENCE_SECONDS:
            self._last_activity = time.monotonic()
            # Only a private Ray logs here, and it has no other node to wait for.
            if raylet_log.exists() and "Traceback" in (log := raylet_log.read_text(errors="replace")):
                last = log.rpartition("Traceback")[2].strip().splitlines()
                cause = "\n".join(line for line in last if not line.startswith("["))
                raise ChildProcessError(f"Ray cannot start a worker. Traceback {cause}")
            need = f"{self.placement.cpus} free core(s){' and a GPU' if self.placement.least_share else ''}"
            self.progress.note(
                f"Waiting for a node with {need}. `ray status` shows what the cluster is doing."
            )


class _Searcher(Searcher):
    def __init__(self, dispatcher: Dispatcher) -> None:
        super().__init__()
        self._dispatcher = dispatcher

    def suggest(self, trial_id: str) -> Any:
        with self._dispatcher.guarded():
            if not self._dispatcher.error:
                return self._dispatcher.suggest(trial_id)
        return Searcher.FINISHED

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """The stopper has seen the last result, and the callback any error."""

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()


class _Stopper(tune.Stopper):
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        with self._dispatcher.guarded():
            return self._dispatcher.should_stop(trial_id, result)
        return True

    def stop_all(self) -> bool:
        return self._dispatcher.error is not None


class _Callback(tune.Callback):
    def __init__(self, dispatcher: Dispatcher, raylet_log: Path) -> None:
        self._dispatcher, self._raylet_log = dispatcher, raylet_log

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        error = ""
        with suppress(OSError):  # `get_error` would look for a copy that Tune has not made yet
            error = Path(trial.error_file).read_text(errors="replace") if trial.error_file else ""
        with self._dispatcher.guarded():
            self._dispatcher.lose(trial.trial_id, error)

    def on_step_end(self, iteration: int, trials: list[Any], **info: Any) -> None:
        is_running = any(trial.status == "RUNNING" for trial in reversed(trials))
        with self._dispatcher.guarded():
            self._dispatcher.watch(is_running, self._raylet_log)


def tune_trials(dispatcher: Dispatcher, scratch: Path) -> None:
    trainable = tune.with_resources(
        CaptionerTrainable,
        lambda config: tune.PlacementGroupFactory(
            [{"CPU": config["worker"].cpus, "GPU": config["worker"].gpus}]
        ),
    )
    # Tune otherwise lets one trial wait for resources, which would start workers, and nodes, one at a time.
    with environment({"TUNE_MAX_PENDING_TRIALS_PG": str(dispatcher.placement.slots)}), _silenced():
        tune.Tuner(
            trainable,
            tune_config=tune.TuneConfig(
                search_alg=_Searcher(dispatcher),
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: str(trial.trial_id),
            ),
            run_config=tune.RunConfig(
                name=scratch.name,
                storage_path=str(scratch),
                stop=_Stopper(dispatcher),
                callbacks=[_Callback(dispatcher, scratch / "session_latest/logs/raylet.err")],
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                verbose=0,
            ),
        ).fit()
    if dispatcher.error:
        raise dispatcher.error
    if not dispatcher.scheduler.is_done:
        raise RuntimeError("Ray Tune stopped before the sweep was done.")


@contextmanager
def _silenced() -> Iterator[None]:
    """Tune prints banners even at verbosity 0, and logs each lost worker as an error."""
    logger = logging.getLogger("ray")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
