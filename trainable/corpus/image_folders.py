"""Finds each image's file in a folder tree."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from trainable.corpus.captions import CaptionedImage
from trainable.corpus.image_ids import some_of
from trainable.errors import InputError


def files_below(folder: Path, visited: set[str] | None = None) -> Iterator[str]:
    """The paths of all visible files, sorted within each folder. Linked folders are followed once."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Check the path, and unpack it if it is an archive.")
    visited = set() if visited is None else visited
    for parent, folders, names in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        if real in visited:
            folders.clear()
            continue
        visited.add(real)
        # macOS leaves a hidden "._name" beside each file that it copies or archives.
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (f"{parent}/{name}" for name in sorted(names) if not name.startswith("."))


def files_in(folders: Sequence[Path]) -> list[str]:
    """Of several folders. One that is named twice, or lies in another, counts once."""
    visited: set[str] = set()
    return [file for folder in folders for file in files_below(folder, visited)]


def only_match(image: CaptionedImage, matches: Sequence[str]) -> str:
    if len(matches) > 1:
        raise InputError(
            f"Image {image.id} could be any of {some_of(matches)}. Keep one, or rename the others."
        )
    return matches[0]
