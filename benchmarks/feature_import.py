"""Time the import of features against the disk's own speed.

    python -m benchmarks.feature_import --images 4000 [--folder SCRATCH] [--json]

The inputs are synthetic, in COCO's shape: 36 × 2048 features an image. Each step runs
in a fresh process, so that its peak memory is its own. Files are dropped from the page cache before they are
read, and written ones are synced. "Disk" reads the same bytes and writes as many as the store holds, with no
other work. Linux only.
"""

import argparse
import base64
import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from benchmarks.processes import in_fresh_process, peak_mb
from trainable.corpus.captions import CaptionedImage
from trainable.corpus.features.feature_store import write_features
from trainable.corpus.features.importing import open_features
from trainable.workspace.digests import digest_files

REGIONS, WIDTH, SIZE = 36, 2048, (640, 480)
FEATURE_FORMATS = ("tsv", "hdf5", "npy", "npz")
BLOCK_BYTES = 1 << 22


def make_features(folder: Path, form: str, count: int) -> tuple[Path, Path | None]:
    """The paths of the features and, where they lie apart, of the boxes."""
    random = np.random.default_rng(0)
    # As in real bottom-up features, about three values in ten are zero.
    features = np.maximum(random.normal(0.5, 1, (REGIONS, WIDTH)), 0).astype(np.float32)
    boxes = np.sort(random.uniform(0, min(SIZE), (REGIONS, 4)), axis=1).astype(np.float32)
    if form == "tsv":
        encoded = [base64.b64encode(array.tobytes()) for array in (boxes, features)]
        row = b"%d\t%d\t%d\t" % (*SIZE, REGIONS) + b"\t".join(encoded)
        with (folder / "features.tsv").open("wb") as file:
            file.writelines(b"%d\t%b\r\n" % (number, row) for number in range(count))
        return folder / "features.tsv", None
    if form == "hdf5":
        with h5py.File(folder / "features.h5", "w") as store:
            for number in range(count):
                store[f"{number}_features"], store[f"{number}_boxes"] = features, boxes
        return folder / "features.h5", None
    for part, array in (("features", features), ("boxes", boxes)):
        (folder / part).mkdir()
        if form == "npz" and part == "features":
            np.savez_compressed(first := folder / part / "0.npz", feat=array)
        else:
            np.save(first := folder / part / "0.npy", array)
        for number in range(1, count):
            shutil.copyfile(first, first.with_stem(str(number)))
    return folder / "features", folder / "boxes"


def evict(files: list[Path]) -> None:
    os.sync()
    for path in files:
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def import_features(features: Path, boxes: Path | None, count: int, target: Path) -> None:
    images = [CaptionedImage(str(number), None, ("",), None, SIZE) for number in range(count)]
    write_features(target, open_features(features, boxes), images)
    with target.open("rb") as file:
        os.fsync(file.fileno())


def fingerprint(files: list[Path], cache: Path) -> None:
    os.environ["CAPSWEEP_CACHE"] = str(cache)
    digest_files(files)


def move_bytes(files: list[Path], written: int, target: Path) -> None:
    block = bytearray(BLOCK_BYTES)
    for path in files:
        with path.open("rb", buffering=0) as source:
            while source.readinto(block):
                pass
    with target.open("wb") as file:
        file.writelines(block[: written - start] for start in range(0, written, BLOCK_BYTES))
        file.flush()
        os.fsync(file.fileno())


def measured(work: Callable[..., object], *arguments: Any) -> dict[str, float]:
    start, cpu_start = time.perf_counter(), time.process_time()
    work(*arguments)
    return {
        "seconds": time.perf_counter() - start,
        "cpu_seconds": time.process_time() - cpu_start,
        "peak_mb": peak_mb(),
    }


def time_features(folder: Path, form: str, count: int) -> dict[str, Any]:
    features, boxes = make_features(folder, form, count)
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    store = folder / "store.h5"
    evict(files)
    hashing = in_fresh_process(measured, fingerprint, files, folder / "cache")
    evict(files)
    ours = in_fresh_process(measured, import_features, features, boxes, count, store)
    written = store.stat().st_size
    store.unlink()
    evict(files)
    disk = in_fresh_process(measured, move_bytes, files, written, store)
    input_mb = sum(path.stat().st_size for path in files) / 1e6
    others = {"disk_seconds": disk["seconds"], "hash_seconds": hashing["seconds"]}
    return {"format": form, "images": count, "input_mb": input_mb, **ours, **others}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--images", type=int, default=4000, help="images with features: 0.6 MB of disk each")
    parser.add_argument("--formats", nargs="+", choices=FEATURE_FORMATS, default=FEATURE_FORMATS)
    parser.add_argument("--folder", type=Path, help="scratch space on the disk to measure")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()

    results = []
    for form in options.formats:
        with tempfile.TemporaryDirectory(dir=options.folder) as folder:
            results.append(time_features(Path(folder), form, options.images))
    if options.json:
        print(json.dumps(results, indent=2))
        return
    columns = ("images", "input_mb", "seconds", "cpu_seconds", "disk_seconds", "hash_seconds", "peak_mb")
    print(f"{'format':10}" + "".join(f"{column:>14}" for column in columns))
    for result in results:
        cells = (f"{round(result[column], 1):,}" for column in columns)
        print(f"{result['format']:10}" + "".join(f"{cell:>14}" for cell in cells))


if __name__ == "__main__":
    main()
