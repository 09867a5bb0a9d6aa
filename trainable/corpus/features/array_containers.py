"""HDF5, safetensors, .npz and .npy files, each opened as a mapping from names to arrays."""

import json
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import Any

import h5py
import numpy as np
from numpy.lib.format import open_memmap, read_array
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from trainable.errors import InputError

SAFETENSORS = ".safetensors"
NPY_ARRAY = "array"  # the name that the one array of a .npy file gets
_MAX_NPZ_ARRAY_BYTES = 2**32  # such an array cannot be mapped, so it is read whole
_TENSOR_TYPES = {"F16": "<f2", "F32": "<f4", "F64": "<f8", "BF16": "<u2", "I32": "<i4", "I64": "<i8"}
_BYTES_OF_HEADER_SIZE = 8


def is_container(path: Path) -> bool:
    return path.suffix.lower() in (".h5", ".hdf5", ".npy", ".npz", SAFETENSORS) or h5py.is_hdf5(path)


@contextmanager
def open_arrays(path: Path) -> Iterator[Mapping[str, Any]]:
    """An array has a `shape`, and is read by indexing it."""
    suffix = path.suffix.lower()
    with reading(path):
        if suffix == ".npy":
            yield {NPY_ARRAY: open_memmap(path, "r")}
        elif suffix == ".npz":
            with zipfile.ZipFile(path) as archive:
                yield _npz_arrays(path, archive)
        elif suffix == SAFETENSORS:
            yield _tensors(path)
        else:
            with h5py.File(path, "r") as file:
                yield file


@contextmanager
def reading(path: Path | str) -> Iterator[None]:
    try:
        yield
    except (
        OSError,
        ValueError,
        EOFError,
        KeyError,
        MemoryError,
        RuntimeError,
        SafetensorError,
        TokenError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        if "pickle" in str(error) or "Python objects" in str(error):  # NumPy would advise unpickling
            raise InputError(
                f"{path} cannot be read (it holds pickled objects, which are never loaded). "
                "Save plain arrays with numpy."
            ) from error
        raise InputError(
            f"{path} cannot be read ({error}). If it was cut short, download it again."
        ) from error


class _OnDemand(Mapping[str, Any]):
    def __init__(self, names: Collection[str], read: Callable[[str], Any]) -> None:
        self._names, self._read = names, read

    def __getitem__(self, name: str) -> Any:
        return self._read(name)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def _npz_arrays(path: Path, archive: zipfile.ZipFile) -> Mapping[str, Any]:
    members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}

    def read(name: str) -> Any:
        if (size := members[name].file_size) > _MAX_NPZ_ARRAY_BYTES:
            raise InputError(
                f'{path}: the array "{name}" has {size:,} bytes, and those of a .npz file may have 4 GiB. '
                "Save it as .npy, HDF5 or safetensors, which are read in parts."
            )
        with archive.open(members[name]) as member:
            array = read_array(member, allow_pickle=False)
            member.read()  # the checksum is compared at the end
        return array

    return _OnDemand(members, read)


def _tensors(path: Path) -> Mapping[str, Any]:
    """The library checks the file. Its own readers would refuse bfloat16, or import torch."""
    with safe_open(path, "numpy") as file:
        names = dict.fromkeys(file.keys())
    content = np.asarray(np.memmap(path, np.uint8, "r"))
    start = _BYTES_OF_HEADER_SIZE + int.from_bytes(content[:_BYTES_OF_HEADER_SIZE].tobytes(), "little")
    header = json.loads(content[_BYTES_OF_HEADER_SIZE:start].tobytes())

    def read(name: str) -> Any:
        kind, (first, last) = header[name]["dtype"], header[name]["data_offsets"]
        if kind not in _TENSOR_TYPES:
            raise InputError(f'{path}: the tensor "{name}" holds {kind}. Save it as float32.')
        array = content[start + first : start + last].view(_TENSOR_TYPES[kind]).reshape(header[name]["shape"])
        return _Bfloat16(array) if kind == "BF16" else array

    return _OnDemand(names, read)


class _Bfloat16:
    """Each number is the upper half of a float32."""

    def __init__(self, bits: NDArray[np.uint16]) -> None:
        self._bits, self.shape = bits, bits.shape

    def __getitem__(self, index: Any) -> NDArray[np.float32]:
        return np.asarray(self._bits[index].astype(np.uint32) << 16).view(np.float32)
