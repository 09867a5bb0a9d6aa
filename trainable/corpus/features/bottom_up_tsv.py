"""The TSV files of Anderson et al. (2018): id, width, height, regions, then boxes and features in base64."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from trainable.corpus.captions import CaptionedImage, names_within
from trainable.corpus.features.boxes import are_pixels, relative_boxes
from trainable.corpus.features.regions import (
    IMPORT_LABEL,
    MAX_FEATURE_WIDTH,
    MAX_REGIONS,
    ImageRegions,
    check_shape,
    missing_error,
    unsized_error,
)
from trainable.corpus.image_ids import image_id
from trainable.errors import InputError
from trainable.progress import Progress

_COLUMNS = "image_id, image_w, image_h, num_boxes, boxes and features"
_BUFFER_BYTES = 1 << 22
_MAX_LINE_BYTES = MAX_REGIONS * MAX_FEATURE_WIDTH * 6  # base64 spends 5.3 bytes on a float


class BottomUpTsv:
    def __init__(self, location: Path, shards: Sequence[Path], corpus: Sequence[CaptionedImage]) -> None:
        self._location, self._shards, self._corpus = location, list(shards), corpus

    def files(self, images: Sequence[CaptionedImage]) -> list[Path]:
        return list(self._shards)

    def aliases(self, images: Sequence[CaptionedImage]) -> list[tuple[str, str]]:
        others = [
            (image.id, name) for name, image in names_within(self._corpus, images).items() if name != image.id
        ]
        return [alias for alias in others if alias[1] in self._names]

    @cached_property
    def _names(self) -> set[str]:
        return {_name(line) for shard in self._shards for _, _, line in _lines(shard)}

    def has_boxes(self) -> bool:
        return True

    def sizes(self, images: Sequence[CaptionedImage]) -> list[tuple[int, int] | None]:
        return [image.size for image in images]

    def has_channels_first(self, images: Sequence[CaptionedImage]) -> bool:
        return False

    def check_geometry(self, images: Sequence[CaptionedImage]) -> None:
        wanted, unsized = names_within(self._corpus, images), []
        for shard in self._shards:
            for number, _, line in _lines(shard):
                if (name := _name(line)) in wanted and not _is_sized(line):
                    _, boxes, _ = _fields(f"{shard}, line {number} (image {name})", line)
                    unsized += [name] * are_pixels(boxes)
        if unsized:
            raise unsized_error(self._location, unsized, "Fill in its columns image_w and image_h.")

    def read(self, images: Sequence[CaptionedImage], progress: Progress) -> Iterator[ImageRegions]:
        yield from progress.track(self._regions(images), IMPORT_LABEL, len(images))

    def _regions(self, images: Sequence[CaptionedImage]) -> Iterator[ImageRegions]:
        wanted = names_within(self._corpus, images)
        seen: dict[str, tuple[str, Path, int]] = {}
        for shard in self._shards:
            for number, offset, line in _lines(shard):
                origin = f"{shard}, line {number}"
                if b"\t" not in line:
                    raise InputError(f"{origin} has no tabs. Give a TSV with the columns {_COLUMNS}.")
                image = wanted.get(_name(line))
                if image is None:
                    continue
                if image.id not in seen:
                    seen[image.id] = origin, shard, offset
                    yield _parse(image.id, origin, line)
                    continue
                first_origin, first_shard, first_offset = seen[image.id]
                with first_shard.open("rb") as file:
                    file.seek(first_offset)
                    if file.readline().partition(b"\t")[2].rstrip() != line.partition(b"\t")[2].rstrip():
                        raise InputError(
                            f"Image {image.id} has different features in {first_origin} and in {origin}. "
                            "Keep one of them."
                        )
        if missing := [image.id for image in images if image.id not in seen]:
            raise missing_error(self._location, "features", missing, len(images))


def _name(line: bytes) -> str:
    return image_id(line[: max(line.find(b"\t"), 0)].decode("utf-8-sig", "replace").strip('"'))


def _lines(shard: Path) -> Iterator[tuple[int, int, bytes]]:
    """The number, offset and bytes of each line that is not blank."""
    try:
        with shard.open("rb", buffering=_BUFFER_BYTES) as file:
            offset = 0
            for number, line in enumerate(iter(lambda: file.readline(_MAX_LINE_BYTES), b""), 1):
                if not line.isspace():
                    yield number, offset, line
                offset += len(line)
    except OSError as error:
        raise InputError(f"{shard}: {error.strerror}. Give the path of a file that can be read.") from error


def _parse(name: str, origin: str, line: bytes) -> ImageRegions:
    place = f"{origin} (image {name})"
    size, boxes, features = _fields(place, line)
    return ImageRegions(
        name, features, relative_boxes(place, boxes, size if _is_sized(line) else None), origin
    )


def _is_sized(line: bytes) -> bool:
    end = 0
    for _ in range(3):  # splitting would copy the features
        end = line.find(b"\t", end) + 1
    try:
        return all(0 < float(side) < math.inf for side in line[:end].split(b"\t")[1:3])
    except ValueError:
        return False


def _fields(place: str, line: bytes) -> tuple[tuple[float, float], NDArray[np.float32], NDArray[np.float32]]:
    """The image's size, its boxes and its features."""
    try:
        _, width, height, count, encoded_boxes, encoded_features = line.split(b"\t", 5)
        size, regions = (float(width), float(height)), int(count)
        if regions < 1:
            check_shape(place, (regions, 0))
        boxes = _floats(encoded_boxes).reshape(regions, 4)
        features = _floats(encoded_features).reshape(regions, -1)
    except ValueError as error:
        raise InputError(
            f"{place} does not hold {_COLUMNS}, the last two as base64 of float32 ({error}). "
            "If the file was cut short, download it again."
        ) from error
    return size, boxes, features


def _floats(encoded: bytes) -> NDArray[np.float32]:
    # The standard library's decoder is slower than a disk.
    from pybase64 import b64decode

    # Under Python 3, the extraction script writes b'...'.
    bare = encoded.removeprefix(b"b'").rstrip(b"' \t\r\n")
    return np.frombuffer(b64decode(bare, validate=True), "<f4")
