"""A plugin's plain `nn.Module` in capsweep's loop, beside the same module in a bare PyTorch loop.

python -m benchmarks.plain_model [--precision bf16,fp32] [--json]

Both sides read the same memory-mapped features through capsweep's loader, and take turns. The bare loop
shuffles captions, pads each batch to its longest, and uses autocast, `cross_entropy` and fused Adam.
On a CPU both use one thread, and times are processor time, so that other work on the machine does not count.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from benchmarks.workload import make_setup
from trainable.device import tune_process
from trainable.models.inputs import Regions
from trainable.preparation.prepared import read_sequences
from trainable.registry.cells import resolve
from trainable.registry.reading import Plugins
from trainable.store import Store
from trainable.training.checkpoints import Checkpoints
from trainable.training.stages import TrialSetup

PLUGIN = Path(__file__).parents[1] / "examples/my_idea.py"
_ROUNDS = 3


def capsweep_epoch(setup: TrialSetup) -> Callable[[], object]:
    checkpoints = Checkpoints(setup.store, "benchmark")
    checkpoints.save = lambda *arguments: None
    training = setup.training("train", None, checkpoints, 1e9, lambda: {"Bleu_4": 0.0, "CIDEr": 0.0})
    steps = training.run()
    return lambda: next(done for done in steps if done == int(done))


def bare_epoch(setup: TrialSetup) -> Callable[[], object]:
    network = setup.model(None).network.to(setup.device)
    optimizer = torch.optim.Adam(network.parameters(), 1e-4, fused=True)
    loader, sequences = (
        setup.split_loader("train"),
        read_sequences(setup.store, setup.inputs.sequences["train"]),
    )
    size, random = setup.settings.train_batch_size, np.random.default_rng(0)

    def epoch() -> float:
        order = random.permutation(len(sequences.images))
        for batch in np.split(order, range(size, len(order), size)):
            regions, tokens = loader(sequences.images[batch]), loader.send(sequences.padded(batch))
            with torch.autocast(setup.device.type, torch.bfloat16, enabled=setup.dtype == torch.bfloat16):
                logits = network(Regions(regions.features, regions.boxes, regions.mask), tokens[:, :-1])
                loss = torch.nn.functional.cross_entropy(
                    logits.flatten(0, 1), tokens[:, 1:].flatten(), ignore_index=0
                )
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        return loss.item()

    return epoch


def measure(width: int, precision: str, images: int) -> dict[str, object]:
    registry = Plugins([PLUGIN]).registry
    endless = {"train.max_epochs": 1000, "train.patience": 1000, "train.clip": None}
    settings = resolve(
        {"model": "gru", "gru.width": width, "train.precision": precision, **endless}, registry
    )
    with tempfile.TemporaryDirectory() as folder:
        setup = replace(make_setup(Store(folder), settings, images), registry=registry)
        captions = len(read_sequences(setup.store, setup.inputs.sequences["train"]).images)
        sides = {"capsweep": capsweep_epoch(setup), "bare": bare_epoch(setup)}
        clock = time.perf_counter if setup.device.type == "cuda" else time.process_time
        seconds = dict.fromkeys(sides, 0.0)
        for number in range(1 + _ROUNDS):  # the first warms up
            for name, epoch in sides.items():
                started = clock()
                epoch()
                seconds[name] += (clock() - started) * bool(number)
    rates = {
        f"{name}_captions_per_second": round(_ROUNDS * captions / spent) for name, spent in seconds.items()
    }
    return {
        "width": width,
        "precision": precision,
        **rates,
        "ratio": round(seconds["bare"] / seconds["capsweep"], 2),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--precision", default="bf16,fp32")
    parser.add_argument("--widths", type=int, nargs="+", default=[64, 256, 1024])
    parser.add_argument("--images", type=int, default=160)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    tune_process()
    torch.set_num_threads(1)
    cases = [(width, precision) for precision in options.precision.split(",") for width in options.widths]
    found = [measure(width, precision, options.images) for width, precision in cases]
    print(json.dumps(found) if options.json else "\n".join(map(str, found)))


if __name__ == "__main__":
    main()
