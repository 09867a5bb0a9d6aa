"""Each image's arrays: in a file of its own, under its name in one file, or as a row of stacked arrays."""

import io
import math
import os
import zipfile
from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby, islice
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.lib.format import read_array
from numpy.typing import NDArray

from trainable.corpus.features.array_containers import NPY_ARRAY, SAFETENSORS, open_arrays, reading
from trainable.corpus.features.regions import MAX_FEATURE_WIDTH, MAX_REGIONS, check_shape
from trainable.corpus.features.row_ids import ids_by_row
from trainable.corpus.image_ids import by_image_id, image_id
from trainable.errors import InputError

Part = Literal["features", "boxes"]
# What was asked for, plus the image's SIDES where they are stored with its boxes.
Arrays = dict[str, NDArray[Any]]

SIDES = ("image_w", "image_h")
_MAX_THREADS, _FILES_AT_ONCE = 8, 16
_MAX_VALUES = MAX_REGIONS * MAX_FEATURE_WIDTH
_MAX_BLOCK_VALUES = 2**28
_NAMES = {
    "features": ("feat", "features", "feats", "x", "image_features", "embeddings"),
    "boxes": ("boxes", "bbox", "box", "image_bb"),
}
_ID_NAMES = ("image_ids", "image_id", "img_ids", "ids", "file_names", "filenames", "names")
_COUNTS = "num_boxes"  # of each row's regions, where stacked arrays are padded


class ArrayFolder:
    """In each class here, an array without a name of its own is the `main` part."""

    def __init__(self, location: Path, files: Sequence[str], main: Part) -> None:
        self.location, self._main, self._first = location, main, files[0]
        self.contents = files
        self.entries: dict[str, list[str]] = {}
        for file in files:
            name = file[: -len(SAFETENSORS)] if file.lower().endswith(SAFETENSORS) else file
            self.entries.setdefault(image_id(name), []).append(file)

    def file(self, entry: str) -> Path:
        return Path(entry)

    def holds_boxes(self) -> bool:
        """Whether boxes are stored beside the features."""
        return "boxes" in _read_file(self._first, ["boxes"], self._main)

    def load(self, entries: Sequence[str], parts: Sequence[Part]) -> Iterator[Arrays]:
        """The `parts` of each entry."""

        def read(batch: Sequence[str]) -> list[Arrays]:
            return [_complete(entry, _read_file(entry, parts, self._main), parts) for entry in batch]

        # Reading and inflating release the interpreter's lock, and inflating is most of the work.
        count = min(os.cpu_count() or 1, _MAX_THREADS)
        with ThreadPoolExecutor(count) as threads:
            starts = range(0, len(entries), _FILES_AT_ONCE)
            reads = (threads.submit(read, entries[start : start + _FILES_AT_ONCE]) for start in starts)
            ahead = deque(islice(reads, count + 1))
            while ahead:
                yield from ahead.popleft().result()
                ahead.extend(islice(reads, 1))


class NamedArrays:
    """SynCap has an array "ID". M2 has "ID_features" and "ID_boxes". DLCT adds "ID_size" and "ID_grids"."""

    def __init__(self, location: Path, names: Collection[str], main: Part) -> None:
        self.location, self._names, self._main = location, set(names), main
        stems = {
            name.rpartition("_")[0] if name.endswith(("_features", "_boxes")) else name for name in names
        }
        if not self._has("features"):
            stems |= {name.removesuffix("_grids") for name in names}
        self.entries, self.contents = by_image_id(sorted(stems)), names

    def file(self, entry: str) -> Path:
        return self.location

    def holds_boxes(self) -> bool:
        # Beside "ID_grids" alone, boxes would belong to a detector's regions, and not to the cells.
        return self._has("boxes") and (self._has("features") or not self._has("grids"))

    def load(self, entries: Sequence[str], parts: Sequence[Part]) -> Iterator[Arrays]:
        with open_arrays(self.location) as arrays:
            for entry in entries:
                yield {part: self._array(arrays, entry, part) for part in parts}

    def size_pairs(self, entries: Mapping[str, str]) -> dict[str, tuple[float, float]]:
        """Each "ID_size", under its key in `entries`. The file does not say which side comes first."""
        names = {key: name for key, entry in entries.items() if (name := f"{entry}_size") in self._names}
        pairs = {}
        with open_arrays(self.location) as arrays:
            for key, name in names.items():
                if math.prod(_shape(array := arrays[name])) == 2:
                    first, second = np.asarray(array[()], float).ravel().tolist()
                    if 0 < first < math.inf and 0 < second < math.inf:
                        pairs[key] = first, second
        return pairs

    def _has(self, suffix: str) -> bool:
        return any(name.endswith(f"_{suffix}") for name in self._names)

    def _array(self, arrays: Mapping[str, Any], entry: str, part: Part) -> NDArray[Any]:
        names = [f"{entry}_{part}", *([entry, f"{entry}_grids"] if part == self._main else ())]
        array = next((arrays[name] for name in names if name in self._names), None)
        if not (shape := _shape(array)):
            raise InputError(
                f'{self.location} has no dataset "{entry}_{part}". Add it, or leave the image out.'
            )
        _check_values(f"{self.location} (image {entry})", shape)
        return np.asarray(array[()])  # type: ignore[index]


