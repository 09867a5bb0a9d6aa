"""GradNorm (Chen et al., 2018), with the absolute-value renormalisation of Nikolaus et al. (2019)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from trainable.training.optimizer import adam_update

_TINY = 1e-12


class GradNorm:
    """Balances two tasks. All its state is tensors on the device, so a step never waits for the host."""

    def __init__(self, alpha: float, lr: float, device: torch.device) -> None:
        self._alpha, self._lr = alpha, lr
        self._raw = torch.ones(2, device=device)
        self._moments = self._raw.new_zeros(2, 2)
        self._step = self._raw.new_zeros(())
        self._initial_losses = self._raw.new_zeros(2)

    @property
    def weights(self) -> Tensor:
        return _normalised(self._raw)

    def gradients(
        self, losses: Sequence[Tensor], parameters: Sequence[nn.Parameter]
    ) -> tuple[list[Tensor | None], Tensor]:
        """The gradient of the weighted sum, and each unweighted loss's gradient norm over what both train.

        The second task reaches little but the shared layers, so its backward pass is the cheap one.
        """
        weights = self.weights.clamp(min=_TINY)
        second = torch.autograd.grad(weights[1] * losses[1], parameters, retain_graph=True, allow_unused=True)
        first = torch.autograd.grad(weights[0] * losses[0], parameters, allow_unused=True)
        places = [place for place, pair in enumerate(zip(first, second, strict=True)) if _are_given(pair)]
        if not places:
            raise ValueError("GradNorm needs parameters that both losses train, and there are none")
        norms = torch.stack([_norm([task[place] for place in places]) for task in (first, second)])
        summed: list[Tensor | None] = [
            one if other is None else other if one is None else one + other
            for one, other in zip(first, second, strict=True)
        ]
        return summed, norms / weights

    def update(self, losses: Tensor, norms: Tensor) -> None:
        # The first batch is the random one that sets the initial losses.
        self._initial_losses.copy_(torch.where(self._initial_losses > 0, self._initial_losses, losses))
        progress = losses / self._initial_losses.clamp(min=_TINY)
        raw = self._raw.clone().requires_grad_()
        sizes = _normalised(raw) * norms
        targets = sizes.detach().mean() * (progress / progress.mean()) ** self._alpha
        (gradient,) = torch.autograd.grad((sizes - targets).abs().sum(), raw)
        self._step += 1
        adam_update(self._raw, gradient, self._moments, self._step, self._lr, beta2=0.999, epsilon=1e-8)

    def state(self) -> dict[str, Tensor]:
        return {
            "gradnorm_raw": self._raw,
            "gradnorm_moments": self._moments,
            "gradnorm_step": self._step,
            "gradnorm_initial_losses": self._initial_losses,
        }


def _are_given(gradients: Sequence[Tensor | None]) -> bool:
    return all(gradient is not None for gradient in gradients)


def _normalised(raw: Tensor) -> Tensor:
    return 2 * raw.abs() / raw.abs().sum()


def _norm(gradients: Sequence[Tensor]) -> Tensor:
    norms = [torch.linalg.vector_norm(gradient.float()) for gradient in gradients]
    return torch.linalg.vector_norm(torch.stack(norms))  # type: ignore[no-any-return]
