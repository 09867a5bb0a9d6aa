"""What the training loop needs of a stage."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray
from torch import Tensor


class Objective(ABC):
    names: Sequence[str]  # of the figures that `backward` gives; the first is "loss"

    @abstractmethod
    def batches(self, epoch: int) -> Sequence[NDArray[Any]]:
        """The same whenever the epoch is the same."""

    @abstractmethod
    def backward(self, batch: NDArray[Any]) -> Tensor:
        """Hand the batch's gradients to the optimiser, and give its figures without waiting for them."""

    def state(self) -> dict[str, Tensor]:
        """Live tensors that a checkpoint must hold."""
        return {}
