"""Whether a stored pair of numbers is an image's height and width, as DLCT's are, or the other way round."""

from collections.abc import Iterable, Iterator
from itertools import islice
from statistics import mode
from typing import Any, Literal

from numpy.typing import NDArray

SizeOrder = Literal["height_width", "width_height"]
Size = tuple[float, float]
_ROUNDING, _VOTERS = 1.02, 31


def find_size_order(images: Iterable[tuple[Size, NDArray[Any], Size | None]]) -> SizeOrder | None:
    """From each image's pair, its boxes in pixels, and its size in the captions. None if nothing tells."""
    # Several vote, since one box may overshoot the frame.
    votes = list(islice(_votes(images), _VOTERS))
    return mode(votes) if votes else None


def _votes(images: Iterable[tuple[Size, NDArray[Any], Size | None]]) -> Iterator[SizeOrder]:
    for pair, boxes, known in images:
        if pair[0] == pair[1] or boxes.ndim != 2 or boxes.shape[1] != 4 or not len(boxes):
            continue
        right, bottom = boxes[:, 2:].max(axis=0)
        sizes: dict[SizeOrder, Size] = {"width_height": pair, "height_width": pair[::-1]}
        fitting = [
            order
            for order, (width, height) in sizes.items()
            if right <= width * _ROUNDING and bottom <= height * _ROUNDING
        ]
        if len(fitting) == 2:
            fitting = [order for order in fitting if sizes[order] == known]
        yield from fitting