class StackedArrays:
    """One array holds all images, in the order of the file's own ids, or else of the list `ids_file`."""

    def __init__(self, location: Path, arrays: Mapping[str, Any], main: Part, ids_file: Path | None) -> None:
        self.location = location
        own_ids = _first_of(_ID_NAMES, arrays)
        self._names = _chosen([name for name in arrays if name != own_ids], ["features", "boxes"], main)
        if _COUNTS in arrays:
            self._names[_COUNTS] = _COUNTS
        source = f'its array "{own_ids}"' if own_ids else str(ids_file)
        ids = _id_texts(f"{location}: {source}", arrays[own_ids]) if own_ids else _listed_ids(ids_file)
        if own_ids and ids_file and list(map(image_id, ids)) != list(map(image_id, _listed_ids(ids_file))):
            raise InputError(f"{location}: {source} differs from {ids_file}. Remove data.feature_ids.")
        stacks = {part: arrays[name] for part, name in self._names.items()}
        for part, stack in stacks.items():
            if (shape := _shape(stack))[:1] != (len(ids),):
                raise InputError(
                    f"{location}: the array of {part} has shape {list(shape)}, but {source} has "
                    f"{len(ids):,} ids. Give one id for each row, in the same order."
                )
            _check_values(str(location), shape[1:])
        self.contents = ids
        self.entries: dict[str, list[str]] = {}
        for row, name in enumerate(ids):
            earlier = self.entries.setdefault(image_id(name), [])
            # Extraction on several GPUs repeats some images to fill the last batch.
            if not earlier or any(
                not np.array_equal(stack[row], stack[_row(earlier[0])]) for stack in stacks.values()
            ):
                earlier.append(f"row {row}")

    def file(self, entry: str) -> Path:
        return self.location

    def holds_boxes(self) -> bool:
        return "boxes" in self._names

    def position(self, entry: str) -> int:
        return _row(entry)

    def load(self, entries: Sequence[str], parts: Sequence[Part]) -> Iterator[Arrays]:
        wanted = [*parts, _COUNTS, *(SIDES if "boxes" in parts else ())]
        with open_arrays(self.location) as arrays:
            rows = list(map(_row, entries))
            stacks = {part: _rows(arrays[name], rows) for part, name in self._names.items() if part in wanted}
            for entry in entries:
                found = {part: next(stack) for part, stack in stacks.items()}
                if _COUNTS in found:
                    counts = found.pop(_COUNTS)
                    if counts.dtype.kind not in "fiu" or not counts.size or not np.isfinite(counts).all():
                        raise InputError(
                            f"{self.location}, {entry}: {_COUNTS} is not a number. Save integers."
                        )
                    count = int(counts.max())
                    if not all(found[part].ndim == 2 and 0 < count <= len(found[part]) for part in parts):
                        raise InputError(
                            f"{self.location}, {entry}: {_COUNTS} is {count}, but the {parts[0]} have shape "
                            f"{list(found[parts[0]].shape)}. Give [regions, width], with at least as many."
                        )
                    found |= {part: found[part][:count] for part in parts}
                yield found


ArrayFiles = ArrayFolder | NamedArrays | StackedArrays


