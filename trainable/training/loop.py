"""The training loop of both stages: steps, validation, early stopping and checkpoints."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from trainable.device import seed_generators
from trainable.errors import DivergedError
from trainable.keys import seed_of
from trainable.models.protocol import Captioner
from trainable.models.tensors import SideState, load_tensors
from trainable.training.checkpoints import Checkpoints
from trainable.training.objective import Objective
from trainable.training.optimizer import FlatAdam, learning_rate
from trainable.workspace.records import LEAST_SCORE, Epoch, best_epoch

_REPORT_SECONDS = 5.0
_SIDE, _BEST_SIDE = "side.", "best_side."  # how the names of a side state start in a checkpoint


@dataclass(frozen=True)
class Schedule:
    seed: int
    lr: float
    shape: str
    warmup_steps: int
    max_epochs: int
    patience: int
    selects_by: str  # a key of the validation scores
    checkpoint_seconds: float
    sign: int = 1  # -1 where a lower score is better


@dataclass
class Position:
    """Each step reseeds the generators from its number, so this is also the whole random state."""

    epoch: int = 0  # finished ones
    batch: int = 0  # finished within the epoch
    step: int = 0
    seconds: float = 0.0  # spent on the current epoch
    history: list[Epoch] = field(default_factory=list)


class Training:
    def __init__(
        self,
        model: Captioner,
        optimizer: FlatAdam,
        objective: Objective,
        schedule: Schedule,
        validate: Callable[[], dict[str, float]],
        checkpoints: Checkpoints,
    ) -> None:
        self._model, self._optimizer, self._objective = model, optimizer, objective
        self._schedule, self._validate, self._checkpoints = schedule, validate, checkpoints
        self._sums = optimizer.weights.new_zeros(len(objective.names))  # of this epoch's figures
        self._side_state = SideState(model)
        self.position = Position()
        self.best_weights = torch.empty(0)
        self._best_side_state: dict[str, Tensor] = {}
        if saved := checkpoints.latest():
            tensors, facts = saved
            optimizer.load(tensors)
            for name, own in (objective.state() | {"sums": self._sums}).items():
                own.copy_(tensors[name])
            self.position, self.best_weights = Position(**facts), tensors.get("best", tensors["weights"])
            load_tensors(model, _with_prefix(tensors, _SIDE))
            self._best_side_state = _with_prefix(tensors, _BEST_SIDE)

    @property
    def parameters(self) -> int:
        return sum(parameter.numel() for parameter in self._model.parameters())

    def named_best_weights(self) -> dict[str, NDArray[Any]]:
        """With the side state of that epoch, and without unchanged frozen parameters."""
        tensors = self._optimizer.by_name(self.best_weights) | self._best_side_state
        return {name: tensor.numpy() for name, tensor in tensors.items()}

    def validate_start(self) -> None:
        """Enter the starting weights as epoch 0, so that a stage that only worsens them keeps them."""
        if not self.position.history:
            self._enter_epoch({})

    def run(self) -> Iterator[float]:
        """Train until done. Yields the epochs done so far, after each one and every few seconds."""
        schedule, position = self._schedule, self.position
        while not (position.history and position.history[-1]["last"]):
            batches = self._objective.batches(position.epoch)
            reported = saved = time.monotonic()
            self._model.train()
            while position.batch < len(batches):
                position.step += 1
                lr = learning_rate(
                    schedule.shape, schedule.lr, position.step, position.epoch, schedule.warmup_steps
                )
                seed_generators(seed_of(schedule.seed, position.step), self._sums.device)
                self._sums += self._objective.backward(batches[position.batch])
                self._optimizer.step(lr)
                position.batch += 1
                is_due = time.monotonic() - reported >= min(_REPORT_SECONDS, schedule.checkpoint_seconds)
                if is_due and position.batch < len(batches):
                    self._means()
                    position.seconds += time.monotonic() - reported
                    if time.monotonic() - saved >= schedule.checkpoint_seconds:
                        self._save()
                        saved = time.monotonic()
                    yield position.epoch + position.batch / len(batches)
                    reported = time.monotonic()
            figures = self._means() | {"lr": lr}
            position.seconds += time.monotonic() - reported
            position.epoch += 1
            self._enter_epoch(figures)
            if not position.history[-1]["last"]:
                self._save()
                yield position.epoch

    def _means(self) -> dict[str, float]:
        """The only place where the host waits for the device."""
        means = (self._sums / self.position.batch).tolist()
        # The weights show what the latest step did, which no loss has seen yet.
        if not all(map(math.isfinite, [*means, float(torch.linalg.vector_norm(self._optimizer.weights))])):
            raise DivergedError(
                f"The loss stopped being finite in epoch {self.position.epoch + 1}. Lower the learning rate."
            )
        return dict(zip(self._objective.names, means, strict=True))

    def _enter_epoch(self, figures: dict[str, float]) -> None:
        position, schedule, started = self.position, self._schedule, time.monotonic()
        self._model.eval()
        seed_generators(seed_of(schedule.seed, "validation", position.step), self._sums.device)
        scores = self._validate()
        entry = {"epoch": position.epoch, "step": position.step, **figures, **scores}
        entry |= {"score": schedule.sign * scores[schedule.selects_by], "time": time.time()}
        entry["seconds"] = position.seconds + time.monotonic() - started
        position.history.append(entry)
        best = best_epoch(position.history)
        waited = position.epoch - best["epoch"]
        # A slow starter scores 0 for some epochs, which says nothing of whether it is learning.
        gauge = schedule.selects_by if schedule.selects_by == "CIDEr" else "Bleu_4"
        has_begun = any(epoch[gauge] >= LEAST_SCORE for epoch in position.history)
        has_stalled = waited >= schedule.patience and has_begun
        entry["last"] = int(position.epoch >= schedule.max_epochs or has_stalled)
        if not waited:
            self.best_weights = self._optimizer.weights.to("cpu", copy=True)
            self._best_side_state = self._side_state.copy()
        position.batch, position.seconds = 0, 0.0
        self._sums.zero_()

    def _save(self) -> None:
        position = self.position
        tensors = self._optimizer.state() | self._objective.state() | {"sums": self._sums}
        if not position.history or best_epoch(position.history)["step"] != position.step:
            tensors["best"] = self.best_weights
        for prefix, state in ((_SIDE, self._side_state.copy()), (_BEST_SIDE, self._best_side_state)):
            tensors |= {prefix + name: tensor for name, tensor in state.items()}
        self._checkpoints.save(position.step, tensors, vars(position))


def _with_prefix(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
