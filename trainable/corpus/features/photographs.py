"""Finds photographs and opens them as a viewer would show them."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from trainable.corpus.captions import CaptionedImage
from trainable.corpus.features.regions import missing_error
from trainable.corpus.image_folders import files_in, only_match
from trainable.corpus.image_ids import PHOTOGRAPH_SUFFIXES, by_image_id, file_name, image_id, is_same_file
from trainable.errors import InputError
from trainable.progress import Progress

if TYPE_CHECKING:
    from PIL.Image import Image

BICUBIC = 3  # Pillow's number for that filter
# Pillow would hand some other formats, whatever their extension, to outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF")
_EXIF_ORIENTATION = 0x0112
_QUARTER_TURNS = (5, 6, 7, 8)
_BROKEN_SHOWN = 20


def find_photographs(folders: Path | Sequence[Path], images: Sequence[CaptionedImage]) -> list[Path]:
    """The photograph of each image, anywhere below `folders`."""
    folders = [folders] if isinstance(folders, Path) else folders
    by_stem = by_image_id(path for path in files_in(folders) if path.lower().endswith(PHOTOGRAPH_SUFFIXES))
    found, missing = [], []
    for image in images:
        matches = by_stem.get(image_id(image.file or image.id), [])
        if image.file:
            exact = [path for path in matches if is_same_file(file_name(path), image.file)]
            # Photographs may have been moved or converted, but dogs/1.jpg is not a missing cats/1.jpg.
            parent = PurePosixPath(image.file).parent
            if not exact and parent.name and not parent.is_absolute():
                own = [folder / parent for folder in folders if (folder / parent).is_dir()]
                if len(folders) > 1:  # each may itself be the folder that the name starts with
                    own += [
                        folder for folder in folders if folder.parts[-len(parent.parts) :] == parent.parts
                    ]
                matches = [path for path in matches if not own or Path(path).parent in own]
            matches = exact or matches
        if matches:
            found.append(Path(only_match(image, matches)))
        else:
            missing.append(image.file or image.id)
    if missing:
        raise missing_error(" or ".join(map(str, folders)), "photograph", missing, len(images))
    return found


def photograph_size(path: Path) -> tuple[int, int]:
    """Width and height when upright, from the header alone."""
    with _opened(path) as photograph:
        is_turned = photograph.getexif().get(_EXIF_ORIENTATION) in _QUARTER_TURNS
        return photograph.size[::-1] if is_turned else photograph.size


def read_pixels(path: Path, side: int, resample: int = BICUBIC) -> NDArray[np.uint8]:
    """The whole photograph, upright, as RGB [side, side, 3]. `resample` is one of Pillow's filters."""
    with _opened(path) as photograph:
        photograph.draft(None, (2 * side, 2 * side))  # a large JPEG decodes much faster at a reduced scale
        return np.asarray(_upright(photograph).resize((side, side), resample))


def read_upright(file: Path | IO[bytes], name: str | None = None) -> "Image":
    """In RGB, at its own size. `name` stands for the file in a message."""
    with _opened(file, name) as photograph:
        return _upright(photograph)


def _upright(photograph: "Image") -> "Image":
    from PIL import Image, ImageOps

    picture = ImageOps.exif_transpose(photograph)
    if picture.mode.startswith("I;16"):  # converting would clip it to white
        picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture.convert("RGB")


def check_photographs(paths: Sequence[Path], progress: Progress) -> None:
    """Decodes them all, because the header of a download that was cut short is whole."""

    def fault(path: Path) -> InputError | None:
        try:
            read_pixels(path, 1)
        except InputError as error:
            return error
        return None

    threads = ThreadPoolExecutor()
    try:
        faults = progress.track(threads.map(fault, paths), "Checking photographs", len(paths))
        if errors := list(filter(None, faults)):
            raise broken_error(errors)
    finally:
        threads.shutdown(cancel_futures=True)


def broken_error(errors: Sequence[InputError]) -> InputError:
    """One error for all the photographs that cannot be read."""
    if len(errors) == 1:
        return errors[0]
    lines = [f"{len(errors):,} photographs cannot be read:", *map(str, errors[:_BROKEN_SHOWN])]
    rest = len(errors) - _BROKEN_SHOWN
    return InputError("\n".join(lines + [f"And {rest:,} more."] * (rest > 0)))


@contextmanager
def _opened(path: Path | IO[bytes], name: str | None = None) -> Iterator["Image"]:
    from PIL import Image

    try:
        with Image.open(path, formats=_FORMATS) as photograph:
            yield photograph
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        raise InputError(
            f"{name or path} cannot be read as a photograph ({error}). Replace it or leave it out."
        ) from error
