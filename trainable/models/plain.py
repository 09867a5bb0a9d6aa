"""Gives a user's `nn.Module`, which has one `forward`, all that training and decoding ask of a captioner."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from trainable.device import multiplies_bf16
from trainable.errors import PluginError
from trainable.models.inputs import Regions, Sequences
from trainable.models.packing import Packing
from trainable.models.protocol import Captioner, Encoded, State, padded

_VALUES_AT_ONCE = {"cpu": 2**24, "cuda": 2**29}  # logits and features, when whole prefixes are read again


class PlainCaptioner(Captioner):
    """Its "hidden layer" is the logits. The weights stay in fp32, and bf16 is left to autocast."""

    def __init__(self, network: nn.Module, vocabulary_size: int, place: str) -> None:
        nn.Module.__init__(self)
        self.network: Any = network
        self.precision = torch.float32
        self._vocabulary_size, self._place = vocabulary_size, place
        self._has_cache = hasattr(network, "step")

    def encode(self, regions: Regions) -> Encoded:
        real = slice(int(regions.mask.sum(1).max()))  # a GPU's batches come with spare columns
        parts = {"features": regions.features.float(), "boxes": regions.boxes, "mask": regions.mask}
        return {name: part[:, real] for name, part in parts.items() if part is not None}

    def teacher_force(self, encoded: Encoded, sequences: Sequences) -> tuple[Tensor, Packing]:
        regions, tokens, real = _by_sequence(encoded, sequences)
        logits = self._forward(regions, tokens)
        # The loss writes its gradient into these rows, so they must be a copy.
        return Packing.of(real).pack(logits), Packing.of(sequences.real.flatten(1))

    def losses(self, regions: Regions, sequences: Sequences) -> list[Tensor]:
        losses = super().losses(regions, sequences)
        if hasattr(self.network, "second_loss"):
            with self._calling():
                second = self.network.second_loss(*_by_sequence(self.encode(regions), sequences)[:2])
            if not isinstance(second, Tensor) or second.dim():
                raise self._error(f"second_loss must give one number as a tensor, and gave {_shape(second)}")
            losses.append(second.float())
        return losses

    def begin(self, encoded: Encoded) -> State:
        images = len(encoded["mask"])
        if not self._has_cache:
            return [encoded["mask"].new_empty((images, 0), dtype=torch.int64)]
        with self._calling():
            return self._state("begin", self.network.begin(_regions(encoded)), images)

    def step(self, encoded: Encoded, state: State, tokens: Tensor, position: int) -> tuple[Tensor, State]:
        rows = tokens.numel()
        if self._has_cache:
            with self._calling():
                found = self.network.step(tokens.flatten(), list(state))
            if not isinstance(found, tuple) or len(found) != 2:
                raise self._error(f"step must give the logits and the new state, and gave {_shape(found)}")
            return self._logits("step", found[0], rows), self._state("step", found[1], rows)
        prefixes = torch.cat([state[0], tokens.reshape(-1, 1)], 1)
        per_row = prefixes.shape[1] * self._vocabulary_size + encoded["features"][0].numel()
        parts = torch.arange(rows, device=tokens.device).split(
            max(1, _VALUES_AT_ONCE[tokens.device.type] // per_row)
        )
        last = [
            self._forward(_regions(encoded, part // tokens.shape[1]), prefixes[part])[:, -1].clone()
            for part in parts
        ]
        return torch.cat(last), [prefixes]

    def output_layer(self, multiple: int) -> Callable[[Tensor], Tensor]:
        return lambda logits: padded(logits, multiple) if logits.shape[1] % multiple else logits

    def _forward(self, regions: Regions, tokens: Tensor) -> Tensor:
        with self._calling():
            return self._logits("forward", self.network(regions, tokens), *tokens.shape)

    @contextmanager
    def _calling(self) -> Iterator[None]:
        with ExitStack() as stack:
            is_reduced = self.precision != torch.float32
            stack.enter_context(torch.autocast(self.device.type, torch.bfloat16, enabled=is_reduced))
            if is_reduced and self.device.type == "cpu" and not multiplies_bf16(self.device):
                stack.callback(setattr, torch.backends.mkldnn, "enabled", torch.backends.mkldnn.enabled)
                torch.backends.mkldnn.enabled = False  # type: ignore[assignment]  # its LSTM would refuse
            if self.device.type == "cuda" and torch.is_grad_enabled() and not self.training:
                # Self-critical training runs without dropout, and cuDNN's RNNs then have no backward pass.
                stack.enter_context(torch.backends.cudnn.flags(enabled=False))
            yield

    def _logits(self, method: str, logits: Any, *shape: int) -> Tensor:
        wanted = [*shape, self._vocabulary_size]
        if not isinstance(logits, Tensor) or list(logits.shape) != wanted:
            names = ", ".join(["batch", "steps"][: len(shape)])
            raise self._error(
                f"{method} must give logits [{names}, vocabulary], here {wanted}, and gave {_shape(logits)}"
            )
        return logits if method == "forward" else logits.clone()  # the search writes into them

    def _state(self, method: str, state: Any, rows: int) -> State:
        parts = state if isinstance(state, Sequence) else [None]
        if not all(isinstance(part, Tensor) and part.shape[:1] == (rows,) for part in parts):
            raise self._error(
                f"{method} must give the state as a list of tensors whose first dimension is the batch, "
                f"here {rows}, and gave {_shape(state)}"
            )
        return list(state)

    def _error(self, cause: str) -> PluginError:
        return PluginError(f"{self._place}: {cause}.")


def _regions(encoded: Encoded, images: Tensor | None = None) -> Regions:
    """Copies, which the user's code is free to change."""
    parts = {
        name: part.clone() if images is None else part.index_select(0, images)
        for name, part in encoded.items()
    }
    return Regions(parts["features"], parts.get("boxes"), parts["mask"])


def _by_sequence(encoded: Encoded, sequences: Sequences) -> tuple[Regions, Tensor, Tensor]:
    """The regions, inputs and real positions of each sequence that is not all padding."""
    real = sequences.real.flatten(0, 1)
    rows = real[:, 0].nonzero()[:, 0]
    tokens = sequences.inputs.reshape(real.shape).where(real, 0)  # no model reads an end token
    steps = int(real.sum(1).max())
    return _regions(encoded, rows // sequences.shape[1]), tokens[rows, :steps], real[rows, :steps]


def _shape(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"({', '.join(map(_shape, value))})"
    return str(list(value.shape)) if isinstance(value, Tensor) else type(value).__name__
