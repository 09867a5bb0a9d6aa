"""What capsweep itself costs: starting, planning, scheduling and memory. It starts a private Ray.

python -m benchmarks.overheads [--json] [PART...]
"""

import argparse
import json
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil

from benchmarks.processes import api_seconds, command_seconds, in_fresh_process, peak_mb
from sweeps.request import Request
from trainable.store import Store

_TRIVIAL = {
    "data": {"demo": {"images": 20}},
    "base": {"size": "tiny", "train.max_epochs": 1, "text.max_words": 5},
}


def _write_seeds(folder: Path, name: str, count: int) -> str:
    sweep = _TRIVIAL | {"grid": {"seed": list(range(count))}, "metrics": ["bleu", "rouge", "cider"]}
    (folder / name).write_text(json.dumps(sweep))
    return name


def scheduling(folder: Path) -> dict[str, Any]:
    """Each trial trains, validates, decodes, scores and is mirrored to MLflow."""
    few = command_seconds(folder, "run", _write_seeds(folder, "few.yaml", 2), "--workspace", "few")
    many = command_seconds(folder, "run", _write_seeds(folder, "many.yaml", 202))
    return {
        "2_trials_seconds": few,
        "202_trials_seconds": many,
        "seconds_a_trial": round((many - few) / 200, 3),
        "finished_again_seconds": command_seconds(folder, "run", "many.yaml"),
        "api_202_trials_seconds": api_seconds(folder, "run", "many.yaml", "api"),
    }


def studies(folder: Path) -> dict[str, Any]:
    """50 studies of 4 trials."""
    grid = {"model": "butr", "train.batch_size": list(range(20, 70))}
    search = {"gradnorm.alpha": {"low": 0.5, "high": 4.0, "trials": 4}}
    sweep = _TRIVIAL | {"grid": grid, "search": search, "metrics": ["bleu", "rouge", "cider"]}
    (folder / "studies.yaml").write_text(json.dumps(sweep))
    return {"200_trials_seconds": command_seconds(folder, "run", "studies.yaml", "--workspace", "studies")}


def listing(folder: Path) -> dict[str, Any]:
    """5,000 trials, new and then finished: each record is a copy of one real trial's, with 30 epochs."""
    grid = {"planning": ["standard", "interleave"], "decode.beam": [1, 2, 3, 4, 5], "seed": list(range(500))}
    (folder / "large.yaml").write_text(json.dumps(_TRIVIAL | {"grid": grid}))
    options = ["large.yaml", "--workspace", "large"]
    command_seconds(
        folder,
        "train",
        *options,
        "--only",
        "planning=standard",
        "--only",
        "seed=0",
        "--only",
        "decode.beam=1",
    )
    found = {
        "help_seconds": command_seconds(folder, "--help"),
        "plan_new_seconds": command_seconds(folder, "plan", *options),
    }
    store, trials = (
        Store(folder / "large"),
        Request(folder / "large.yaml", folder / "large").planner.plan().trials,
    )
    record = trials[0].record
    for trial in trials:
        replace(record, key=trial.key, settings=trial.settings, history={"train": record.epochs * 30}).write(
            store
        )
    for verb in ("plan", "status"):
        found[f"{verb}_finished_seconds"] = command_seconds(folder, verb, *options)
        found[f"api_{verb}_finished_seconds"] = api_seconds(folder, verb, "large.yaml", "large")
    return found


def memory(folder: Path) -> dict[str, Any]:
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as readers:
        store, barrier = str(folder / "memory"), multiprocessing.Manager().Barrier(2)
        readers.submit(_make_features, store).result()
        shares = [
            share.result() for share in [readers.submit(_read_features, store, barrier) for _ in range(2)]
        ]
    beams = {
        f"{name}_beam_100_{images}_images_peak_mb": in_fresh_process(_decode, store, assigned, images)
        for name, assigned, sizes in (
            ("m2", {"model": "m2"}, (16, 96)),
            ("ort_sequential", {"model": "ort", "planning": "sequential"}, (8, 32)),  # the largest caches
        )
        for images in sizes
    }
    return {"features_mb": 2000 * 36 * 2048 * 2 // 10**6, "held_by_two_readers_mb": sum(shares)} | beams


def _make_features(store: str) -> Any:
    from benchmarks.workload import make_setup
    from trainable.registry.cells import resolve

    return make_setup(Store(store), resolve({"text.max_words": 19}), 2000).inputs


def _read_features(store: str, barrier: Any) -> int:
    from trainable.decoding.captioning import region_batches
    from trainable.registry.cells import resolve
    from trainable.training.stages import TrialSetup

    loader = TrialSetup(Store(store), resolve({}), _make_features(store)).split_loader("train")
    for _ in region_batches(loader):
        pass
    barrier.wait()
    held = sum(part.pss for part in psutil.Process().memory_maps() if part.path.endswith(".h5"))
    barrier.wait()
    return held // 10**6


def _decode(store: str, assigned: dict[str, Any], images: int) -> int:
    from benchmarks.workload import make_setup
    from trainable.decoding.captioning import Describer
    from trainable.device import tune_process
    from trainable.registry.cells import resolve

    tune_process()
    setup = make_setup(Store(store), resolve(assigned), 2000)
    model = setup.model(None).to(setup.device, setup.dtype).eval()
    Describer(model, setup.layout, 100, 5).split(setup.loader([str(image) for image in range(images)]))
    return peak_mb()


PARTS = {part.__name__: part for part in (scheduling, studies, listing, memory)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--json", action="store_true")
    options, results = parser.parse_args(), {}
    with tempfile.TemporaryDirectory() as folder:
        for name in options.parts or PARTS:
            results[name] = PARTS[name](Path(folder))
            if not options.json:
                print(name, results[name], flush=True)
    if options.json:
        print(json.dumps(results))


if __name__ == "__main__":
    main()
