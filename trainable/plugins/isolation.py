"""A worker goes on to other trials, whose results must not depend on the switches that a plugin left on."""

import sys
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from functools import partial
from typing import Any


@contextmanager
def keeping_globals() -> Iterator[None]:
    """Restores the working folder and PyTorch's process-wide settings. It does not import PyTorch."""
    before = [value for value, _, _ in _switches()]
    try:
        with chdir("."):
            yield
    finally:
        for place, (value, usual, setter) in enumerate(_switches()):
            if value != (earlier := before[place] if before else usual):
                setter(earlier)


def _switches() -> list[tuple[Any, Any, Callable[[Any], Any]]]:
    """The value of each, its value in a new process, and how to set it."""
    if (torch := sys.modules.get("torch")) is None:
        return []
    threads, mkldnn = torch.get_num_threads(), torch.backends.mkldnn
    return [
        (torch.get_default_dtype(), torch.float32, torch.set_default_dtype),
        (torch.get_default_device(), torch.device("cpu"), torch.set_default_device),
        (torch.is_grad_enabled(), True, torch.set_grad_enabled),
        (threads, threads, torch.set_num_threads),
        (torch.are_deterministic_algorithms_enabled(), False, torch.use_deterministic_algorithms),
        (torch.is_anomaly_enabled(), False, torch.set_anomaly_enabled),
        *(
            (switch.fp32_precision, "none", partial(setattr, switch, "fp32_precision"))
            for switch in (torch.backends.cuda.matmul, mkldnn.matmul)
        ),
        (torch.backends.cudnn.benchmark, False, partial(setattr, torch.backends.cudnn, "benchmark")),
    ]
