"""The throughput of whole trials side by side on one device, against one at a time."""

import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

import torch

from benchmarks.workload import make_setup
from trainable.decoding.outputs import generate_outputs
from trainable.device import tune_process
from trainable.registry.cells import resolve
from trainable.registry.registry import BUILT_IN
from trainable.settings.estimates import CorpusShape, cost_of
from trainable.store import Store
from trainable.training.checkpoints import Checkpoints
from trainable.workspace.paths import weights_path

FLICKR8K = (6000, 1000)  # images for training and for validation


def sharing(
    store: Store, assigned: dict[str, Any], images: tuple[int, int] = FLICKR8K, trials: int = 4
) -> dict[str, Any]:
    """Workers are reused and have one core each, as Ray's have."""
    make_setup(store, resolve(assigned), *images)
    with ProcessPoolExecutor(trials, get_context("spawn")) as workers:

        def together(keys: list[str]) -> tuple[float, int]:
            started = time.monotonic()
            running = [workers.submit(_trial, store.location, assigned, images, key) for key in keys]
            reserved = max(trial.result() for trial in running)
            return (time.monotonic() - started) / len(keys), reserved

        together([f"warm-{number}" for number in range(trials)])
        alone, reserved = min(together([key]) for key in ("first", "second"))
        shared, _ = together([f"shared-{number}" for number in range(trials)])
    return {
        "case": f"sharing-{assigned['model']}-{assigned['size']}",
        "seconds_alone": round(alone, 2),
        "seconds_shared": round(shared, 2),
        "gain": round(alone / shared, 2),
        "reserved_gib": round(reserved / 2**30, 1),
        "estimated_gib": round(
            cost_of(resolve(assigned), CorpusShape(), BUILT_IN.weights(assigned["model"])).gpu_bytes / 2**30,
            1,
        ),
    }


def _trial(location: str, assigned: dict[str, Any], images: tuple[int, int], key: str) -> int:
    tune_process()
    torch.set_num_threads(1)
    store = Store(location)
    setup = make_setup(store, resolve(assigned), *images)
    training = setup.training("train", None, Checkpoints(store, key), 600)
    for _ in training.run():
        pass
    store.write_arrays(weights_path(key), training.named_best_weights())
    generate_outputs(setup.trained_model(key), setup.layout, setup.settings, setup.split_loader("val"), None)
    store.delete(f"models/{key}")
    return torch.cuda.max_memory_reserved()
