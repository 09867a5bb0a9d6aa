"""Opens features that were extracted elsewhere."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import h5py
from numpy.typing import NDArray

from trainable.corpus.captions import CaptionedImage, names_within
from trainable.corpus.features.array_files import SIDES, ArrayFiles, ArrayFolder, Arrays, Hdf5File, Part
from trainable.corpus.features.bottom_up_tsv import BottomUpTsv
from trainable.corpus.features.boxes import are_pixels, relative_boxes
from trainable.corpus.features.photographs import find_photographs, photograph_size
from trainable.corpus.features.regions import IMPORT_LABEL, ImageRegions, ImportedFeatures, missing_error
from trainable.corpus.image_folders import files_below, only_match
from trainable.corpus.image_ids import ARRAY_SUFFIXES, image_id
from trainable.errors import InputError
from trainable.progress import Progress

_SHARD = re.compile(r"\.tsv(\.\d+)?$", re.IGNORECASE)


def open_features(
    features: Path,
    boxes: Path | None = None,
    images: Path | None = None,
    corpus: Sequence[CaptionedImage] = (),
) -> ImportedFeatures:
    """`images`, a folder of photographs, is read only for the sizes that boxes in pixels need.

    `corpus` is every image that may be asked for.
    """
    stored = _open(features, corpus)
    if isinstance(stored, BottomUpTsv):
        if boxes:
            raise InputError(f"{features} holds its own boxes. Remove data.boxes.")
        return stored
    stored_boxes = _open(boxes, corpus) if boxes and boxes != features else None
    if isinstance(stored_boxes, BottomUpTsv):
        raise InputError(f"{boxes} cannot supply boxes alone. Give a folder of .npy files or an HDF5 file.")
    return _ArraySource(stored, stored_boxes, images, corpus)


def _open(path: Path, corpus: Sequence[CaptionedImage]) -> BottomUpTsv | ArrayFiles:
    if path.is_dir():
        files = list(files_below(path))
        if arrays := [file for file in files if file.lower().endswith(ARRAY_SUFFIXES)]:
            return ArrayFolder(path, arrays)
        if shards := [Path(file) for file in files if _SHARD.search(file)]:
            return BottomUpTsv(path, shards, corpus)
    elif not path.exists():
        raise InputError(f"{path} does not exist. Check data.features and data.boxes.")
    elif _SHARD.search(path.name):
        return BottomUpTsv(path, [path], corpus)
    elif path.suffix.lower() in (".h5", ".hdf5") or h5py.is_hdf5(path):
        return Hdf5File(path)
    raise InputError(
        f"{path} holds no features. Give a bottom-up .tsv file, an HDF5 file, or a folder of .tsv, .npy or "
        ".npz files; unpack an archive first. For photographs, use data.images."
    )


class _ArraySource:
    def __init__(
        self,
        features: ArrayFiles,
        boxes: ArrayFiles | None,
        photographs: Path | None,
        corpus: Sequence[CaptionedImage],
    ) -> None:
        self._features, self._boxes, self._photographs, self._corpus = features, boxes, photographs, corpus

    def has_boxes(self) -> bool:
        return self._boxes is not None or self._features.holds_boxes()

    def files(self, images: Sequence[CaptionedImage]) -> list[Path]:
        files = [self._features.file(entry) for entry in self._entries(self._features, images, "features")]
        if self._boxes:
            files += [self._boxes.file(entry) for entry in self._entries(self._boxes, images, "boxes")]
        return list(dict.fromkeys([*files, *self._photographs_for_sizes(images).values()]))

    def aliases(self, images: Sequence[CaptionedImage]) -> list[tuple[str, str]]:
        parts: dict[Part, ArrayFiles | None] = {"features": self._features, "boxes": self._boxes}
        return [
            (image.id, f"{part}/{entry}")
            for part, stored in parts.items()
            if isinstance(stored, Hdf5File)
            for image, entry in zip(images, self._entries(stored, images, part), strict=True)
            if image_id(entry) != image.id
        ]

    def read(self, images: Sequence[CaptionedImage], progress: Progress) -> Iterator[ImageRegions]:
        photographs = self._photographs_for_sizes(images)
        unsized = 0
        loaded = progress.track(self._load(images), IMPORT_LABEL, len(images))
        for image, (origin, boxes_origin, arrays) in zip(images, loaded, strict=True):
            features = _as_regions(f"{origin} (image {image.id})", arrays["features"])
            is_grid = arrays["features"].ndim == 3 and min(arrays["features"].shape[:2]) > 1
            if "boxes" not in arrays:
                yield ImageRegions(image.id, features, None, origin, is_grid)
                continue
            place = f"{boxes_origin} (image {image.id})"
            boxes = _numbers(place, arrays["boxes"])
            size = _stored_size(place, arrays) or image.size
            if size is None and image.id in photographs:
                size = photograph_size(photographs[image.id])
            unsized += size is None and are_pixels(boxes)
            yield ImageRegions(image.id, features, relative_boxes(place, boxes, size), origin, is_grid)
        if unsized:
            progress.note(
                f"{unsized:,} images have boxes in pixels and no known size, so the extent of each image's "
                "boxes stands for its size. For exact sizes, set data.images."
            )

    def _load(self, images: Sequence[CaptionedImage]) -> Iterator[tuple[str, str, Arrays]]:
        """Each image's file of features, its file of boxes, and its arrays."""
        entries = self._entries(self._features, images, "features")
        origins = (str(self._features.file(entry)) for entry in entries)
        if self._boxes is None:
            parts: list[Part] = ["features", "boxes"] if self.has_boxes() else ["features"]
            for origin, arrays in zip(origins, self._features.load(entries, parts), strict=True):
                yield origin, origin, arrays
            return
        box_entries = self._entries(self._boxes, images, "boxes")
        features, boxes = self._features.load(entries, ["features"]), self._boxes.load(box_entries, ["boxes"])
        for origin, entry, arrays, box_arrays in zip(origins, box_entries, features, boxes, strict=True):
            yield origin, str(self._boxes.file(entry)), arrays | box_arrays

    def _photographs_for_sizes(self, images: Sequence[CaptionedImage]) -> dict[str, Path]:
        unsized = [image for image in images if image.size is None]
        if not (self._photographs and unsized and self.has_boxes()):
            return {}
        _, origin, sample = next(self._load(images))
        if _stored_size(origin, sample) or not are_pixels(_numbers(origin, sample["boxes"])):
            return {}
        paths = find_photographs(self._photographs, unsized)
        return {image.id: path for image, path in zip(unsized, paths, strict=True)}

    def _entries(self, stored: ArrayFiles, images: Sequence[CaptionedImage], part: Part) -> list[str]:
        matches: dict[str, list[str]] = {}
        for name, image in names_within(self._corpus, images).items():
            matches.setdefault(image.id, []).extend(stored.entries.get(name, ()))
        if missing := [image.id for image in images if not matches[image.id]]:
            raise missing_error(stored.location, part, missing, len(images))
        return [only_match(image, matches[image.id]) for image in images]


def _stored_size(place: str, arrays: Arrays) -> tuple[float, float] | None:
    sides = [float(_numbers(place, arrays[side]).max(initial=0)) for side in SIDES if side in arrays]
    return (sides[0], sides[1]) if len(sides) == 2 and all(side > 0 for side in sides) else None


def _numbers(place: str, array: NDArray[Any]) -> NDArray[Any]:
    if array.dtype.kind not in "fiu":
        raise InputError(f"{place}: the array holds {array.dtype}, not numbers. Save it as float32.")
    return array


def _as_regions(place: str, features: NDArray[Any]) -> NDArray[Any]:
    """A single vector is one region, and a grid [rows, columns, width] is one for each cell."""
    if features.dtype.kind != "f":
        raise InputError(
            f"{place}: the array holds {features.dtype}, not features. Give floating-point numbers."
        )
    return features.reshape(-1, features.shape[-1]) if features.ndim in (1, 3) and features.size else features
