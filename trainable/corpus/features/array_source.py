"""From each image's stored arrays to its regions: features as [regions, width], and relative boxes."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from operator import itemgetter
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from trainable.corpus.captions import CaptionedImage, images_by_name
from trainable.corpus.features.array_files import (
    SIDES,
    ArrayFiles,
    ArrayFolder,
    Arrays,
    NamedArrays,
    Part,
    StackedArrays,
)
from trainable.corpus.features.boxes import are_pixels, relative_boxes
from trainable.corpus.features.channels import Channels, as_regions, find_channels
from trainable.corpus.features.photographs import find_photographs, photograph_size
from trainable.corpus.features.regions import (
    IMPORT_LABEL,
    SAMPLED_IMAGES,
    ImageRegions,
    missing_error,
    unsized_error,
)
from trainable.corpus.features.size_order import Size, SizeOrder, find_size_order
from trainable.corpus.image_folders import only_match
from trainable.corpus.image_ids import image_id, some_of
from trainable.errors import InputError
from trainable.progress import Progress


class ArraySource:
    """What the files leave open is settled once, from the whole corpus, so that all splits are read alike."""

    def __init__(
        self,
        features: ArrayFiles,
        boxes: ArrayFiles | None,
        photographs: Path | Sequence[Path],
        corpus: Sequence[CaptionedImage],
        channels: Channels | None,
        size_order: SizeOrder | None,
    ) -> None:
        self._features, self._boxes, self._photographs, self._corpus = features, boxes, photographs, corpus
        self._channels, self._size_order = channels, size_order
        self._paired: dict[str, Size | None] | None = None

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
            if stored and not isinstance(stored, ArrayFolder)
            for image, entry in zip(images, self._entries(stored, images, part), strict=True)
            if image_id(entry) != image.id
        ]

    def sizes(self, images: Sequence[CaptionedImage]) -> list[Size | None]:
        paired = self._paired_sizes(images)
        # Where both agree, the captions' whole numbers stay, since a key tells 640 from 640.0.
        return [
            image.size if paired.get(image.id) in (None, image.size) else paired[image.id] for image in images
        ]

    def has_channels_first(self, images: Sequence[CaptionedImage]) -> bool:
        if self._channels is None and (sample := self._stored_images(images)[:SAMPLED_IMAGES]):
            loaded = [(origin, arrays) for origin, _, arrays in self._load(sample)]
            origin, first = loaded[0]
            count = first["boxes"].size // 4 if "boxes" in first else None
            shapes = [arrays["features"].shape for _, arrays in loaded]
            self._channels = find_channels(f"{origin} (image {sample[0].id})", shapes, count)
        return self._channels == "first"

    def check_geometry(self, images: Sequence[CaptionedImage]) -> None:
        photographs, sizes = self._photographs_for_sizes(images), self.sizes(images)
        others = [
            image
            for image, size in zip(images, sizes, strict=True)
            if not size and image.id not in photographs
        ]
        others = self._in_file_order(others)
        unsized = [
            image.id
            for image, (place, arrays) in zip(others, self._load_boxes(others), strict=True)
            if not _stored_size(place, arrays) and are_pixels(_boxes_of(place, arrays))
        ]
        if not unsized:
            return
        advice = (
            "Give relative boxes, or the photographs in data.images, or widths and heights in the captions."
        )
        if unsized[0] in self._paired_sizes(images):
            advice = (
                "Its boxes do not show which number of a stored size is the height. "
                "Set data.size_order to height_width or width_height."
            )
        raise unsized_error((self._boxes or self._features).location, unsized, advice)

    def read(self, images: Sequence[CaptionedImage], progress: Progress) -> Iterator[ImageRegions]:
        """Without a size, boxes are divided by their extent. `check_geometry` keeps them from any model."""
        photographs = self._photographs_for_sizes(images)
        sizes = self.sizes(images := self._in_file_order(images))
        channels: Channels = "first" if self.has_channels_first(images) else "last"
        loaded = progress.track(self._load(images), IMPORT_LABEL, len(images))
        for image, known, (origin, boxes_origin, arrays) in zip(images, sizes, loaded, strict=True):
            features, is_grid = as_regions(f"{origin} (image {image.id})", arrays["features"], channels)
            if "boxes" not in arrays:
                yield ImageRegions(image.id, features, None, origin, is_grid)
                continue
            place = f"{boxes_origin} (image {image.id})"
            size = _stored_size(place, arrays) or known
            if size is None and image.id in photographs:
                size = photograph_size(photographs[image.id])
            boxes = relative_boxes(place, _boxes_of(place, arrays), size)
            yield ImageRegions(image.id, features, boxes, origin, is_grid)

    def _load(self, images: Sequence[CaptionedImage]) -> Iterator[tuple[str, str, Arrays]]:
        """Each image's file of features, its file of boxes, and its arrays."""
        entries = self._entries(self._features, images, "features")
        origins = (str(self._features.file(entry)) for entry in entries)
        if self._boxes is None:
            parts: list[Part] = ["features", "boxes"] if self.has_boxes() else ["features"]
            for origin, arrays in zip(origins, self._features.load(entries, parts), strict=True):
                yield origin, origin, arrays
            return
        features, boxes = self._features.load(entries, ["features"]), self._load_boxes(images)
        for origin, arrays, (boxes_origin, box_arrays) in zip(origins, features, boxes, strict=True):
            yield origin, boxes_origin, arrays | box_arrays

    def _load_boxes(self, images: Sequence[CaptionedImage]) -> Iterator[tuple[str, Arrays]]:
        stored = self._boxes or self._features
        entries = self._entries(stored, images, "boxes" if self._boxes else "features")
        return zip(
            (str(stored.file(entry)) for entry in entries), stored.load(entries, ["boxes"]), strict=True
        )

    def _needs_sizes(self, images: Sequence[CaptionedImage]) -> bool:
        """The first image decides."""
        if not self.has_boxes():
            return False
        place, arrays = next(self._load_boxes(images))
        return not _stored_size(place, arrays) and are_pixels(_boxes_of(place, arrays))

    def _photographs_for_sizes(self, images: Sequence[CaptionedImage]) -> dict[str, Path]:
        if not self._photographs:
            return {}
        unsized = [image for image, size in zip(images, self.sizes(images), strict=True) if size is None]
        if not (unsized and self._needs_sizes(images)):
            return {}
        paths = find_photographs(self._photographs, unsized)
        return {image.id: path for image, path in zip(unsized, paths, strict=True)}

    def _paired_sizes(self, images: Sequence[CaptionedImage]) -> dict[str, Size | None]:
        """Width and height from each "ID_size" that boxes in pixels need, or None if its order is unknown."""
        stored = self._boxes or self._features
        if not isinstance(stored, NamedArrays):
            return {}
        if self._paired is None:
            present = self._stored_images(images)
            entries = zip(
                (image.id for image in present), self._entries(stored, present, "boxes"), strict=True
            )
            pairs = stored.size_pairs(dict(entries)) if present and self._needs_sizes(present) else {}
            telling = [image for image in present if len(set(pairs.get(image.id, ()))) == 2]
            order = self._size_order or find_size_order(
                (pairs[image.id], _boxes_of(*loaded), image.size)
                for image, loaded in zip(telling, self._load_boxes(telling), strict=True)
            )
            self._paired = {
                name: pair[::-1] if order == "height_width" else pair if order or pair[0] == pair[1] else None
                for name, pair in pairs.items()
            }
        return self._paired

    def _stored_images(self, images: Sequence[CaptionedImage]) -> list[CaptionedImage]:
        """Of the corpus, those that can be read. A fault in one split must not cost the others their keys."""
        present = list(self._corpus or images)
        for stored in filter(None, (self._features, self._boxes)):
            matches = self._matches(stored, present)
            present = [image for image in present if len(matches[image.id]) == 1]
        return self._in_file_order(present)

    def _in_file_order(self, images: Sequence[CaptionedImage]) -> list[CaptionedImage]:
        if not isinstance(stored := self._features, StackedArrays):
            return list(images)
        positions = map(stored.position, self._entries(stored, images, "features"))
        return [image for _, image in sorted(zip(positions, images, strict=True), key=itemgetter(0))]

    def _matches(self, stored: ArrayFiles, images: Sequence[CaptionedImage]) -> dict[str, list[str]]:
        names = self._corpus_names or _names_by_id(images)
        return {
            image.id: [entry for name in names[image.id] for entry in stored.entries.get(name, ())]
            for image in images
        }

    @cached_property
    def _corpus_names(self) -> dict[str, list[str]]:
        return _names_by_id(self._corpus)

    def _entries(self, stored: ArrayFiles, images: Sequence[CaptionedImage], part: Part) -> list[str]:
        matches = self._matches(stored, images)
        if missing := [image.id for image in images if not matches[image.id]]:
            advice = (
                f"It holds {some_of(stored.contents) or 'nothing'}. Name each image's array after the image. "
                'Or give one file with an array "features" of all images, and list them in data.feature_ids.'
            )
            raise missing_error(
                stored.location, part, missing, len(images), advice * (len(missing) == len(images))
            )
        return [only_match(image, matches[image.id]) for image in images]


def _names_by_id(images: Sequence[CaptionedImage]) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    for name, image in images_by_name(images).items():
        names.setdefault(image.id, []).append(name)
    return names


def _boxes_of(place: str, arrays: Arrays) -> NDArray[Any]:
    boxes = _numbers(place, arrays["boxes"])
    return boxes[0] if boxes.ndim == 3 and len(boxes) == 1 else boxes


def _stored_size(place: str, arrays: Arrays) -> Size | None:
    sides = [float(_numbers(place, arrays[side]).max(initial=0)) for side in SIDES if side in arrays]
    return (sides[0], sides[1]) if len(sides) == 2 and all(side > 0 for side in sides) else None


def _numbers(place: str, array: NDArray[Any]) -> NDArray[Any]:
    if array.dtype.kind not in "fiu":
        raise InputError(f"{place}: the array holds {array.dtype}, not numbers. Save it as float32.")
    return array
