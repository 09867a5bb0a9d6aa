"""Opens features that were extracted elsewhere."""

import re
from collections.abc import Sequence
from pathlib import Path

from trainable.corpus.captions import CaptionedImage
from trainable.corpus.features.array_containers import SAFETENSORS, is_container
from trainable.corpus.features.array_files import ArrayFiles, ArrayFolder, Part, StackedArrays, open_container
from trainable.corpus.features.array_source import ArraySource
from trainable.corpus.features.bottom_up_tsv import BottomUpTsv
from trainable.corpus.features.channels import Channels
from trainable.corpus.features.regions import ImportedFeatures
from trainable.corpus.features.size_order import SizeOrder
from trainable.corpus.image_folders import files_below
from trainable.corpus.image_ids import ARRAY_SUFFIXES, some_of
from trainable.errors import InputError

_SHARD = re.compile(r"\.tsv(\.\d+)?$", re.IGNORECASE)
_PICKLES = (".pth", ".pt", ".pkl", ".pickle")


def open_features(
    features: Path,
    boxes: Path | None = None,
    images: Path | Sequence[Path] = (),
    corpus: Sequence[CaptionedImage] = (),
    *,
    ids: Path | None = None,
    channels: Channels | None = None,
    size_order: SizeOrder | None = None,
) -> ImportedFeatures:
    """`images`, the folders of photographs, are read only for the sizes that boxes in pixels need.

    `corpus` is every image that may be asked for. `ids` lists the image of each row of stacked arrays.
    """
    stored = _open(features, "features", corpus, ids)
    if boxes and isinstance(stored, BottomUpTsv):
        raise InputError(f"{features} holds its own boxes. Remove data.boxes.")
    stored_boxes = _open(boxes, "boxes", corpus, ids) if boxes and boxes != features else None
    if isinstance(stored_boxes, BottomUpTsv):
        raise InputError(f"{boxes} cannot supply boxes alone. Give a folder of .npy files or an HDF5 file.")
    if ids and not any(isinstance(each, StackedArrays) for each in (stored, stored_boxes)):
        raise InputError(
            f"data.feature_ids is set, but {features} is not a file with one array for all images. "
            'Remove the key, or name that file in data.features and call its array "features".'
        )
    if not isinstance(stored, BottomUpTsv):
        return ArraySource(stored, stored_boxes, images, corpus, channels, size_order)
    if channels == "first":
        raise InputError(
            f"The channels of a bottom-up TSV such as {features} are last. Remove data.channels."
        )
    return stored


def _open(
    path: Path, part: Part, corpus: Sequence[CaptionedImage], ids: Path | None
) -> BottomUpTsv | ArrayFiles:
    if not path.exists():
        raise InputError(f"{path} does not exist. Check data.features and data.boxes.")
    files = list(files_below(path)) if path.is_dir() else [str(path)]

    def ending(*suffixes: str) -> list[str]:
        return [file for file in files if file.lower().endswith(suffixes)]

    shards = [Path(file) for file in files if _SHARD.search(file)]
    if path.is_dir() and (arrays := ending(*ARRAY_SUFFIXES) or (not shards and ending(SAFETENSORS))):
        return ArrayFolder(path, arrays, part)
    if shards:
        return BottomUpTsv(path, shards, corpus)
    if not path.is_dir() and is_container(path):
        return open_container(path, part, ids)
    if pickles := ending(*_PICKLES):
        raise InputError(
            f"{path} holds pickled {part} ({some_of([Path(file).name for file in pickles])}), which are "
            "never loaded, because a pickle can run any code. Save them with safetensors or numpy."
        )
    raise InputError(
        f"{path} holds no {part}. Give a bottom-up .tsv, HDF5, .safetensors, .npz or .npy file, or a folder "
        "of .tsv, .npy, .npz or .safetensors files; unpack an archive first. "
        "For photographs, use data.images."
    )
