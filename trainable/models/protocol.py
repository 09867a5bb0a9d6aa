"""What training and decoding need of a captioner."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from trainable.models.inputs import Regions, Sequences
from trainable.models.packing import Packing
from trainable.settings.definitions import Settings

# Whatever depends only on the image, computed once. Every tensor's first dimension is images.
Encoded = dict[str, Tensor]
# What a decoder remembers. Every tensor's first dimension is images × hypotheses.
State = list[Tensor]


class Captioner(nn.Module, ABC):
    output: nn.Linear  # hidden -> logits
    is_replayable = True  # from a CUDA graph. A user's code may wait for the host, or count its calls.

    def __init__(self, settings: Settings, vocabulary_size: int, feature_width: int) -> None:
        super().__init__()

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @abstractmethod
    def encode(self, regions: Regions) -> Encoded: ...

    @abstractmethod
    def teacher_force(self, encoded: Encoded, sequences: Sequences) -> tuple[Tensor, Packing]:
        """The last hidden layer [rows, width], and which position of `sequences` each row is."""

    @abstractmethod
    def begin(self, encoded: Encoded) -> State:
        """The state of one empty hypothesis for each image."""

    @abstractmethod
    def step(self, encoded: Encoded, state: State, tokens: Tensor, position: int) -> tuple[Tensor, State]:
        """Read `tokens` [images, hypotheses]; give the last hidden layer [images × hypotheses, width]."""

    def log_probs(
        self, encoded: Encoded, sequences: Sequences, banned: Sequence[int] = (), temperature: float = 1.0
    ) -> Tensor:
        """Of each target [images, sequences, steps] among the tokens not `banned`; zero at padding."""
        return self.score_targets(*self.teacher_force(encoded, sequences), sequences, banned, temperature)

    def losses(self, regions: Regions, sequences: Sequences) -> list[Tensor]:
        """One loss for each of the model's tasks. The first is the mean cross-entropy."""
        return [-self.log_probs(self.encode(regions), sequences).sum() / sequences.real.sum()]

    def output_layer(self, multiple: int) -> Callable[[Tensor], Tensor]:
        """As it is now, with impossible tokens added. A GPU's fastest kernels need a multiple of 8."""
        if type(self.output) is not nn.Linear:  # a variant's own, which may do anything
            return lambda hidden: padded(self.output(hidden), multiple)
        weight: Tensor = self.output.weight
        bias: Tensor | None = self.output.bias
        if extra := -len(weight) % multiple:
            bias = padded(weight.new_zeros(len(weight)) if bias is None else bias, multiple)
            weight = nn.functional.pad(weight, (0, 0, 0, extra))
        return partial(nn.functional.linear, weight=weight, bias=bias)

    def score_targets(
        self,
        hidden: Tensor,
        rows: Packing,
        sequences: Sequences,
        banned: Sequence[int] = (),
        temperature: float = 1.0,
    ) -> Tensor:
        logits = self.output_layer(8 if hidden.is_cuda else 1)(hidden)
        if temperature != 1:
            logits = logits / temperature
        chosen = _TargetLogProbs.apply(logits, rows.pack(sequences.targets), list(banned))
        return rows.spread(chosen).view(sequences.shape).where(sequences.real, 0)


class Ranker(Captioner):
    """Also puts images and sentences in one space. `encode` gives each image's unit vector as "image"."""

    @abstractmethod
    def sentence_vectors(self, sequences: Sequences) -> Tensor:
        """[images, sequences, joint]. A sequence's last token, its end, is not read."""

    @abstractmethod
    def shared_parameters(self) -> list[nn.Parameter]:
        """Those that both captioning and ranking read."""


def padded(logits: Tensor, multiple: int) -> Tensor:
    """A copy, with as many impossible tokens as make their number a multiple."""
    return nn.functional.pad(logits, (0, -logits.shape[-1] % multiple), value=-torch.inf)


def widened(values: Tensor) -> Tensor:
    """bf16 as fp32; wider types as they are."""
    return values.to(torch.promote_types(values.dtype, torch.float32))


class _TargetLogProbs(torch.autograd.Function):
    """Softmax and gather, a cache-sized block at a time, leaving the gradient in place of the logits."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, targets: Tensor, banned: list[int]) -> Tensor:
        if banned:
            logits.detach()[:, banned] = -torch.inf
        block = len(logits) if logits.is_cuda else max(8, 2**17 // logits.shape[1])
        chosen = []
        for rows, wanted in zip(logits.detach().split(block), targets[:, None].split(block), strict=True):
            probabilities = widened(rows).softmax(1)
            chosen.append(probabilities.gather(1, wanted))
            rows.copy_(probabilities.scatter_(1, wanted, chosen[-1] - 1))
        ctx.save_for_backward(logits)
        return torch.cat(chosen)[:, 0].clamp(min=torch.finfo(torch.float32).tiny).log()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        (excess,) = ctx.saved_tensors
        return excess.mul_(-gradient[:, None].to(excess.dtype)), None, None
