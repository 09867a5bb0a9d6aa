"""Which axis of an image's array is the width. PyTorch's feature maps have it first, and most others last."""

import math
from collections.abc import Sequence
from typing import Any, Literal

from numpy.typing import NDArray

from trainable.corpus.features.regions import MAX_REGIONS, MOST_DETECTIONS
from trainable.errors import InputError

Channels = Literal["first", "last"]
_WIDTH_STEP = 32  # the widths of published networks are multiples of it


def find_channels(place: str, shapes: Sequence[tuple[int, ...]], box_count: int | None) -> Channels:
    """From a few images' shapes, and the number of the first one's boxes. Ambiguity is refused."""
    shape = _without_batch(shapes[0])
    if len(shape) not in (2, 3) or 0 in shape:
        return "last"
    counts: dict[Channels, int] = {"last": math.prod(shape[:-1]), "first": math.prod(shape[1:])}
    readings = _grid_readings(*shape) if len(shape) == 3 else _flat_readings(*shape)
    if len(readings) == 1:
        return readings[0]
    # The number of regions may vary from image to image, and the width may not.
    if len({_without_batch(other)[:1] for other in shapes}) > 1:
        return "last"
    if len(fitting := [channels for channels in readings if counts[channels] == box_count]) == 1:
        return fitting[0]
    raise InputError(
        f"{place}: features of shape {list(shapes[0])} can be read in two ways. For {counts['first']:,} "
        f"regions of width {shape[0]:,}, set data.channels: first. For {counts['last']:,} regions of width "
        f"{shape[-1]:,}, set data.channels: last."
    )


def as_regions(place: str, features: NDArray[Any], channels: Channels) -> tuple[NDArray[Any], bool]:
    """[regions, width], and whether the array is a grid. A vector is one region, and cells go row by row."""
    if features.dtype.kind != "f":
        raise InputError(
            f"{place}: the array holds {features.dtype}, not features. Give floating-point numbers."
        )
    shape = _without_batch(features.shape)
    if not 1 <= len(shape) <= 3 or 0 in shape:
        return features, False  # `check_shape` refuses it
    sides = shape[1:] if channels == "first" else shape[:-1]
    if math.prod(sides) > MAX_REGIONS:
        raise InputError(
            f"{place}: the features have shape {list(features.shape)}. With the channels {channels}, that is "
            f"{math.prod(sides):,} regions. Give 1 to {MAX_REGIONS:,} regions, or correct data.channels."
        )
    flat = features.reshape(shape[0], -1).T if channels == "first" else features.reshape(-1, shape[-1])
    return flat, len(sides) == 2 and min(sides) > 1


def _without_batch(shape: tuple[int, ...]) -> tuple[int, ...]:
    return shape[1:] if len(shape) > 2 and shape[0] == 1 else shape


def _grid_readings(first: int, middle: int, last: int) -> list[Channels]:
    if first == middle or (first <= max(middle, last) and middle != last):
        return ["last"]
    is_map = middle == last or (middle > 1 and first * middle > MAX_REGIONS)
    return ["first"] if is_map and first > max(middle, last, _WIDTH_STEP) else ["first", "last"]


def _flat_readings(rows: int, columns: int) -> list[Channels]:
    """[regions, width] is the rule. It is doubted where the transpose looks as much like features."""
    if rows <= MOST_DETECTIONS or rows % _WIDTH_STEP or columns > MAX_REGIONS:
        return ["last"]
    if rows > columns:
        is_doubted = _is_usual_count(columns) or columns % _WIDTH_STEP != 0 or not _is_usual_count(rows)
    else:
        is_doubted = _is_usual_count(columns) and not _is_usual_count(rows)
    return ["first", "last"] if is_doubted else ["last"]


def _is_usual_count(regions: int) -> bool:
    """A detector's regions, or a square grid with or without a class token."""
    return regions <= MOST_DETECTIONS or regions - math.isqrt(regions) ** 2 <= 1
