"""Gathers the entries of captions files into images, and finds images by their names."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from trainable.corpus.entries import Entry, read_entries
from trainable.corpus.fields import RECOGNISED, SPLIT_NAMES, Fields
from trainable.corpus.image_ids import file_name, image_id, is_file_name, is_same_file, some_of
from trainable.errors import InputError
from trainable.progress import SILENT, Progress


@dataclass(frozen=True)
class CaptionedImage:
    id: str
    file: str | None
    captions: tuple[str, ...]
    split: str | None
    size: tuple[int, int] | None  # width, height in pixels
    # Of Karpathy's "imgid" and the file's stem, the one that is not the id. Results may use either.
    other_id: str | None = field(default=None, compare=False)


def read_captions(
    paths: Sequence[Path], fields: Fields = RECOGNISED, progress: Progress = SILENT
) -> list[CaptionedImage]:
    """The images that have captions, sorted by id."""
    return [image for image in read_images(paths, fields, progress, needs_captions=True) if image.captions]


def read_images(
    paths: Sequence[Path],
    fields: Fields = RECOGNISED,
    progress: Progress = SILENT,
    needs_captions: bool = False,
) -> list[CaptionedImage]:
    """Every image that the files or folders name, sorted by id. Captions are read only if they are needed."""
    merged: dict[str, CaptionedImage] = {}
    for path in paths:
        for image in _read_file(path, fields, progress, needs_captions):
            earlier = merged.get(image.id)
            if earlier is None or (image.captions and not earlier.captions):
                merged[image.id] = image
            elif image.captions or not needs_captions:
                merged[image.id] = _merge(earlier, image, str(path))
    if needs_captions and (bare := [name for name, image in merged.items() if not image.captions]):
        progress.note(f"Left out {len(bare):,} image(s) without a caption: {some_of(bare)}.")
    return [merged[name] for name in sorted(merged)]


def images_by_name(images: Sequence[CaptionedImage]) -> dict[str, CaptionedImage]:
    """Each image under its id, and under its file's stem unless stems and ids could be confused."""
    by_id = {image.id: image for image in images}
    by_either = dict(by_id)
    for image in images:
        if image.file and by_either.setdefault(image_id(image.file), image) is not image:
            return by_id
    return by_either


def names_within(
    corpus: Sequence[CaptionedImage], images: Sequence[CaptionedImage]
) -> dict[str, CaptionedImage]:
    """The names of `images`. All of the corpus decides, so that a part of it is matched as the whole is."""
    ids = {image.id for image in images}
    return {name: image for name, image in images_by_name(corpus or images).items() if image.id in ids}


def image_finder(images: Sequence[CaptionedImage]) -> Callable[[str], CaptionedImage | None]:
    """Finds an image by a written name. A file name means the file, even where its stem is another's id."""
    by_name = images_by_name(images)
    by_stem: dict[str, list[CaptionedImage]] = {}
    for image in images:
        by_stem.setdefault(image_id(image.file or ""), []).append(image)

    def find(name: str) -> CaptionedImage | None:
        found = by_stem.get(image_id(name), []) if is_file_name(name) else []
        if len(found) > 1:
            found = [image for image in found if is_same_file(image.file or "", file_name(name))]
            return found[0] if len(found) == 1 else None
        return found[0] if found else by_name.get(image_id(name))

    return find


def _read_file(path: Path, fields: Fields, progress: Progress, needs_captions: bool) -> list[CaptionedImage]:
    described: dict[str, CaptionedImage] = {}
    captions: dict[str, list[str]] = {}
    ids: dict[tuple[str, str, str, str], str] = {}
    skipped: dict[str, list[str]] = {}
    for entry in read_entries(path, fields, progress, needs_captions=needs_captions, skips=True):
        if (naming := (entry.image, entry.file, entry.split, entry.part.folder)) not in ids:
            image = _described(entry, fields)
            earlier, ids[naming] = described.get(image.id), image.id
            described[image.id] = _merge(earlier, image, entry.place) if earlier else image
        if not entry.is_rejected and any(entry.captions):
            captions.setdefault(ids[naming], []).extend(filter(None, entry.captions))
        elif needs_captions and not entry.part.only_describes:
            cause = "marked as rejected or precanned" if entry.is_rejected else "empty"
            skipped.setdefault(cause, []).append(entry.place)
    if not (captions if needs_captions else described):
        raise InputError(f"{path} holds no {'captions' if needs_captions else 'images'}. Check the path.")
    for cause, places in skipped.items():
        progress.note(f"Skipped {len(places):,} row(s) whose caption is {cause}: {some_of(places, 3)}.")
    return [
        CaptionedImage(key, image.file, tuple(captions.get(key, ())), image.split, image.size, image.other_id)
        for key, image in described.items()
    ]


def _described(entry: Entry, fields: Fields) -> CaptionedImage:
    if entry.split and entry.split not in SPLIT_NAMES:
        raise InputError(f'{entry.place}: the split "{entry.split}" is unknown. Write train, val or test.')
    if not (key := image_id(entry.image)):
        raise InputError(f"{entry.place}: {entry.image!r} does not name an image. Give its id or file name.")
    try:
        width, height = int(entry.record["width"]), int(entry.record["height"])
    except (KeyError, TypeError, ValueError, OverflowError):
        width = height = 0
    size = (width, height) if entry.part.has_sizes and width > 0 and height > 0 else None
    file = file_name(entry.file or (entry.image if is_file_name(entry.image) else ""))
    imgid, other = entry.record.get("imgid", entry.record.get("img_id")), None
    if imgid is not None and not fields.image and "cocoid" not in entry.record:
        other = {image_id(imgid): image_id(file), image_id(file): image_id(imgid)}.get(key)
    split = SPLIT_NAMES.get(entry.split)
    return CaptionedImage(key, entry.part.folder + file if file else None, (), split, size, other)


def _merge(first: CaptionedImage, second: CaptionedImage, place: str) -> CaptionedImage:
    if first.file and second.file and not is_same_file(first.file, second.file):
        raise InputError(
            f"{place}: {first.file} and {second.file} are different files with the same id, {first.id}. "
            "Give one of them another name or id."
        )
    if first.split and second.split and first.split != second.split:
        raise InputError(f"{place}: image {first.id} is in both {first.split} and {second.split}. Keep one.")
    file = max(first.file or "", second.file or "", key=len) or None
    # Files that overlap must not double a caption's weight.
    captions = first.captions + tuple(text for text in second.captions if text not in first.captions)
    split, size = first.split or second.split, first.size or second.size
    return CaptionedImage(first.id, file, captions, split, size, first.other_id or second.other_id)
