"""Time the import of features against the disk's own speed, and the reading of captions.

    python -m benchmarks.feature_import --images 4000 --captioned 123000 [--folder SCRATCH] [--json]

The inputs are synthetic, in COCO's shape: 36 × 2048 features and five captions an image. Each step runs
in a fresh process, so that its peak memory is its own. Files are dropped from the page cache before they are
read, and written ones are synced. "Disk" reads the same bytes and writes as many as the store holds, with no
other work. Linux only.
"""

import argparse
import base64
import csv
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
from trainable.corpus.captions import CaptionedImage, read_captions
from trainable.corpus.features.feature_store import write_features
from trainable.corpus.features.importing import open_features
from trainable.corpus.splits import assign_splits
from trainable.workspace.digests import digest_files

REGIONS, WIDTH, SIZE = 36, 2048, (640, 480)
FEATURE_FORMATS = ("tsv", "hdf5", "npy", "npz")
CAPTION_FORMATS = ("coco", "karpathy", "csv", "token")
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


def make_captions(path: Path, form: str, count: int) -> None:
    text = "A man riding a red motor bike on dirt road {}."
    files = {number: f"COCO_val2014_{number:012d}.jpg" for number in range(count)}
    rows = [(number, turn, text.format(5 * number + turn)) for number in files for turn in range(5)]
    with path.open("w", newline="") as file:
        if form == "coco":
            images = [{"id": n, "file_name": name, "width": 640, "height": 480} for n, name in files.items()]
            annotations = [{"image_id": n, "id": 5 * n + turn, "caption": raw} for n, turn, raw in rows]
            file.write(json.dumps({"images": images, "annotations": annotations}))
        elif form == "karpathy":
            sentences = [{"tokens": raw.split(), "raw": raw, "imgid": n, "sentid": n} for n, _, raw in rows]
            images = [
                {"cocoid": n, "filename": name, "split": "train", "sentences": sentences[5 * n : 5 * n + 5]}
                for n, name in files.items()
            ]
            file.write(json.dumps({"images": images}))
        elif form == "csv":
            csv.writer(file).writerows([("image", "caption"), *((files[n], raw) for n, _, raw in rows)])
        else:
            file.writelines(f"{files[n]}#{turn}\t{raw}\n" for n, turn, raw in rows)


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


def read_corpus(path: Path) -> None:
    assign_splits(read_captions([path]), {})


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


def time_captions(folder: Path, form: str, count: int) -> dict[str, Any]:
    path = folder / "captions"
    in_fresh_process(make_captions, path, form, count)  # a child inherits its parent's peak memory
    ours = in_fresh_process(measured, read_corpus, path)
    return {"format": form, "images": count, "input_mb": path.stat().st_size / 1e6, **ours}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--images", type=int, default=4000, help="images with features: 0.6 MB of disk each")
    parser.add_argument("--captioned", type=int, default=123_000, help="images with captions")
    formats = FEATURE_FORMATS + CAPTION_FORMATS
    parser.add_argument("--formats", nargs="+", choices=formats, default=formats)
    parser.add_argument("--folder", type=Path, help="scratch space on the disk to measure")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()

    results = []
    for form in options.formats:
        with tempfile.TemporaryDirectory(dir=options.folder) as folder:
            if form in FEATURE_FORMATS:
                results.append(time_features(Path(folder), form, options.images))
            else:
                results.append(time_captions(Path(folder), form, options.captioned))
    if options.json:
        print(json.dumps(results, indent=2))
        return
    columns = ("images", "input_mb", "seconds", "cpu_seconds", "disk_seconds", "hash_seconds", "peak_mb")
    print(f"{'format':10}" + "".join(f"{column:>14}" for column in columns))
    for result in results:
        cells = (f"{round(result[column], 1):,}" if column in result else "" for column in columns)
        print(f"{result['format']:10}" + "".join(f"{cell:>14}" for cell in cells))


if __name__ == "__main__":
    main()
