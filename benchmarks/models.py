"""Training and decoding speed, through the real loop with its data loading. Needs only the core libraries.

python -m benchmarks.models [--json] [--wide] [--precision auto,fp32] [CASE...]
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache
from statistics import median
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.workload import make_setup
from trainable.decoding.captioning import Describer
from trainable.device import choose_device, describe, tune_process
from trainable.registry.cells import resolve
from trainable.store import Store
from trainable.training.stages import TrialSetup


@dataclass(frozen=True)
class Case:
    work: str  # train, self_critical or decode
    model: str
    images: tuple[int, int]  # on a CPU, on a GPU
    settings: dict[str, Any] = field(default_factory=dict)


def _decoding(beam: int) -> dict[str, Any]:
    return {"decode.beam": beam, "text.max_words": 11}  # 12 steps, since untrained weights never stop


CASES = {
    "butd-train": Case("train", "butd", (200, 4000)),
    "butr-train": Case("train", "butr", (160, 4000)),
    "m2-train": Case("train", "m2", (160, 3000)),
    "ort-train": Case("train", "ort", (150, 3000)),
    "butd-beam100": Case("decode", "butd", (16, 640), _decoding(100)),
    "butd-beam5": Case("decode", "butd", (250, 4000), _decoding(5)),
    "m2-beam100": Case("decode", "m2", (16, 640), _decoding(100)),
    "ort-beam5": Case("decode", "ort", (250, 4000), _decoding(5)),
    "m2-self-critical": Case(
        "self_critical", "m2", (40, 400), {"self_critical": "beam", "text.max_words": 19}
    ),
}
_VARIANTS: dict[str, dict[str, Any]] = {
    **{planning: {"planning": planning} for planning in ("interleave", "sequential", "multitask")},
    "subwords": {"vocab": 1000},
    "small": {"size": "small"},
    "tiny": {"size": "tiny"},
}
WIDE_CASES = {
    f"{model}-train-{name}": Case("train", model, (400 if "size" in settings else 100, 1500), settings)
    for model in ("butd", "butr", "m2", "ort")
    for name, settings in _VARIANTS.items()
} | {
    f"{model}-beam5-{name}": Case(
        "decode", model, (500 if "size" in settings else 50, 2000), _decoding(5) | settings
    )
    for model in ("butd", "ort")
    for name, settings in _VARIANTS.items()
}
_UNITS = {"train": "captions/s", "self_critical": "images/s", "decode": "images/s"}


def measure(store: Store, name: str, precision: str, repeats: int = 2) -> dict[str, Any]:
    case, on_gpu = (CASES | WIDE_CASES)[name], choose_device().type == "cuda"
    images = case.images[on_gpu]
    endless = {"train.max_epochs": 1000, "self_critical.max_epochs": 1000, "train.patience": 1000}
    settings = resolve({"model": case.model, "train.precision": precision, **endless, **case.settings})
    if on_gpu:
        torch.cuda.reset_peak_memory_stats()
    setup = make_setup(store, settings, images)
    passes = _decoding_passes(setup) if case.work == "decode" else _epochs(setup, case.work)
    next(passes)  # warms up
    seconds = median(next(passes) for _ in range(repeats))
    flops = images * _flops_per_image(store, name)
    result = {
        "case": name,
        "precision": str(setup.dtype).removeprefix("torch."),
        "rate": images * (5 if case.work == "train" else 1) / seconds,
        "unit": _UNITS[case.work],
        "share_of_matrix_rate": flops / seconds / matrix_rate(setup.dtype),
    }
    return result | ({"gpu_gib": torch.cuda.max_memory_allocated() / 2**30} if on_gpu else {})


class _NoCheckpoints:
    """They fall once in many thousand steps, and `benchmarks.gpu` times them within a whole epoch."""

    def latest(self) -> None:
        return None

    def save(self, *_: object) -> None:
        return None


def _epochs(setup: TrialSetup, stage: Any) -> Iterator[float]:
    training = setup.training(
        stage, None, _NoCheckpoints(), 1e9, validate=lambda: {"Bleu_4": 0.0, "CIDEr": 0.0}
    )
    for epochs in training.run():
        if epochs == training.position.epoch:
            yield training.position.history[-1]["seconds"]


def _decoding_passes(setup: TrialSetup) -> Iterator[float]:
    model = setup.model(None).to(setup.device, setup.dtype).eval()
    describer = Describer(model, setup.layout, setup.settings.decode_beam, setup.settings.decode_n_best)
    loader = setup.split_loader("train")
    while True:
        yield _seconds(lambda: describer.split(loader))


@cache
def _flops_per_image(store: Store, name: str) -> float:
    """In the matrix products that we really do, on one batch, with no arithmetic on padding."""
    case = (CASES | WIDE_CASES)[name]
    images = 1 if case.work == "decode" else 10 if case.work == "self_critical" else 20
    once = {"train.max_epochs": 1, "self_critical.max_epochs": 1}
    setup = _OnCpu(**vars(make_setup(store, resolve({"model": case.model, **case.settings, **once}), images)))
    with FlopCounterMode(display=False) as counter:
        next(_decoding_passes(setup) if case.work == "decode" else _epochs(setup, case.work), None)
    return counter.get_total_flops() / images


class _OnCpu(TrialSetup):
    @property
    def device(self) -> torch.device:
        return torch.device("cpu")


@cache
def matrix_rate(dtype: torch.dtype) -> float:
    """FLOP/s of a large product."""
    device = choose_device()
    size = 8192 if device.type == "cuda" else 2048
    first, second = torch.randn(2, size, size, device=device).to(dtype)
    return 2 * size**3 / min(_seconds(lambda: first @ second.T) for _ in range(8))


def _seconds(work: Callable[[], object]) -> float:
    wait = torch.cuda.synchronize if torch.cuda.is_available() else lambda: None
    wait()
    started = time.perf_counter()
    work()
    wait()
    return time.perf_counter() - started


def line(result: dict[str, Any]) -> str:
    memory = f", {result['gpu_gib']:.1f} GiB" if "gpu_gib" in result else ""
    return (
        f"{result['case']:22} {result['precision']:9} {result['rate']:9.1f} {result['unit']:11}"
        f"{result['share_of_matrix_rate']:5.0%} of the matrix rate{memory}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES | WIDE_CASES))
    parser.add_argument("--precision", default="auto,fp32")
    parser.add_argument("--wide", action="store_true", help="other layouts, subwords and sizes")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    tune_process()
    results = []
    with tempfile.TemporaryDirectory() as folder:
        for name in options.cases or (WIDE_CASES if options.wide else CASES):
            for precision in options.precision.split(","):
                results.append(measure(Store(folder), name, precision))
                if not options.json:
                    print(line(results[-1]), flush=True)
    rates = {
        result["precision"]: matrix_rate(getattr(torch, result["precision"])) / 1e9 for result in results
    }
    summary = {
        "device": describe(choose_device()),
        "matrix_gflops": {name: round(rate) for name, rate in rates.items()},
    }
    print(json.dumps(summary | {"results": results}) if options.json else summary)


if __name__ == "__main__":
    main()
