"""A network's tensors: where they live, in what precision, and which of them must be stored."""

from collections.abc import Mapping
from itertools import chain
from typing import Any, TypeVar

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from trainable.models.plain import PlainCaptioner
from trainable.models.protocol import widened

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


def copy_of_buffers(model: nn.Module) -> dict[str, Tensor]:
    """On the CPU. Those that are not persistent are left out, as PyTorch does."""
    persistent = model.state_dict(keep_vars=True).keys()
    return {
        name: (widened(buffer) if buffer.is_floating_point() else buffer).detach().to("cpu", copy=True)
        for name, buffer in model.named_buffers()
        if name in persistent
    }


@torch.no_grad()
def load_tensors(model: nn.Module, tensors: Mapping[str, Any]) -> None:
    """Parameters or buffers, by name."""
    parameters = dict(model.named_parameters())
    for name, values in tensors.items():
        own = parameters[name] if name in parameters else model.get_buffer(name)
        if name in parameters or own.shape == values.shape:
            own.copy_(torch.as_tensor(values))
        else:  # a buffer may grow, as a queue does
            own.data = torch.as_tensor(values).to(own)
