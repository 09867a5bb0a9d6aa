"""The CUDA tests and every GPU figure, sized for ten minutes. Needs the core libraries and pytest.

python -m benchmarks.gpu [--json] [PART...]
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from typing import Any

import torch

from benchmarks.models import CASES, line, matrix_rate, measure
from benchmarks.sharing import sharing
from benchmarks.workload import make_setup
from trainable.device import choose_device, describe, tune_process
from trainable.registry.cells import resolve
from trainable.store import Store
from trainable.training.checkpoints import Checkpoints

CUDA_TESTS = [f"tests/trainable/{folder}" for folder in ("models", "decoding", "training")]
Results = Iterator[dict[str, Any]]


def tests(store: Store) -> Results:
    command = [sys.executable, "-m", "pytest", "-q", "--tb=line", *CUDA_TESTS]
    yield {"case": "tests", "failed": subprocess.run(command, stdout=sys.stderr).returncode != 0}


def shared(store: Store) -> Results:
    yield sharing(store, {"model": "butd", "size": "small", "train.max_epochs": 3})
    yield sharing(store, {"model": "butd", "size": "paper", "train.max_epochs": 1})


def models(store: Store) -> Results:
    return (measure(store, name, precision) for name in CASES for precision in ("bf16", "fp32"))


def epoch(store: Store, images: int = 80_000, validation_images: int = 3000) -> Results:
    """BUTD over five captions an image, then validation and the checkpoint."""
    setup = make_setup(store, resolve({"model": "butd"}), images, validation_images)
    training = setup.training("train", None, Checkpoints(store, "coco"), 600)
    ends = [time.monotonic()]
    for epochs in training.run():
        if epochs == len(ends):
            ends.append(time.monotonic())
        if epochs == 2:
            break
    first, second = ends[1] - ends[0], ends[2] - ends[1]
    yield {"case": "butd-coco-epoch", "first_seconds": round(first, 1), "second_seconds": round(second, 1)}


PARTS = {"tests": tests, "sharing": shared, "models": models, "epoch": epoch}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    parts = ["sharing" if part == "packing" else part for part in options.parts]  # its name in 0.1.0
    if unknown := set(parts) - PARTS.keys():
        parser.error(f"there is no part {unknown.pop()}")
    if not torch.cuda.is_available():
        sys.exit("There is no GPU here.")
    tune_process()
    results, seconds = [], {}
    with tempfile.TemporaryDirectory() as folder:
        for name in parts or PARTS:
            started = time.monotonic()
            for result in PARTS[name](Store(folder)):
                results.append(result)
                text = line(result) if "rate" in result else result
                print(text, file=sys.stderr if options.json else sys.stdout, flush=True)
            seconds[name] = round(time.monotonic() - started)
    summary = {"device": describe(choose_device()), "bf16_tflops": round(matrix_rate(torch.bfloat16) / 1e12)}
    summary["seconds"] = seconds
    print(json.dumps(summary | {"results": results}) if options.json else summary)
    sys.exit(any(result.get("failed") for result in results))


if __name__ == "__main__":
    main()
