"""A split's photographs in the workspace, for metrics on nodes that cannot see the user's folder."""

import io
import zipfile
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from trainable.corpus.features.photographs import read_upright
from trainable.errors import DamagedError
from trainable.keys import key_of
from trainable.store import Store

if TYPE_CHECKING:
    from PIL.Image import Image


def write_archive(file: Path, photographs: Iterable[tuple[str, Path]]) -> None:
    """From each image's id and file. The files are compressed already."""
    with zipfile.ZipFile(file, "w", strict_timestamps=False) as archive:
        for image, path in photographs:
            archive.write(path, key_of(image))


def check_archive(file: Path) -> Path:
    try:
        with zipfile.ZipFile(file) as archive:
            if archive.testzip() is None:
                return file
    except (zipfile.BadZipFile, EOFError, NotImplementedError):
        pass
    raise DamagedError(file, "its checksum is wrong")


def read_photograph(store: Store, path: str, image: str) -> "Image":
    return read_upright(io.BytesIO(_opened(store, path).read(key_of(image))), f"The file of image {image}")


@lru_cache(maxsize=4)
def _opened(store: Store, path: str) -> zipfile.ZipFile:
    return zipfile.ZipFile(store.load(path, check_archive))
