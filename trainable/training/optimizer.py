"""Adam on one flat fp32 vector, of which the model holds a working copy in its own precision."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from trainable.models.tensors import place, trained_parameters

_ALIGNMENT = 64  # elements; matrix kernels want aligned operands
_CPU_BLOCK = 2**18  # clipping, Adam and the copy then share one trip to memory


def adam_update(
    weights: Tensor, gradient: Tensor, moments: Tensor, step: Tensor, lr: float, beta2: float, epsilon: float
) -> None:
    """PyTorch's fused kernel, without `torch.optim`, whose first use imports the compiler for seconds."""
    torch._fused_adam_(
        [weights], [gradient], [moments[0]], [moments[1]], [], [step],
        lr=lr, beta1=0.9, beta2=beta2, weight_decay=0.0, eps=epsilon, amsgrad=False, maximize=False,
    )  # fmt: skip


def learning_rate(schedule: str, peak: float, step: int, epoch: int, warmup_steps: int) -> float:
    """`step` counts from 1 and `epoch` from 0."""
    if schedule == "warmup":
        return peak * min(step / warmup_steps, math.sqrt(warmup_steps / step))
    return peak * 0.8 ** (epoch // 3) if schedule == "step" else peak


class FlatAdam:
    """Takes over `model`: it moves to `device`, and its trained parameters become views of the weights."""

    def __init__(
        self,
        model: nn.Module,
        device: torch.device,
        dtype: torch.dtype,
        beta2: float,
        epsilon: float,
        clip: float | None,
    ) -> None:
        self._beta2, self._epsilon, self._clip = beta2, epsilon, clip
        named = trained_parameters(model)
        self.parameters = list(named.values())
        self._shapes = {name: parameter.shape for name, parameter in named.items()}
        self._sizes = [-(-shape.numel() // _ALIGNMENT) * _ALIGNMENT for shape in self._shapes.values()]
        self.weights = torch.zeros(sum(self._sizes), device=device)
        for name, view in self.by_name(self.weights).items():
            view.copy_(named[name].detach())
        place(model, device, dtype)
        is_reduced = any(parameter.dtype == dtype for parameter in self.parameters)
        self._working = self.weights.to(dtype) if is_reduced else self.weights  # in fp32, the same memory
        views = {flat.dtype: self.by_name(flat) for flat in (self.weights, self._working)}
        self._views = [views[parameter.dtype][name] for name, parameter in named.items()]
        self._bind(is_current=False)
        self._gradient = torch.zeros_like(self._working)
        self._gradients = list(self.by_name(self._gradient).values())
        self._moments = self.weights.new_zeros(2, len(self.weights))
        self._step = self.weights.new_zeros(())

    def by_name(self, flat: Tensor) -> dict[str, Tensor]:
        parts = zip(self._shapes.items(), flat.split(self._sizes), strict=True)
        return {name: part[: shape.numel()].view(shape) for (name, shape), part in parts}

    def receive(self, gradients: Sequence[Tensor | None]) -> None:
        """In the order of `parameters`. None is zero."""
        given = [(own, new) for own, new in zip(self._gradients, gradients, strict=True) if new is not None]
        torch._foreach_copy_([own for own, _ in given], [new for _, new in given])
        if unused := [own for own, new in zip(self._gradients, gradients, strict=True) if new is None]:
            torch._foreach_zero_(unused)

    def _bind(self, is_current: bool = True) -> None:
        for parameter, view in zip(self.parameters, self._views, strict=True):
            if parameter.data_ptr() != view.data_ptr():
                if is_current:
                    view.copy_(parameter.detach())
                parameter.data = view

    def step(self, lr: float) -> None:
        self._bind()  # `flatten_parameters` or `weight.data = ...` would otherwise end their training
        self._step += 1
        size = len(self.weights) if self.weights.is_cuda else _CPU_BLOCK
        vectors = (self.weights, self._working, self._gradient, self._moments)
        for weights, working, gradient, moments in zip(*(v.split(size, -1) for v in vectors), strict=True):
            if self._clip is not None:
                gradient.clamp_(-self._clip, self._clip)
            adam_update(weights, gradient.float(), moments, self._step, lr, self._beta2, self._epsilon)
            if working.dtype != weights.dtype:
                working.copy_(weights)

    def state(self) -> dict[str, Tensor]:
        return {"weights": self.weights, "moments": self._moments, "adam_step": self._step}

    def load(self, state: Mapping[str, Tensor]) -> None:
        for name, own in self.state().items():
            own.copy_(state[name])
        self._working.copy_(self.weights)
