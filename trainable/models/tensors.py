"""A network's tensors: where they live, in what precision, and which of them must be stored."""

import zlib
from collections.abc import Mapping
from itertools import chain
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from trainable.models.plain import PlainCaptioner
from trainable.models.protocol import widened

_LOADED = "_loaded_numbers"
Module = TypeVar("Module", bound=nn.Module)


def place(model: Module, device: torch.device, dtype: torch.dtype) -> Module:
    if isinstance(model, PlainCaptioner):
        model.precision = dtype
    else:
        for module in model.modules():
            if not hasattr(module, "running_mean"):  # batch norm's small updates would be lost in bf16
                for tensor in chain(module.parameters(recurse=False), module.buffers(recurse=False)):
                    tensor.data = tensor.data.to(device, dtype if tensor.is_floating_point() else None)
    return model.to(device)


def trained_parameters(model: nn.Module) -> dict[str, nn.Parameter]:
    """Tied ones come once."""
    return {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}


def frozen_parameters(model: nn.Module) -> dict[str, NDArray[Any]]:
    return {name: each.numpy(force=True) for name, each in model.named_parameters() if not each.requires_grad}


class SideState:
    """What a network changes by itself, and no optimiser knows of.

    That is its persistent buffers, and whichever frozen parameters and plain numbers no longer have their
    first values, such as a moving average of weights or a count of steps.
    """

    def __init__(self, model: nn.Module) -> None:
        self._model = model
        loaded = vars(model).get(_LOADED, ())  # a parent stage's numbers, which the constructor does not give
        self._first = {name: _checksum(each) for name, each in self._watched().items() if name not in loaded}

    def copy(self, only_changed: bool = True) -> dict[str, Tensor]:
        """On the CPU, for `load_tensors`."""
        persistent = self._model.state_dict(keep_vars=True).keys()
        tensors = {name: buffer for name, buffer in self._model.named_buffers() if name in persistent}
        for name, tensor in self._watched().items():
            if not only_changed or self._first.get(name) != _checksum(tensor):
                tensors[name] = tensor
        return {name: _plain(tensor).clone() for name, tensor in tensors.items()}

    def _watched(self) -> dict[str, Tensor]:
        numbers = {
            f"{path}.{name}".lstrip("."): torch.from_numpy(np.array(value))
            for path, module in self._model.named_modules()
            for name, value in vars(module).items()
            if name != "training" and isinstance(value, bool | int | float) and abs(value) < 2**63
        }
        return numbers | {
            name: each for name, each in self._model.named_parameters() if not each.requires_grad
        }


def _plain(tensor: Tensor) -> Tensor:
    return (widened(tensor) if tensor.is_floating_point() else tensor).detach().cpu()


def _checksum(tensor: Tensor) -> int:
    return zlib.crc32(np.ascontiguousarray(_plain(tensor).numpy()).data)


@torch.no_grad()
def load_tensors(model: nn.Module, tensors: Mapping[str, Any]) -> None:
    """Parameters, buffers or plain numbers, by name."""
    for name, values in tensors.items():
        path, _, attribute = name.rpartition(".")
        module, values = model.get_submodule(path), torch.as_tensor(values)
        own = getattr(module, attribute, None)
        if isinstance(own, nn.Parameter) or (isinstance(own, Tensor) and own.shape == values.shape):
            own.copy_(values)
        elif isinstance(own, Tensor):  # a buffer may grow, as a queue does
            own.data = values.to(own, copy=True)
        elif attribute in module._buffers:  # it was registered as None
            setattr(module, attribute, values.to(next(model.parameters()).device, copy=True))
        else:
            setattr(module, attribute, values.item())
            vars(model).setdefault(_LOADED, set()).add(name)
