"""Arrays stored by image: in one HDF5 file, or in a folder of .npy and .npz files."""

import math
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, Protocol

import h5py
import numpy as np
from numpy.typing import NDArray

from trainable.corpus.image_ids import image_id
from trainable.corpus.regions import MAX_FEATURE_WIDTH, MAX_REGIONS, check_shape
from trainable.errors import InputError

Part = Literal["features", "boxes"]
# What was asked for, plus "size" (width, height) where it is stored with them.
Arrays = dict[str, NDArray[Any]]

_NPZ_NAMES = {"features": ("feat", "features", "feats", "x"), "boxes": ("boxes", "bbox", "box")}


class ArrayFiles(Protocol):
    location: Path
    entries: dict[str, list[str]]  # by image id

    def file(self, entry: str) -> Path: ...

    def holds_boxes(self) -> bool:
        """Whether boxes are stored beside the features."""

    def load(self, entries: Sequence[str], parts: Sequence[Part]) -> Iterator[Arrays]:
        """The `parts` of each entry. An array without a name of its own is the first part."""


class ArrayFolder:
    def __init__(self, location: Path, files: Sequence[str]) -> None:
        self.location = location
        self.entries: dict[str, list[str]] = {}
        for file in files:
            self.entries.setdefault(image_id(file), []).append(file)
        self._first = files[0]

    def file(self, entry: str) -> Path:
        return Path(entry)

    def holds_boxes(self) -> bool:
        with _opened(self._first) as content:
            return not isinstance(content, np.ndarray) and any(
                name in content for name in _NPZ_NAMES["boxes"]
            )

    def load(self, entries: Sequence[str], parts: Sequence[Part]) -> Iterator[Arrays]:
        for entry in entries:
            with _opened(entry) as content:
                arrays = _npz_arrays(entry, content, parts)
            yield arrays


class Hdf5File:
    """SynCap's layout has a dataset "ID" for each image; M2's has "ID_features" and "ID_boxes"."""

    def __init__(self, location: Path) -> None:
        self.location = location
        with self._opened() as file:
            self._names = set(file)
        suffixes = ("_features", "_boxes")
        stems = {name.rpartition("_")[0] if name.endswith(suffixes) else name for name in self._names}
        self.entries: dict[str, list[str]] = {}
        for stem in sorted(stems):
            self.entries.setdefault(image_id(stem), []).append(stem)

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


@contextmanager
def _opened(path: str) -> Iterator[Any]:
    try:
        with Path(path).open("rb") as file:
            yield np.load(file, allow_pickle=False)
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        # NumPy's own message would advise unpickling.
        cause = (
            "it is damaged, or holds pickled objects, which are never loaded"
            if "pickle" in str(error)
            else error
        )
        raise InputError(
            f"{path} cannot be read ({cause}). Save plain arrays with numpy.save or savez."
        ) from error


def _npz_arrays(path: str, content: Any, parts: Sequence[Part]) -> Arrays:
    if isinstance(content, np.ndarray):
        content = {"": content}
    arrays: Arrays = {}
    for part in parts:
        names = [name for name in _NPZ_NAMES[part] if name in content]
        if not names and part == parts[0] and len(content) == 1:
            names = list(content)
        if not names:
            raise InputError(
                f'{path} has no array of {part}. Save them in a .npz as "{_NPZ_NAMES[part][0]}".'
            )
        arrays[part] = np.asarray(content[names[0]])
    if "boxes" in parts and "image_w" in content and "image_h" in content:
        arrays["size"] = np.array([content["image_w"], content["image_h"]], np.float64).reshape(2)
    return arrays
