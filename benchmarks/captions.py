"""Time the reading and splitting of captions in each format.

    python -m benchmarks.captions [--images 123000] [--formats coco csv ...] [--folder SCRATCH] [--json]

The captions are synthetic, five an image, as in COCO. Each reading runs in a fresh process, so that its peak
memory is its own. The files are in the page cache.
"""

import argparse
import csv
import json
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.processes import in_fresh_process, peak_mb
from trainable.corpus.captions import read_captions
from trainable.corpus.splits import assign_splits

FORMATS = ("coco", "karpathy", "list", "dictionary", "jsonl", "parquet", "csv", "cells", "token", "sidecars")
EACH = 5


def images(count: int) -> Iterator[tuple[int, str, list[str]]]:
    for n in range(count):
        texts = [f"A man riding a red motor bike on dirt road {EACH * n + turn}." for turn in range(EACH)]
        yield n, f"COCO_val2014_{n:012d}.jpg", texts


def records(count: int) -> Iterator[dict[str, Any]]:
    return ({"file_name": name, "text": text} for _, name, texts in images(count) for text in texts)


def as_json(form: str, count: int) -> Any:
    if form == "coco":
        described = [
            {"id": n, "file_name": name, "width": 640, "height": 480} for n, name, _ in images(count)
        ]
        annotations = [
            {"image_id": n // EACH, "id": n, "caption": row["text"]} for n, row in enumerate(records(count))
        ]
        return {"images": described, "annotations": annotations}
    if form == "karpathy":
        return {
            "images": [
                {"cocoid": n, "imgid": n, "filename": name, "filepath": "val2014", "split": "train"}
                | {
                    "sentences": [
                        {"tokens": raw.split(), "raw": raw, "imgid": n, "sentid": n} for raw in texts
                    ]
                }
                for n, name, texts in images(count)
            ]
        }
    return list(records(count)) if form == "list" else {n: texts for n, _, texts in images(count)}


def write(path: Path, form: str, count: int) -> None:
    if form == "parquet":
        import pyarrow.parquet

        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(list(records(count))), path)
    elif form == "sidecars":
        path.mkdir()
        for _, name, texts in images(count):
            (path / name).touch()
            (path / name).with_suffix(".txt").write_text("\n".join(texts))
    else:
        with path.open("w", newline="") as file:
            if form == "jsonl":
                file.writelines(f"{json.dumps(record)}\n" for record in records(count))
            elif form == "token":
                file.writelines(f"{row['file_name']}#0\t{row['text']}\n" for row in records(count))
            elif form == "csv":
                csv.writer(file).writerows([("image", "caption"), *(row.values() for row in records(count))])
            elif form == "cells":
                csv.writer(file).writerows([("image", "captions"), *(row[1:] for row in images(count))])
            else:
                file.write(json.dumps(as_json(form, count)))


def read(path: Path) -> dict[str, float]:
    start, cpu_start = time.perf_counter(), time.process_time()
    corpus = assign_splits(read_captions([path]), {})
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
    captions = sum(len(image.captions) for split in corpus.splits.values() for image in split)
    return {"captions": captions, "seconds": seconds, "cpu_seconds": cpu_seconds, "peak_mb": peak_mb()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--images", type=int, default=123_000)
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    parser.add_argument("--folder", type=Path, help="scratch space")
    parser.add_argument("--json", action="store_true")
    options, results = parser.parse_args(), []
    for form in options.formats:
        with tempfile.TemporaryDirectory(dir=options.folder) as folder:
            path = Path(folder, f"captions.{form}")
            in_fresh_process(write, path, form, options.images)  # a child inherits its parent's peak memory
            result = in_fresh_process(read, path)
        results.append({"format": form, **result})
        if not options.json:
            print(
                f"{form:12}",
                *(f"{name} {round(value, 1):<11,}" for name, value in result.items()),
                flush=True,
            )
    if options.json:
        print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
