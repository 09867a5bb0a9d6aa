"""Decides which images are for training, validation and testing."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from trainable.corpus.captions import CaptionedImage, image_finder
from trainable.corpus.entries import read_entries
from trainable.corpus.fields import RECOGNISED, SPLIT_NAMES, Fields
from trainable.corpus.image_ids import image_id, some_of
from trainable.errors import InputError
from trainable.keys import key_of

Lists = Mapping[str, Sequence[Path]]
SPLITS = ("train", "val", "test")
_DRAWN_SHARE = 0.1
_MAX_DRAWN_IMAGES = 5000
# A downloader's name for a second copy, never a photograph's. Flickr8k's token file has captions for one.
_STRAY_COPY = re.compile(r"\.jpg\.\d+$")


@dataclass(frozen=True)
class Corpus:
    splits: dict[str, list[CaptionedImage]]
    skipped_images: int
    skipped_captions: int


def assign_splits(images: Sequence[CaptionedImage], lists: Lists, fields: Fields = RECOGNISED) -> Corpus:
    """Lists come first, then the captions file's own splits, then a seeded draw."""
    split_of = _listed_splits(images, lists, fields)
    unlisted = [image for image in images if image.id not in split_of and not _STRAY_COPY.search(image.id)]
    has_own_splits = any(image.split for image in images)
    for image in unlisted:
        split = image.split if has_own_splits else "train"
        if split and not lists.get(split):
            split_of[image.id] = split
    if not has_own_splits and not any(lists.values()):
        _draw_from_training(split_of, ["val", "test"] if len(images) >= 1 / _DRAWN_SHARE else ["val"])
    elif "val" not in split_of.values():
        _draw_from_training(split_of, ["val"])

    ordered = sorted(images, key=lambda image: image.id)
    splits = {split: [image for image in ordered if split_of.get(image.id) == split] for split in SPLITS}
    if not splits["train"]:
        raise InputError(
            f"No image is left for training: of {len(images):,}, {len(splits['val']):,} are for "
            f"validation and {len(splits['test']):,} for testing. Add images, or change data.splits."
        )
    skipped = [image for image in images if image.id not in split_of]
    return Corpus(splits, len(skipped), sum(len(image.captions) for image in skipped))


def read_published_splits(path: Path) -> dict[str, list[str]]:
    """The train, val and test ids in a dataset_splits file of Bugliarello and Elliott (2021)."""
    listed = _names_by_split(path, RECOGNISED)
    if "train" not in listed:
        raise InputError(f'{path} has no "train_images". Give one of the published dataset_splits files.')
    return {split: list(dict.fromkeys(map(image_id, listed.get(split, ())))) for split in SPLITS}


def _draw_from_training(split_of: dict[str, str], splits: Sequence[str]) -> None:
    # Ranking by a hash makes the draw independent of file order, and nearly so of added images.
    training = [name for name, split in split_of.items() if split == "train"]
    training.sort(key=lambda name: key_of("split", name))
    count = min(max(1, int(len(training) * _DRAWN_SHARE)), _MAX_DRAWN_IMAGES)
    for split, drawn in zip(splits, (training[:count], training[-count:]), strict=False):
        split_of.update(dict.fromkeys(drawn, split))


def _listed_splits(images: Sequence[CaptionedImage], lists: Lists, fields: Fields) -> dict[str, str]:
    if unknown := sorted(set(lists) - set(SPLITS)):
        raise InputError(f"data.splits has no split called {some_of(unknown)}. Use train, val and test.")
    if not any(lists.values()):
        return {}
    find = image_finder(images)
    split_of: dict[str, str] = {}
    listed: list[tuple[str, Path, set[str]]] = []
    for split in SPLITS:
        for path in lists.get(split, ()):
            found = {name: find(name) for name in listed_names(path, split, fields)}
            if missing := [name for name, image in found.items() if image is None]:
                raise InputError(
                    f"{path} lists images that have no captions: {some_of(missing)}. "
                    "Add their captions to data.captions, or remove them from the list."
                )
            ids = {image.id for image in found.values() if image}
            for other_split, other_path, other_ids in listed:
                if other_split != split and (shared := ids & other_ids):
                    raise InputError(
                        f"The splits {other_split} ({other_path}) and {split} ({path}) overlap in "
                        f"{some_of(sorted(shared))}. Keep each image in one split."
                    )
            listed.append((split, path, ids))
            split_of.update(dict.fromkeys(ids, split))
    return split_of


def listed_names(path: Path, split: str, fields: Fields = RECOGNISED) -> list[str]:
    listed = _names_by_split(path, fields)
    names = listed.get(split) if len(listed) > 1 else next(iter(listed.values()), None)
    if not names:
        raise InputError(f"{path} lists no images for {split}. Write one a line, or leave the list out.")
    return names


def _names_by_split(path: Path, fields: Fields) -> dict[str, list[str]]:
    listed: dict[str, list[str]] = {}
    for entry in read_entries(path, fields, needs_captions=False):
        if not entry.part.only_describes:
            listed.setdefault(SPLIT_NAMES.get(entry.split, entry.split), []).append(entry.image)
    return listed
