"""The CUDA tests and every GPU figure, in under ten minutes. Needs the core libraries and pytest.

python -m benchmarks.gpu [--json]
"""

import argparse
import json
import multiprocessing
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import torch

from benchmarks.models import CASES, line, matrix_rate, measure
from benchmarks.workload import make_cell
from trainable.decoding.outputs import generate_outputs
from trainable.device import choose_device, describe, tune_process
from trainable.estimates import CorpusShape, estimate
from trainable.recipes import resolve
from trainable.records import weights_path
from trainable.store import Store
from trainable.training.checkpoints import Checkpoints

CUDA_TESTS = [f"tests/trainable/{folder}" for folder in ("models", "decoding", "training")]
_PACKED = 4
_FLICKR8K = (6000, 1000)


def coco_epoch(store: Store) -> dict[str, Any]:
    """BUTD over 400,000 captions, then validation on 3,000 images and the checkpoint."""
    cell = make_cell(store, resolve({"model": "butd"}), 80_000, 3000)
    training, seconds, started = (
        cell.training("train", None, Checkpoints(store, "coco"), 600),
        [],
        time.monotonic(),
    )
    for epochs in training.run():
        if epochs == len(seconds) + 1:
            seconds.append(round(time.monotonic() - started, 1))
            started = time.monotonic()
        if len(seconds) == 2:
            break
    return {"case": "butd-coco-epoch", "first_seconds": seconds[0], "second_seconds": seconds[1]}


def packing(store: Store, assigned: dict[str, Any]) -> dict[str, Any]:
    """Whole trials of Flickr8k's size in reused workers, one at a time and then side by side."""
    make_cell(store, resolve(assigned), *_FLICKR8K)
    with ProcessPoolExecutor(_PACKED, multiprocessing.get_context("spawn")) as workers:

        def wall(batches: list[list[str]]) -> tuple[float, float]:
            started, used = time.monotonic(), 0.0
            for keys in batches:
                trials = [workers.submit(_trial, store.location, assigned, key) for key in keys]
                used = max(used, *(trial.result() for trial in trials))
            return (time.monotonic() - started) / sum(map(len, batches)), used

        wall([[f"warm-{index}" for index in range(_PACKED)]])
        (alone, used), (packed, _) = (
            wall([["first"], ["second"]]),
            wall([[f"packed-{n}" for n in range(_PACKED)]]),
        )
    return {
        "case": f"packing-{assigned['model']}-{assigned['size']}",
        "seconds_alone": round(alone, 1),
        "gain": round(alone / packed, 2),
        "reserved_gib": round(used / 2**30, 1),
        "estimated_gib": round(estimate(resolve(assigned), CorpusShape()).gpu_bytes / 2**30, 1),
    }


def _trial(location: str, assigned: dict[str, Any], key: str) -> int:
    tune_process()
    store = Store(location)
    cell = make_cell(store, resolve(assigned), *_FLICKR8K)
    training = cell.training("train", None, Checkpoints(store, key), 600)
    for _ in training.run():
        pass
    store.write_arrays(weights_path(key), training.named_best_weights())
    generate_outputs(cell.trained_model(key), cell.layout, cell.settings, cell.split_loader("val"), None)
    store.delete(f"models/{key}")
    return torch.cuda.max_memory_reserved()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("There is no GPU here.")
    tests = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "--tb=line", *CUDA_TESTS], stdout=sys.stderr
    )
    tune_process()
    results = []

    def enter(result: dict[str, Any]) -> None:
        results.append(result)
        print(
            line(result) if "rate" in result else result,
            file=sys.stderr if options.json else sys.stdout,
            flush=True,
        )

    with tempfile.TemporaryDirectory() as folder:
        store = Store(folder)
        for name in CASES:
            for precision in ("bf16", "fp32"):
                enter(measure(store, name, precision))
        enter(coco_epoch(store))
        enter(packing(store, {"model": "butd", "size": "small", "train.max_epochs": 3}))
        enter(packing(store, {"model": "butd", "size": "paper", "train.max_epochs": 1}))
    summary = {"device": describe(choose_device()), "bf16_tflops": round(matrix_rate(torch.bfloat16) / 1e12)}
    print(json.dumps(summary | {"results": results}) if options.json else summary)
    sys.exit(tests.returncode)


if __name__ == "__main__":
    main()
