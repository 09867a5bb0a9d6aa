"""Planning and preparing a corpus of COCO's size, and of a tenth of it, from files as a user has them.

    python -m benchmarks.preparation [--images 123400] [--json]

Each image has a file of features and one of boxes. They are tiny: `benchmarks.feature_import` times their
bytes, and `benchmarks.annotation` the parser.
"""

import argparse
import io
import json
import os
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.processes import command_seconds, in_fresh_process, peak_mb
from benchmarks.workload import random_captions

_SWEEP = {
    "data": {"captions": "captions.csv", "features": "features", "boxes": "boxes"},
    "base": {"vocab": 1000, "planning": "interleave", "tags": "idle"},
    "metrics": ["bleu", "cider"],
}
_SETTLING_SECONDS = 2.1  # younger files are read again by every command


def write_corpus(folder: Path, images: int) -> None:
    with (folder / "captions.csv").open("w") as file:
        file.write("image,caption\n")
        captions = enumerate(random_captions(5 * images))
        file.writelines(f"{index // 5}.jpg,{' '.join(words)}\n" for index, words in captions)
    np.save(content := io.BytesIO(), np.array([[0, 0, 1, 1]], np.float32))
    for part in ("features", "boxes"):
        (folder / part).mkdir()
        for image in range(images):
            (folder / part / f"{image}.npy").write_bytes(content.getvalue())
    (folder / "sweep.yaml").write_text(json.dumps(_SWEEP))
    (folder / "large.yaml").write_text(json.dumps(_SWEEP | {"grid": {"seed": list(range(5000))}}))
    time.sleep(_SETTLING_SECONDS)


def prepare(folder: Path) -> dict[str, Any]:
    from sweeps.request import Request
    from sweeps.scheduling.jobs import Jobs
    from trainable.syntax.annotators.dispatch import LocalWorkers

    os.environ["CAPSWEEP_CACHE"] = str(folder / "cache")
    started, planner = time.perf_counter(), Request(folder / "sweep.yaml", folder / "workspace").planner
    Jobs(planner, LocalWorkers()).prepare(planner.plan().trials)
    return {"prepare_seconds": round(time.perf_counter() - started, 1), "peak_mb": peak_mb()}


def measure(folder: Path, images: int) -> dict[str, Any]:
    in_fresh_process(write_corpus, folder, images)
    return {
        "images": images,
        "first_plan_seconds": command_seconds(folder, "plan", "sweep.yaml"),
        **in_fresh_process(prepare, folder),
        "later_plan_seconds": command_seconds(folder, "plan", "sweep.yaml"),
        "plan_5000_trials_seconds": command_seconds(folder, "plan", "large.yaml"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=123_400)
    parser.add_argument("--json", action="store_true")
    options, results = parser.parse_args(), []
    for images in (options.images // 10, options.images):
        with tempfile.TemporaryDirectory() as folder:
            results.append(measure(Path(folder), images))
        if not options.json:
            print(results[-1], flush=True)
    if options.json:
        print(json.dumps(results))


if __name__ == "__main__":
    main()
