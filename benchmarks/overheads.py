"""What capsweep itself costs: starting, planning, scheduling, preparing, and memory. It starts a private Ray.

python -m benchmarks.overheads [--json] [PART...]
"""

import argparse
import json
import multiprocessing
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil

from sweeps.request import Request
from trainable.store import Store

_TRIVIAL = {
    "data": {"demo": {"images": 20}},
    "base": {"size": "tiny", "train.max_epochs": 1, "text.max_words": 5},
}


def _command(folder: Path, *arguments: str) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "sweeps", *arguments], cwd=folder, capture_output=True, check=True)
    return round(time.perf_counter() - started, 2)


def _write_seeds(folder: Path, name: str, count: int) -> str:
    sweep = _TRIVIAL | {"grid": {"seed": list(range(count))}, "metrics": ["bleu", "rouge", "cider"]}
    (folder / name).write_text(json.dumps(sweep))
    return name


def scheduling(folder: Path) -> dict[str, Any]:
    """Each trial trains, validates, decodes, scores and is mirrored to MLflow."""
    few = _command(folder, "run", _write_seeds(folder, "few.yaml", 2), "--workspace", "few")
    many = _command(folder, "run", _write_seeds(folder, "many.yaml", 202))
    return {
        "2_trials_seconds": few,
        "202_trials_seconds": many,
        "seconds_a_trial": round((many - few) / 200, 3),
        "finished_again_seconds": _command(folder, "run", "many.yaml"),
    }


def listing(folder: Path) -> dict[str, Any]:
    """5,000 trials, new and then finished: each record is a copy of one real trial's, with 30 epochs."""
    grid = {"planning": ["standard", "interleave"], "decode.beam": [1, 2, 3, 4, 5], "seed": list(range(500))}
    (folder / "large.yaml").write_text(json.dumps(_TRIVIAL | {"grid": grid}))
    options = ["large.yaml", "--workspace", "large"]
    _command(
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
        "help_seconds": _command(folder, "--help"),
        "plan_new_seconds": _command(folder, "plan", *options),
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
    return found | {
        f"{verb}_finished_seconds": _command(folder, verb, *options) for verb in ("plan", "status")
    }


def preparation(folder: Path) -> dict[str, Any]:
    """Tokenising, fitting 1,000 pieces and encoding with a plan, at COCO's size and at a tenth of it."""
    return {f"{images * 5}_captions": _fresh(_prepare_text, folder, images) for images in (12_340, 123_400)}


def _prepare_text(folder: Path, images: int) -> dict[str, Any]:
    from benchmarks.workload import random_captions
    from trainable.preparation.data_config import DataConfig
    from trainable.preparation.preparer import Preparer
    from trainable.preparation.sources import Sources
    from trainable.recipes import resolve

    class TextOnly(Preparer):
        _features_path = "store.json"  # `benchmarks.feature_import` times the features

    with (folder / "captions.csv").open("w") as file:
        file.write("image,caption\n")
        for part in range(0, images * 5, 10_000):
            captions = random_captions(min(10_000, images * 5 - part), seed=part)
            file.writelines(
                f"{index // 5}.jpg,{' '.join(words)}\n" for index, words in enumerate(captions, part)
            )
    started = time.process_time()
    preparer = TextOnly(
        Sources(DataConfig(captions=folder / "captions.csv")), Store(folder / f"text-{images}")
    )
    preparer.prepare([resolve({"vocab": 1000, "planning": "interleave", "tags": "idle"})], ["val"])
    return {"seconds": round(time.process_time() - started, 1), "peak_mb": _peak_mb()}


def memory(folder: Path) -> dict[str, Any]:
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as readers:
        store, barrier = str(folder / "memory"), multiprocessing.Manager().Barrier(2)
        readers.submit(_make_features, store).result()
        shares = [
            share.result() for share in [readers.submit(_read_features, store, barrier) for _ in range(2)]
        ]
    beams = {f"beam_100_{images}_images_peak_mb": _fresh(_decode, store, images) for images in (16, 96)}
    return {"features_mb": 2000 * 36 * 2048 * 2 // 10**6, "held_by_two_readers_mb": sum(shares)} | beams


def _make_features(store: str) -> Any:
    from benchmarks.workload import make_cell
    from trainable.recipes import resolve

    return make_cell(Store(store), resolve({"text.max_words": 19}), 2000).inputs


def _read_features(store: str, barrier: Any) -> int:
    from trainable.decoding.captioning import region_batches
    from trainable.recipes import resolve
    from trainable.training.stages import Cell

    loader = Cell(Store(store), resolve({}), _make_features(store)).split_loader("train")
    for _ in region_batches(loader):
        pass
    barrier.wait()
    held = sum(part.pss for part in psutil.Process().memory_maps() if part.path.endswith(".h5"))
    barrier.wait()
    return held // 10**6


def _decode(store: str, images: int) -> int:
    from trainable.decoding.captioning import Describer
    from trainable.device import tune_process
    from trainable.recipes import resolve
    from trainable.training.stages import Cell

    tune_process()
    cell = Cell(Store(store), resolve({"model": "m2"}), _make_features(store))
    model = cell.model(None).to(cell.device, cell.dtype).eval()
    Describer(model, cell.layout, 100, 5).split(cell.loader([str(image) for image in range(images)]))
    return _peak_mb()


def _fresh(function: Any, *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def _peak_mb() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1000


PARTS = {part.__name__: part for part in (scheduling, listing, preparation, memory)}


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
