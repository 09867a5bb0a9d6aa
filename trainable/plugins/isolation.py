"""A worker goes on to other trials, whose results must not depend on the switches that a plugin left on."""

import sys
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from functools import partial
from typing import Any

import numpy as np


@contextmanager
def keeping_globals() -> Iterator[None]:
    """Restores the working folder and PyTorch's process-wide settings. It does not import PyTorch."""
    before = [value for value, _, _ in _switches()]
    try:
        with chdir("."), np.errstate():
            yield
    finally:
        for place, (value, usual, setter) in enumerate(_switches()):
            if value != (earlier := before[place] if before else usual):
                setter(earlier)


def _switches() -> list[tuple[Any, Any, Callable[[Any], Any]]]:
    """The value of each, its value in a new process, and how to set it."""
    if (torch := sys.modules.get("torch")) is None:
        return []
    threads, backends = torch.get_num_threads(), torch.backends

    def set_precision(precisions: tuple[str, str]) -> None:
        torch.set_float32_matmul_precision("high" if "tf32" in precisions else "highest")  # the older switch
        backends.cuda.matmul.fp32_precision, backends.mkldnn.matmul.fp32_precision = precisions

    flags = [
        (backends.mkldnn, "enabled", True),
        (backends.cudnn, "enabled", True),
        (backends.cudnn, "benchmark", False),
        (backends.cudnn, "deterministic", False),
    ]
    return [
        (torch.get_default_dtype(), torch.float32, torch.set_default_dtype),
        (torch.get_default_device(), torch.device("cpu"), torch.set_default_device),
        (torch.is_grad_enabled(), True, torch.set_grad_enabled),
        (threads, threads, torch.set_num_threads),
        (torch.are_deterministic_algorithms_enabled(), False, torch.use_deterministic_algorithms),
        (torch.is_anomaly_enabled(), False, torch.set_anomaly_enabled),
        (
            (backends.cuda.matmul.fp32_precision, backends.mkldnn.matmul.fp32_precision),
            ("none", "none"),
            set_precision,
        ),
        (backends.cuda.flash_sdp_enabled(), True, backends.cuda.enable_flash_sdp),
        (backends.cuda.mem_efficient_sdp_enabled(), True, backends.cuda.enable_mem_efficient_sdp),
        *((getattr(owner, name), usual, partial(setattr, owner, name)) for owner, name, usual in flags),
    ]
