"""Checks boxes and expresses them as shares of the image's sides."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainable.errors import InputError

# Detectors overshoot the frame a little. Much more means the wrong size or the wrong layout.
_OVERSHOOT = 0.25
_LARGEST_RELATIVE = 2.0


def are_pixels(boxes: NDArray[Any]) -> bool:
    return bool(boxes.max(initial=0) > _LARGEST_RELATIVE)


def relative_boxes(place: str, boxes: NDArray[Any], size: tuple[float, float] | None) -> NDArray[np.float32]:
    """Boxes [regions, 4] within 0 and 1. Pixels are divided by `size`, or without one by their own extent."""
    if boxes.ndim != 2 or boxes.shape[1] != 4 or not len(boxes):
        raise InputError(f"{place}: the boxes have shape {list(boxes.shape)}. Give [regions, 4].")
    boxes = boxes.astype(np.float32)
    if not np.isfinite(boxes).all():
        raise InputError(f"{place}: the boxes hold NaN or infinity. Extract them again.")
    if (boxes[:, 2:] < boxes[:, :2]).any():
        raise InputError(
            f"{place}: a box ends before it starts. Give x1, y1, x2, y2, not x, y, width, height."
        )
    right, bottom = boxes[:, 2:].max(axis=0)
    width, height = (size or (max(right, 1), max(bottom, 1))) if are_pixels(boxes) else (1, 1)
    boxes /= np.array([width, height, width, height], np.float32)
    if boxes.max() > 1 + _OVERSHOOT or boxes.min() < -_OVERSHOOT:
        raise InputError(
            f"{place}: boxes up to ({right:g}, {bottom:g}) lie outside an image of {width:g} × {height:g}. "
            "Give relative boxes, or the photographs at the size that the detector saw."
        )
    return boxes.clip(0, 1)


def grid_boxes(side: int) -> NDArray[np.float32]:
    """The cells of a square grid, row by row: [side², 4]."""
    top, left = np.divmod(np.arange(side * side), side)
    return np.asarray(np.stack([left, top, left + 1, top + 1], axis=1) / side, np.float32)
