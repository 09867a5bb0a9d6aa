"""Features from photographs: the cells of a pretrained model's last feature map are the regions."""

import copy
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from trainable.corpus.captions import CaptionedImage
from trainable.corpus.features.backbone_files import check_grid_side, locate, model_files
from trainable.corpus.features.backbone_outline import Outline
from trainable.corpus.features.boxes import grid_boxes
from trainable.corpus.features.photographs import find_photographs
from trainable.corpus.features.regions import MAX_REGIONS, ImageRegions
from trainable.corpus.image_ids import image_id
from trainable.errors import InputError
from trainable.keys import key_of
from trainable.workspace.digests import digest_files

if TYPE_CHECKING:
    from trainable.corpus.features.grid_encoder import GridEncoder

DEFAULT_BACKBONE = "microsoft/resnet-50"
EXTRACTION_REVISION = 2  # raise it whenever the same files would give other features
MAX_GRID_SIDE = math.isqrt(MAX_REGIONS)


class Backbone:
    """`name` is a model of transformers or timm, on the hub or in a folder. It is loaded only when needed.

    Without a `commit`, a hub model is the one in the hub's cache, or else the hub's newest.
    """

    def __init__(
        self,
        images: Path | Sequence[Path],
        name: str = DEFAULT_BACKBONE,
        grid_side: int | None = None,
        commit: str | None = None,
    ) -> None:
        if grid_side is not None and not 1 <= grid_side <= MAX_GRID_SIDE:
            raise InputError(f"data.grid_side is {grid_side}. Give a number from 1 to {MAX_GRID_SIDE}.")
        self._folders, self.name, self.grid_side, self._commit = images, name, grid_side, commit
        self._revision = EXTRACTION_REVISION

    @classmethod
    def restore(cls, description: dict[str, Any]) -> Self:
        """The backbone that gave `description`, to `extract` from new photographs."""
        name = description["name"]
        backbone = cls(Path(), name, description["grid_side"], description.get("commit"))
        if "identity" not in description:
            backbone._revision = 1  # its trial has learnt from that revision's pixels
        elif backbone.identity() != description["identity"]:
            raise InputError(
                f"The files of the backbone {name} have changed since this trial was trained. "
                "Put the earlier files back, or run the sweep again."
            )
        return backbone

    def pooled_to(self, grid_side: int | None) -> Self:
        """The same model at the same commit."""
        other = copy.copy(self)
        other.grid_side, other._location = grid_side, self._location
        return other

    def identity(self) -> str:
        """A key of what turns a photograph into features. The model's name and place do not count."""
        files = model_files(self.name, self._location[0])
        return key_of(self._revision, self.grid_side, [file.name for file in files], digest_files(files))

    def description(self) -> dict[str, Any]:
        """JSON for `restore`."""
        return {
            "name": self.name,
            "grid_side": self.grid_side,
            "commit": self._location[1],
            "identity": self.identity(),
        }

    def check(self) -> None:
        """Refuse, without torch, what the files show that extraction would refuse."""
        outline = Outline(self.name, self._location[0])
        outline.check_libraries()
        if self.grid_side and (grid := outline.grid()):
            check_grid_side(self.name, self.grid_side, grid[0])

    def expected_shape(self) -> tuple[int, int] | None:
        """Regions and width, if the files tell them."""
        grid = Outline(self.name, self._location[0]).grid()
        return grid and ((self.grid_side or grid[0]) ** 2, grid[1])

    def files(self, images: Sequence[CaptionedImage]) -> list[Path]:
        return find_photographs(self._folders, images)

    def extract(self, paths: Sequence[Path]) -> Iterator[ImageRegions]:
        """The regions of any photographs, in order. Nothing is kept."""
        for path in paths:
            if not path.is_file():
                raise InputError(f"{path} is not a file. Give the path of a photograph.")
        for path, found in zip(paths, self.grids(paths, [self.grid_side]), strict=True):
            if isinstance(found, InputError):
                raise found
            yield cells_as_regions(image_id(path.name), found[0], path)

    @property
    def batch_size(self) -> int:
        """`grids` gives this many for each pass through the network."""
        return self._encoder.batch_size

    def grids(
        self, paths: Sequence[Path], sides: Sequence[int | None]
    ) -> Iterator[list[NDArray[np.float32]] | InputError]:
        """For each photograph, its [cells, width] at each of the grid `sides`, or why it cannot be read."""
        encoder = self._encoder
        size = encoder.batch_size

        def pixels_of(path: Path) -> NDArray[np.float32] | InputError:
            try:
                return encoder.preprocessing.read(path)
            except InputError as error:
                return error

        with ThreadPoolExecutor() as threads:
            upcoming = threads.map(pixels_of, paths[:size])
            for start in range(size, len(paths) + size, size):
                batch, upcoming = list(upcoming), threads.map(pixels_of, paths[start : start + size])
                whole = [pixels for pixels in batch if not isinstance(pixels, InputError)]
                encoded = zip(*encoder.encode(whole, sides) if whole else (), strict=True)
                yield from (each if isinstance(each, InputError) else list(next(encoded)) for each in batch)

    @cached_property
    def _location(self) -> tuple[Path, str | None]:
        """Found once, so that the key and the features come from one commit."""
        return locate(self.name, self._commit)

    @cached_property
    def _encoder(self) -> "GridEncoder":
        from trainable.corpus.features.grid_encoder import GridEncoder

        return GridEncoder(self.name, self._location[0], self._revision)


def cells_as_regions(name: str, features: NDArray[Any], photograph: Path) -> ImageRegions:
    return ImageRegions(name, features, grid_boxes(math.isqrt(len(features))), str(photograph))
