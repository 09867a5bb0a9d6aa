"""True fp32 arithmetic, for results that must not depend on the hardware that computed them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """No autocast, and no TF32 or bf16 inside fp32 kernels. A GPU's convolutions use TF32 by default."""
    backends: Any = torch.backends
    switches = (backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul, backends.mkldnn.conv)
    reduced = [(each, each.fp32_precision) for each in switches if each.fp32_precision in ("tf32", "bf16")]
    try:
        for switch, _ in reduced:
            switch.fp32_precision = "ieee"
        with torch.autocast(device.type, enabled=False):
            yield
    finally:
        for switch, precision in reduced:
            switch.fp32_precision = "none"  # it may only have followed its backend's switch
            if switch.fp32_precision != precision:
                switch.fp32_precision = precision
