"""The first stage: teacher forcing, with GradNorm where the model has a second task."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trainable.models.inputs import Regions, Sequences
from trainable.models.protocol import Captioner
from trainable.preparation.prepared import TokenSequences
from trainable.preparation.region_loader import RegionLoader
from trainable.settings.definitions import Settings
from trainable.training.batches import GroupedBatches
from trainable.training.cuda_graphs import Replayed
from trainable.training.gradnorm import GradNorm
from trainable.training.objective import Objective
from trainable.training.optimizer import FlatAdam

_STEP_BUCKET = 4  # on a GPU, lengths are rounded up so that a few graphs serve every batch


class CrossEntropy(Objective):
    def __init__(
        self,
        settings: Settings,
        model: Captioner,
        optimizer: FlatAdam,
        loader: RegionLoader,
        sequences: TokenSequences,
        graphs: bool = True,
        second_loss: str = "second",
    ) -> None:
        self._model, self._optimizer, self._loader, self._sequences = model, optimizer, loader, sequences
        self._parameters, self._gradnorm, self.names = optimizer.parameters, None, ["loss"]
        if settings.uses("gradnorm.alpha"):
            self._gradnorm = GradNorm(settings.gradnorm_alpha, settings.gradnorm_lr, loader.device)
            self.names += [f"{second_loss}_loss", "gradnorm_caption", f"gradnorm_{second_loss}"]
        # A batch is a ranking loss's negatives: they must be a fair draw, and not the image's other captions.
        per_image, lengths = (
            (1, None) if self._gradnorm else (settings.train_captions_per_image, np.diff(sequences.offsets))
        )
        self._batches = GroupedBatches(
            sequences.images, settings.train_batch_size, per_image, settings.seed, lengths
        )
        self._on_gpu = loader.device.type == "cuda"
        self._replayed = Replayed() if self._on_gpu and graphs and model.is_replayable else None

    def batches(self, epoch: int) -> Sequence[NDArray[Any]]:
        return list(self._batches.epoch(epoch))

    def backward(self, batch: NDArray[Any]) -> Tensor:
        if not self._on_gpu:
            batch = batch[batch[:, 0] >= 0]
        regions = self._loader(self._sequences.images[batch[:, 0]])
        tokens = self._loader.send(self._sequences.padded(batch, _STEP_BUCKET if self._on_gpu else 1))
        inputs = (regions.features, regions.boxes, regions.real, tokens)
        figures = (
            self._replayed(self._differentiate, *inputs) if self._replayed else self._differentiate(*inputs)
        )
        if self._gradnorm is None:
            return figures
        losses, norms = figures.chunk(2)
        weights = self._gradnorm.weights
        self._gradnorm.update(losses, norms)
        return torch.cat([losses, weights])

    def state(self) -> dict[str, Tensor]:
        return self._gradnorm.state() if self._gradnorm else {}

    def _differentiate(
        self, features: Tensor, boxes: Tensor | None, real: Tensor | None, tokens: Tensor
    ) -> Tensor:
        losses = self._model.losses(Regions(features, boxes, real), Sequences(tokens))
        figures = torch.stack(losses).detach()
        if self._gradnorm is None:
            self._optimizer.receive(torch.autograd.grad(losses[0], self._parameters, allow_unused=True))
            return figures
        gradients, norms = self._gradnorm.gradients(losses, self._parameters)
        self._optimizer.receive(gradients)
        return torch.cat([figures, norms])