def open_container(path: Path, main: Part, ids_file: Path | None) -> NamedArrays | StackedArrays:
    with open_arrays(path) as arrays:
        own_ids = _first_of(_ID_NAMES, arrays)
        has_stack = len(arrays) - bool(own_ids) == 1 or _first_of(_NAMES[main], arrays)
        if has_stack and (own_ids or ids_file):
            return StackedArrays(path, arrays, main, ids_file)
        if path.suffix.lower() == ".npy":
            raise InputError(
                f"{path} holds one array of shape {list(_shape(arrays[NPY_ARRAY]))}, and no ids. "
                "List the image of each row in a file, and name that in data.feature_ids."
            )
        return NamedArrays(path, list(arrays), main)


def _row(entry: str) -> int:
    return int(entry.removeprefix("row "))


def _rows(stack: Any, rows: Sequence[int]) -> Iterator[NDArray[Any]]:
    """HDF5 inflates a whole chunk for any part of it, and its own chunks span hundreds of rows."""
    step = stack.chunks[0] if getattr(stack, "compression", None) else 1
    step = max(1, min(step, _MAX_BLOCK_VALUES // max(1, math.prod(stack.shape[1:]))))
    for block, within in groupby(rows, lambda row: row // step):
        values = np.asarray(stack[block * step : (block + 1) * step])
        yield from (np.array(values[row % step]) for row in within)


def _shape(array: Any) -> tuple[int, ...]:
    """Empty for a group of HDF5, and for a dataset without values."""
    return tuple(getattr(array, "shape", None) or ())


def _check_values(place: str, shape: tuple[int, ...]) -> None:
    if math.prod(shape) > _MAX_VALUES:  # before it fills the memory
        check_shape(place, shape)


def _first_of(names: Sequence[str], stored: Collection[str]) -> str | None:
    return next((name for name in names if name in stored), None)


def _chosen(stored: Sequence[str], parts: Sequence[Part], main: Part) -> dict[str, str]:
    """The stored name of each part that is there, and of the image's sides if its boxes are wanted."""
    if len(stored) == 1:
        return {main: stored[0]} if main in parts else {}
    names: dict[str, str] = {part: name for part in parts if (name := _first_of(_NAMES[part], stored))}
    return names | {side: side for side in SIDES if "boxes" in parts and side in stored}


def _listed_ids(path: Path | None) -> list[str]:
    assert path
    if path.suffix.lower() == ".npy":
        with open_arrays(path) as arrays:
            return _id_texts(str(path), arrays[NPY_ARRAY])
    return ids_by_row(path)


def _id_texts(place: str, array: Any) -> list[str]:
    shape = _shape(array)
    if not shape or math.prod(shape) != shape[0]:
        raise InputError(f"{place} has shape {list(shape)}. Give one id for each row of the features.")
    values = np.asarray(array[()]).ravel().tolist()
    return [value.decode() if isinstance(value, bytes) else str(value) for value in values]


def _read_file(path: str, parts: Sequence[Part], main: Part) -> Arrays:
    """One image's file. Whole files are read at once, which is faster than `open_arrays`."""
    with reading(path):
        if not path.lower().endswith(".npz"):
            _check_size(path, Path(path).stat().st_size)
        if path.lower().endswith(SAFETENSORS):
            with open_arrays(Path(path)) as arrays:
                names = _chosen(list(arrays), parts, main)
                return {part: np.array(arrays[name][()]) for part, name in names.items()}
        if path.lower().endswith(".npy"):
            contents = {str(main): Path(path).read_bytes()} if main in parts else {}
        else:
            with zipfile.ZipFile(path) as archive:
                members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
                names = _chosen(list(members), parts, main)
                _check_size(path, sum(members[name].file_size for name in names.values()))
                contents = {part: archive.read(members[name]) for part, name in names.items()}
        return {part: read_array(io.BytesIO(each), allow_pickle=False) for part, each in contents.items()}


def _complete(path: str, arrays: Arrays, parts: Sequence[Part]) -> Arrays:
    for part in parts:
        if part not in arrays:
            raise InputError(f'{path} has no array of {part}. Save them in a .npz as "{_NAMES[part][0]}".')
    return arrays


def _check_size(path: str, size: int) -> None:
    if size > 8 * _MAX_VALUES:
        raise InputError(
            f"{path} holds {size:,} bytes, too many for one image. Save one file for each image."
        )
