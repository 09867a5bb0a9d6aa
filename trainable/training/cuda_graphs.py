"""Replays a step's kernels from a CUDA graph. These models are otherwise bound by launching them."""

from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor

_MOST_GRAPHS = 64


class Replayed:
    """Calls one function of tensors (or None), captured once for each set of shapes.

    It must not wait for the host, and calling it twice must leave what calling it once leaves. A result
    is valid until the next call.
    """

    def __init__(self) -> None:
        self._graphs: dict[Hashable, tuple[torch.cuda.CUDAGraph, list[Tensor | None], Tensor]] = {}
        self._pool: Any = torch.cuda.graph_pool_handle()
        self._stream = torch.cuda.Stream()

    def __call__(self, function: Callable[..., Tensor], *inputs: Tensor | None) -> Tensor:
        shapes = tuple(None if tensor is None else tensor.shape for tensor in inputs)
        if shapes not in self._graphs:
            if len(self._graphs) == _MOST_GRAPHS:
                return function(*inputs)
            self._graphs[shapes] = self._capture(
                function, [None if tensor is None else tensor.clone() for tensor in inputs]
            )
        graph, places, result = self._graphs[shapes]
        for place, tensor in zip(places, inputs, strict=True):
            if place is not None and tensor is not None:
                place.copy_(tensor)
        graph.replay()
        return result

    def _capture(
        self, function: Callable[..., Tensor], places: list[Tensor | None]
    ) -> tuple[torch.cuda.CUDAGraph, list[Tensor | None], Tensor]:
        graph = torch.cuda.CUDAGraph()
        self._stream.wait_stream(torch.cuda.current_stream())
        # The rehearsal must not use up random numbers, or a resumed run would draw others.
        with torch.random.fork_rng([torch.cuda.current_device()]), torch.cuda.stream(self._stream):
            function(*places)  # libraries set themselves up outside the capture
            self._stream.synchronize()
            graph.capture_begin(self._pool)
            try:
                result = function(*places)
            finally:
                graph.capture_end()
        torch.cuda.current_stream().wait_stream(self._stream)
        return graph, places, result
