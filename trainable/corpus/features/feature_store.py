"""All images' regions in one HDF5 file, laid out so that every process on a node maps the same pages."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from trainable.corpus.captions import CaptionedImage
from trainable.corpus.features.regions import (
    FeatureSource,
    ImageRegions,
    check_shape,
    check_values,
    half_precision,
    missing_error,
)
from trainable.errors import DamagedError, InputError
from trainable.progress import SILENT, Progress
from trainable.workspace.cache import Stamps, remembered

# HDF5 keeps its metadata in a first block of this size, and puts the first dataset straight after it.
_FEATURES_START = 1 << 16
_CHECKSUM = "crc32"
_BLOCK_BYTES = 1 << 24


class FeatureStore:
    """Image `i` owns rows `offsets[i]` to `offsets[i + 1]` of `features` and of `boxes`."""

    def __init__(self, path: Path) -> None:
        with h5py.File(path, "r", locking=False) as file:
            self.ids: list[str] = file["ids"].asstr()[()].tolist()
            self.offsets: NDArray[np.int64] = file["offsets"][()]
            self.features: NDArray[np.float16] = _mapped(path, file["features"])
            self.boxes: NDArray[np.float32] | None = _mapped(path, file["boxes"]) if "boxes" in file else None
            self.checksum: int | None = file.attrs.get(_CHECKSUM)  # store format 1 has none
        self._row_of = {name: row for row, name in enumerate(self.ids)}

    def rows(self, ids: Iterable[str]) -> NDArray[np.int64]:
        return np.array([self._row_of[name] for name in ids], np.int64)


def open_feature_store(path: Path, needs_checksum: bool = True) -> FeatureStore:
    """Checked against its checksum, which a machine does again only if the file has been touched."""
    stamps = Stamps(lambda: [path])
    try:
        store = _opened(path, stamps.state)
    except (OSError, KeyError, ValueError, TypeError, RuntimeError) as error:
        raise DamagedError(path, "it cannot be read as HDF5") from error

    def checksum() -> int:
        total = 0
        with path.open("rb", buffering=0) as file:  # through the mapping, it would fill this process's memory
            file.seek(_FEATURES_START)
            for start in range(0, store.features.nbytes, _BLOCK_BYTES):
                total = zlib.crc32(file.read(min(_BLOCK_BYTES, store.features.nbytes - start)), total)
        return _with_index(total, store.ids, store.offsets, b"" if store.boxes is None else store.boxes)

    if (needs_checksum or store.checksum is not None) and store.checksum != remembered(
        _CHECKSUM, checksum, stamps
    ):
        raise DamagedError(path, "its checksum is wrong")
    return store


@lru_cache(maxsize=2)
def _opened(path: Path, state: str) -> FeatureStore:
    return FeatureStore(path)


def _with_index(checksum: int, ids: Sequence[str], offsets: NDArray[np.int64], boxes: Any) -> int:
    for part in ("\0".join(ids).encode(), offsets.data, boxes):
        checksum = zlib.crc32(part, checksum)
    return checksum


def _mapped(path: Path, dataset: h5py.Dataset) -> NDArray[Any]:
    return np.memmap(path, dataset.dtype, "r", dataset.id.get_offset(), dataset.shape)


def write_features(
    path: Path, source: FeatureSource, images: Sequence[CaptionedImage], progress: Progress = SILENT
) -> None:
    """One pass over `source`, in its own order, holding one image's features at a time."""
    ids, counts, boxes, width, checksum = [], [0], bytearray(), 0, 0
    try:
        with h5py.File(path, "w", meta_block_size=_FEATURES_START) as file:
            # A contiguous dataset needs its shape up front, and ours is known only at the end. So the rows
            # go where HDF5 will put them, and the dataset is declared over them: nothing is written twice.
            with path.open("r+b") as rows:
                rows.seek(_FEATURES_START)
                for regions in checked_regions(source.read(images, progress), images):
                    halves = half_precision(regions.features)
                    rows.write(halves.data)
                    checksum = zlib.crc32(halves.data, checksum)
                    ids.append(regions.id)
                    count, width = regions.features.shape
                    counts.append(count)
                    if regions.boxes is not None:
                        boxes += regions.boxes.astype(np.float32, copy=False).tobytes()
            _declare_features(file, (sum(counts), width))
            file["offsets"] = offsets = np.cumsum(counts, dtype=np.int64)
            if boxes:
                file["boxes"] = np.frombuffer(boxes, np.float32).reshape(-1, 4)
            file.create_dataset("ids", data=ids, dtype=h5py.string_dtype())
            file.attrs[_CHECKSUM] = _with_index(checksum, ids, offsets, boxes)
    except BaseException:
        path.unlink(missing_ok=True)
        raise


def _declare_features(file: h5py.File, shape: tuple[int, int]) -> None:
    layout = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    layout.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    layout.set_fill_time(h5py.h5d.FILL_TIME_NEVER)
    half = h5py.h5t.py_create(np.dtype(np.float16))
    start = h5py.h5d.create(file.id, b"features", half, h5py.h5s.create_simple(shape), layout).get_offset()
    if start != _FEATURES_START:
        raise RuntimeError(f"HDF5 {h5py.version.hdf5_version} put the features at byte {start}.")


def checked_regions(
    stream: Iterable[ImageRegions], images: Sequence[CaptionedImage]
) -> Iterator[ImageRegions]:
    """The same regions, once they are known to be fit for training."""
    awaited = dict.fromkeys(image.id for image in images)
    first: ImageRegions | None = None
    for regions in stream:
        place = f"{regions.origin} (image {regions.id})" if regions.origin else f"Image {regions.id}"
        features, boxes = regions.features, regions.boxes
        if regions.id not in awaited:
            raise InputError(f"{place} has features twice, or was not asked for. Give each image's once.")
        del awaited[regions.id]
        check_shape(place, features.shape)
        first = first or regions
        if features.shape[1] != first.features.shape[1]:
            raise InputError(
                f"{place}: the features are {features.shape[1]:,} wide, but those of image {first.id} are "
                f"{first.features.shape[1]:,} wide. Extract all features with one model."
            )
        box_count = 0 if boxes is None else len(boxes)
        if box_count != (0 if first.boxes is None else len(features)):
            raise InputError(
                f"{place} has {len(features)} regions and {box_count} boxes. "
                "Give features and boxes from one extraction."
            )
        check_values(place, features)
        yield regions
    if awaited or first is None:
        raise missing_error("The source", "features", list(awaited), len(images))
