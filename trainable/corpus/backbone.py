"""Features from photographs: the cells of a pretrained model's last feature map are the regions."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from trainable.corpus.boxes import grid_boxes
from trainable.corpus.captions import CaptionedImage
from trainable.corpus.image_ids import image_id
from trainable.corpus.photographs import find_photographs, read_pixels
from trainable.corpus.regions import MAX_REGIONS, ImageRegions
from trainable.errors import InputError
from trainable.progress import Progress

if TYPE_CHECKING:
    from trainable.corpus.grid_encoder import GridEncoder

DEFAULT_BACKBONE = "microsoft/resnet-50"
MAX_GRID_SIDE = math.isqrt(MAX_REGIONS)


class Backbone:
    """`name` is a transformers model on the hub or in a folder. Nothing is loaded until it is needed."""

    def __init__(self, images: Path, name: str = DEFAULT_BACKBONE, grid_side: int | None = None) -> None:
        if grid_side is not None and not 1 <= grid_side <= MAX_GRID_SIDE:
            raise InputError(f"data.grid_side is {grid_side}. Give a number from 1 to {MAX_GRID_SIDE}.")
        self._folder, self._name, self._grid_side = images, name, grid_side

    def files(self, images: Sequence[CaptionedImage]) -> list[Path]:
        """The photographs, then the model's own files if it is a folder."""
        model = Path(self._name)
        model_files = sorted([*model.glob("*.json"), *model.glob("*.safetensors")]) if model.is_dir() else []
        return find_photographs(self._folder, images) + model_files

    def has_boxes(self) -> bool:
        return True

    def read(self, images: Sequence[CaptionedImage], progress: Progress) -> Iterator[ImageRegions]:
        paths = find_photographs(self._folder, images)
        regions = self._extract([image.id for image in images], paths)
        yield from progress.track(regions, "Extracting features", len(images))

    def extract(self, paths: Sequence[Path]) -> Iterator[ImageRegions]:
        """The regions of any photographs, in order."""
        for path in paths:
            if not path.is_file():
                raise InputError(f"{path} is not a file. Give the path of a photograph.")
        return self._extract([image_id(path.name) for path in paths], paths)

    @cached_property
    def _encoder(self) -> "GridEncoder":
        from trainable.corpus.grid_encoder import GridEncoder

        return GridEncoder(self._name, self._grid_side)

    def _extract(self, ids: Sequence[str], paths: Sequence[Path]) -> Iterator[ImageRegions]:
        encoder = self._encoder
        size = encoder.batch_size
        with ThreadPoolExecutor() as threads:

            def decode(start: int) -> Iterator[np.ndarray]:
                return threads.map(lambda path: read_pixels(path, encoder.side), paths[start : start + size])

            upcoming = decode(0)
            for start in range(0, len(paths), size):
                pixels, upcoming = np.stack(list(upcoming)), decode(start + size)
                for index, features in enumerate(encoder.encode(pixels), start):
                    boxes = grid_boxes(math.isqrt(len(features)))
                    yield ImageRegions(ids[index], features, boxes, str(paths[index]))
