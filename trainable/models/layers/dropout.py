"""Dropout that is quick on a CPU, where PyTorch's draws one random number for every element."""

import torch
from torch import Tensor, nn

_LEVELS = 2**16


def dropout(values: Tensor, rate: float, training: bool) -> Tensor:
    if not training or not rate or values.is_cuda:
        return nn.functional.dropout(values, rate, training)
    dropped = min(round(rate * _LEVELS), _LEVELS - 1)
    draws = torch.empty(-(-values.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
    noise = draws.view(torch.int16)[: values.numel()].view(values.shape)  # four elements a draw
    kept = noise.ge_(dropped - _LEVELS // 2).to(values.dtype)
    return values * kept.mul_(_LEVELS / (_LEVELS - dropped))


class Dropout(nn.Module):
    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    @property
    def is_active(self) -> bool:
        return self.training and self.rate > 0

    def forward(self, values: Tensor) -> Tensor:
        return dropout(values, self.rate, self.training)
