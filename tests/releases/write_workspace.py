"""Writes the archive that the tests of upgrades open. Run it with a released capsweep first on the path.

python tests/releases/write_workspace.py EMPTY_FOLDER tests/releases/format-1.tar.xz
"""

import json
import os
import re
import sys
import tarfile
from pathlib import Path

import h5py
import numpy as np

import sweeps
from trainable.corpus.demo import write_demo

NARROW = {"size": "tiny", "net.width": 16, "net.embedding": 8, "net.attention": 8, "net.feedforward": 16}
BASE = NARROW | {
    "train.max_epochs": 3,
    "train.lr": 0.03,
    "train.batch_size": 20,
    "self_critical.max_epochs": 1,
}
DEMO = {"demo": {"images": 120}}
FILES = {"captions": "captions.json", "features": "features.h5"}
SWEEPS = {
    # Results that are right.
    "whole": {
        "data": DEMO,
        "grid": {"self_critical": "greedy", "seed": [0, 1]},
        "search": {"train.lr": {"low": 0.01, "high": 0.05, "trials": 3}},
    },
    "pairs": {"data": DEMO, "grid": {"heldout": 1, "planning": "interleave", "vocab": 50}},
    "first": {"data": FILES | {"splits": {"test": "first.txt"}}, "grid": {"model": ["butd", "m2"]}},
    "second": {"data": FILES | {"splits": {"test": "second.txt"}}, "grid": {"model": ["butd", "m2"]}},
    # Results that are not.
    "stalled": {"data": DEMO, "grid": {"train.lr": 1e-9, "train.patience": 1}},
    "dropout": {"data": DEMO, "grid": {"net.dropout": 0.2, "self_critical": "greedy"}},
    "cropped": {"data": FILES | {"features": "grids.h5"}, "grid": {"model": ["butd", "m2"]}},
    "leaking": {
        "data": FILES | {"annotations": "missed.conllu", "pairs": {"pets": "black pet"}}
        | {"synonyms": {"pet": ["cat", "dog"]}},
        "grid": {"heldout": "pets"},
    },
}  # fmt: skip


def write_project():
    write_demo(Path(), 120)
    tested = [
        image["cocoid"]
        for image in json.loads(Path("captions.json").read_text())["images"]
        if image["split"] == "test"
    ]
    Path("first.txt").write_text("".join(f"{image}\n" for image in tested[:10]))
    Path("second.txt").write_text("".join(f"{image}\n" for image in tested[10:]))
    with h5py.File("grids.h5", "w") as file:
        for image in range(120):
            file[str(image)] = np.full((8, 8, 2), image % 5, np.float16)
    # A parser that gets this lemma wrong misses "black cat".
    Path("missed.conllu").write_text(
        re.sub(r"\tcat\tcat\t", "\tcat\tkitty\t", Path("annotations.conllu").read_text())
    )
    Path("annotations.conllu").unlink()
    for name, sweep in SWEEPS.items():
        Path(f"{name}.yaml").write_text(json.dumps(sweep | {"base": BASE, "metrics": ["bleu", "cider"]}))


def main(folder, archive):
    os.chdir(folder)
    write_project()
    for name in SWEEPS:
        sweeps.run(f"{name}.yaml", test=name in ("whole", "first", "second"))
        if name == "first":  # before the second sweep scores the same trials
            sweeps.report("first.yaml", test=True).to_json("first-test.json")
    sweeps.run("whole.yaml")  # its manifest then names no test scores
    for name in SWEEPS:
        sweeps.status(f"{name}.yaml").to_json(f"{name}-status.json")
    with tarfile.open(archive, "w:xz") as tar:
        tar.add(".", filter=lambda entry: None if re.search("/(mlflow|reports)$", entry.name) else entry)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]).resolve())
