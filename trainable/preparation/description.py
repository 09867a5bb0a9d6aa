"""Lines that tell the user what was read, so that a misread file is seen before training."""

from collections.abc import Mapping, Sequence
from statistics import fmean


def describe_splits(captions: Mapping[str, Sequence[int]]) -> str:
    """From the number of captions of each image of each split."""
    parts = []
    for split, counts in captions.items():
        if counts:
            mean = f", mean {fmean(counts):.1f}" if len(set(counts)) > 1 else ""
            each = f"{_span(counts)} caption{'s' * (max(counts) > 1)} each{mean}"
            parts.append(f"{len(counts):,} {split} ({each})")
    return f"Images: {', '.join(parts)}."


def describe_set(name: str, counts: Sequence[int], is_test: bool) -> str:
    """From the number of captions of each image of an evaluation set."""
    held = (
        f"{_span(counts)} caption{'s' * (max(counts) > 1)} each"
        if any(counts)
        else "no captions, so no scores"
    )
    return f"Evaluation set {name}: {len(counts):,} images ({held}){', used only with --test' * is_test}."


def describe_features(shapes: Sequence[Sequence[int]], backbone: str | None, has_boxes: bool) -> str:
    """From the regions and width of some images."""
    if not shapes:
        return f"Features: from {backbone}, whose regions and width are known once it has run."
    counts = [shape[0] for shape in shapes]
    size = f"{_span(counts)} region{'s' * (max(counts) > 1)} × {shapes[0][1]:,}"
    if backbone:
        return f"Features: {size}, from {backbone}."
    sample = f" in the first {len(counts)} images" if len(set(counts)) > 1 else ""
    return f"Features: {size}{sample}, {'with' if has_boxes else 'without'} boxes."


def _span(counts: Sequence[int]) -> str:
    return f"{min(counts):,} to {max(counts):,}" if len(set(counts)) > 1 else f"{counts[0]:,}"
