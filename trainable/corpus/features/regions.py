"""What every source of image features provides."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from trainable.corpus.captions import CaptionedImage
from trainable.corpus.image_ids import some_of
from trainable.errors import InputError
from trainable.progress import Progress

MAX_REGIONS = 1024
MAX_FEATURE_WIDTH = 16384
SAMPLED_IMAGES = 32
IMPORT_LABEL = "Importing features"
MOST_DETECTIONS = 100  # of Anderson et al. (2018)
_ROUNDS_TO_INFINITY = 65520.0
_CAST_AT_ONCE = 30_000  # for more values torch starts threads, which on a busy machine is ten times as slow


@dataclass(frozen=True)
class ImageRegions:
    id: str
    features: NDArray[Any]  # [regions, width]
    boxes: NDArray[np.float32] | None  # [regions, 4]: x1, y1, x2, y2 as shares of the image's sides
    origin: str = ""  # the file, and the line if it has lines, for messages
    is_grid: bool = False  # True where the source says so


class FeatureSource(Protocol):
    def read(self, images: Sequence[CaptionedImage], progress: Progress) -> Iterator[ImageRegions]:
        """The regions of each of `images`, in any order."""


class ImportedFeatures(FeatureSource, Protocol):
    def files(self, images: Sequence[CaptionedImage]) -> list[Path]:
        """The files whose contents decide the features of `images`. Cheap."""

    def has_boxes(self) -> bool: ...

    def aliases(self, images: Sequence[CaptionedImage]) -> list[tuple[str, str]]:
        """(id, name) of each image that a file of many images holds under a name other than its id."""

    def sizes(self, images: Sequence[CaptionedImage]) -> Sequence[tuple[float, float] | None]:
        """Each image's width and height, as far as they are not a plain part of `files`."""

    def has_channels_first(self, images: Sequence[CaptionedImage]) -> bool: ...

    def check_geometry(self, images: Sequence[CaptionedImage]) -> None:
        """Refuse boxes in pixels whose image has no known size."""


def are_grid_cells(sample: Sequence[ImageRegions]) -> bool:
    """Whether these are parts of a grid, and not a detector's regions, which come best first."""
    if any(regions.is_grid for regions in sample):
        return True
    if sample[0].boxes is None:
        counts = {len(regions.features) for regions in sample}
        return len(counts) == 1 or max(counts) > MOST_DETECTIONS
    areas = ((each.boxes[:, 2:] - each.boxes[:, :2]).prod(1) for each in sample if each.boxes is not None)
    return all(own.min() > own.max() / 4 for own in areas)  # the cells at an edge may be cut


def check_shape(place: str, shape: tuple[int, ...]) -> None:
    """Refuse features that are not [regions, width] within the limits."""
    if len(shape) != 2 or not (1 <= shape[0] <= MAX_REGIONS and 1 <= shape[1] <= MAX_FEATURE_WIDTH):
        raise InputError(
            f"{place}: the features have shape {list(shape)}. Give [regions, width], with 1 to "
            f"{MAX_REGIONS:,} regions and a width of 1 to {MAX_FEATURE_WIDTH:,}."
        )


def missing_error(
    place: Path | str, what: str, names: Sequence[str], total: int, advice: str = ""
) -> InputError:
    return InputError(
        f"{place} has no {what} for {len(names):,} of {total:,} images: {some_of(names)}. "
        + (advice or "Add them, or leave these images out with data.splits.")
    )


def unsized_error(place: Path | str, names: Sequence[str], advice: str) -> InputError:
    return InputError(
        f"The model needs boxes, but {place} has them in pixels for images of unknown size: "
        f"{some_of(names)}. {advice}"
    )


def check_values(place: str, features: NDArray[Any]) -> None:
    largest = float(np.abs(features).max())
    if not math.isfinite(largest):
        raise InputError(f"{place}: the features hold NaN or infinity. Extract them again.")
    if largest >= _ROUNDS_TO_INFINITY:
        raise InputError(
            f"{place}: a feature of magnitude {largest:g} is past half precision's 65,504. "
            "Scale the features down."
        )


def half_precision(features: NDArray[Any]) -> NDArray[np.float16]:
    # Torch would round float64 twice, and small arrays do not repay the second that importing it takes.
    if features.dtype != np.float32 or features.size < _CAST_AT_ONCE:
        return np.ascontiguousarray(features, np.float16)
    import torch  # its cast gives NumPy's bits in a tenth of the time

    pieces = np.array_split(features.ravel(), math.ceil(features.size / _CAST_AT_ONCE))
    halves = [torch.tensor(piece, dtype=torch.float16).numpy() for piece in pieces]
    return np.concatenate(halves).reshape(features.shape)
