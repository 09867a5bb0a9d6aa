"""Where and in what precision a model runs."""

import ctypes
import os
import platform
import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h


def choose_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def choose_dtype(device: torch.device, precision: str) -> torch.dtype:
    """`auto` is bf16 only where the hardware multiplies it: emulated bf16 is slower than fp32."""
    if precision == "auto":
        precision = "bf16" if multiplies_bf16(device) else "fp32"
    return torch.bfloat16 if precision == "bf16" else torch.float32


def multiplies_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    limit = os.environ.get("ONEDNN_MAX_CPU_ISA", "ALL").upper()
    allowed = any(name in limit for name in ("ALL", "DEFAULT", "BF16", "FP16", "AMX", "AVX10"))
    return bool(allowed and torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported())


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


def tune_process() -> None:
    """Process-wide settings for speed, made when a trial starts and never on import."""
    torch.backends.cuda.enable_cudnn_sdp(False)  # it builds a plan for each shape, and a search has thousands
    # oneDNN caches a kernel for each shape. This second cache, in front of its own, only holds more memory.
    os.environ.setdefault("LRU_CACHE_CAPACITY", "1")
    # glibc otherwise unmaps each large block when it is freed, and every step faults its pages in anew.
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def seed_generators(seed: int, device: torch.device) -> None:
    """Also Python's and NumPy's, which a user's model may draw from."""
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{platform.machine()} CPU, {torch.get_num_threads()} thread(s)"
