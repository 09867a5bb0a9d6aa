"""Arrays stored by image: in one HDF5 file, or in a folder of .npy and .npz files."""

import io
import math
import os
import zipfile
import zlib
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from tokenize import TokenError
from typing import Any, Literal

import h5py
import numpy as np
from numpy.lib.format import read_array
from numpy.typing import NDArray

from trainable.corpus.features.regions import MAX_FEATURE_WIDTH, MAX_REGIONS, check_shape
from trainable.corpus.image_ids import by_image_id
from trainable.errors import InputError

Part = Literal["features", "boxes"]
# What was asked for, plus the image's SIDES where they are stored with its boxes.
Arrays = dict[str, NDArray[Any]]

SIDES = ("image_w", "image_h")
_MAX_THREADS, _FILES_AT_ONCE = 8, 16
_MAX_FILE_BYTES = MAX_REGIONS * MAX_FEATURE_WIDTH * 8
_NPZ_NAMES = {"features": ("feat", "features", "feats", "x"), "boxes": ("boxes", "bbox", "box")}


class ArrayFolder:
    def __init__(self, location: Path, files: Sequence[str]) -> None:
        self.location = location
        self.entries = by_image_id(files)
        self._first = files[0]

    def file(self, entry: str) -> Path:
        return Path(entry)

    def holds_boxes(self) -> bool:
        """Whether boxes are stored beside the features."""
        return "boxes" in _read_arrays(self._first, ["features", "boxes"], must_exist=False)

    def load(self, entries: Sequence[str], parts: Sequence[Part]) -> Iterator[Arrays]:
        """The `parts` of each entry. An array without a name of its own is the first part."""

        def read(batch: Sequence[str]) -> list[Arrays]:
            return [_read_arrays(entry, parts) for entry in batch]

        # Reading and inflating release the interpreter's lock, and inflating is most of the work.
        count = min(os.cpu_count() or 1, _MAX_THREADS)
        with ThreadPoolExecutor(count) as threads:
            starts = range(0, len(entries), _FILES_AT_ONCE)
            reads = (threads.submit(read, entries[start : start + _FILES_AT_ONCE]) for start in starts)
            ahead = deque(islice(reads, count + 1))
            while ahead:
                yield from ahead.popleft().result()
                ahead.extend(islice(reads, 1))


class Hdf5File:
    """SynCap's layout has a dataset "ID" for each image; M2's has "ID_features" and "ID_boxes"."""

    def __init__(self, location: Path) -> None:
        self.location = location
        with self._opened() as file:
            self._names = set(file)
        suffixes = ("_features", "_boxes")
        stems = {name.rpartition("_")[0] if name.endswith(suffixes) else name for name in self._names}
        self.entries = by_image_id(sorted(stems))

    def file(self, entry: str) -> Path:
        return self.location

    def holds_boxes(self) -> bool:
        return any(name.endswith("_boxes") for name in self._names)

    def load(self, entries: Sequence[str], parts: Sequence[Part]) -> Iterator[Arrays]:
        with self._opened() as file:
            for entry in entries:
                yield {part: self._array(file, entry, part, is_first=part == parts[0]) for part in parts}

    def _array(self, file: h5py.File, entry: str, part: Part, is_first: bool) -> NDArray[Any]:
        name = entry if is_first and f"{entry}_{part}" not in self._names else f"{entry}_{part}"
        dataset = file[name] if name in self._names else None
        if not isinstance(dataset, h5py.Dataset) or dataset.shape is None:
            raise InputError(
                f'{self.location} has no dataset "{entry}_{part}". Add it, or leave the image out.'
            )
        if math.prod(dataset.shape) > MAX_REGIONS * MAX_FEATURE_WIDTH:  # before it fills the memory
            check_shape(f"{self.location} (image {entry})", dataset.shape)
        return np.asarray(dataset[()])

    @contextmanager
    def _opened(self) -> Iterator[h5py.File]:
        try:
            with h5py.File(self.location, "r") as file:
                yield file
        except (OSError, KeyError, RuntimeError) as error:
            raise InputError(
                f"{self.location} cannot be read as HDF5 ({error}). If it was cut short, download it again."
            ) from error


ArrayFiles = ArrayFolder | Hdf5File


def _read_arrays(path: str, parts: Sequence[Part], must_exist: bool = True) -> Arrays:
    """Each of `parts`, and the image's sides if they come with its boxes."""
    with _reading(path):
        if path.lower().endswith(".npy"):
            _check_size(path, Path(path).stat().st_size)
            contents = {str(parts[0]): Path(path).read_bytes()}
        else:
            with zipfile.ZipFile(path) as archive:
                members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
                names = _npz_names(list(members), parts)
                _check_size(path, sum(members[name].file_size for name in names.values()))
                contents = {part: archive.read(members[name]) for part, name in names.items()}
        found = {part: read_array(io.BytesIO(each), allow_pickle=False) for part, each in contents.items()}
    for part in parts:
        if must_exist and part not in found:
            raise InputError(
                f'{path} has no array of {part}. Save them in a .npz as "{_NPZ_NAMES[part][0]}".'
            )
    return found


def _npz_names(stored: list[str], parts: Sequence[Part]) -> dict[str, str]:
    if len(stored) == 1:
        return {parts[0]: stored[0]}
    names: dict[str, str] = {
        part: name for part in parts for name in _NPZ_NAMES[part][::-1] if name in stored
    }
    return names | {side: side for side in SIDES if "boxes" in parts and side in stored}


def _check_size(path: str, size: int) -> None:
    if size > _MAX_FILE_BYTES:
        raise InputError(
            f"{path} holds {size:,} bytes, too many for one image. Save one file for each image."
        )


@contextmanager
def _reading(path: str) -> Iterator[None]:
    try:
        yield
    except (
        OSError,
        ValueError,
        EOFError,
        MemoryError,
        RuntimeError,
        TokenError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        # NumPy's own message would advise unpickling.
        cause = "it holds pickled objects, which are never loaded" if "pickle" in str(error) else error
        raise InputError(f"{path} cannot be read ({cause}). Save plain arrays with numpy.") from error
