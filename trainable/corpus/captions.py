"""Reads captions from COCO JSON, Karpathy JSON, Flickr token files and tables."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from trainable.corpus.caption_tables import table_rows
from trainable.corpus.image_ids import can_name_image, file_name, image_id, is_file_name, is_same_file
from trainable.corpus.text_files import is_json, parse_json, read_text
from trainable.errors import InputError
from trainable.text.tokenizer import MAX_CAPTION_WORDS

MAX_CAPTION_CHARACTERS = 5000
_SPLIT_NAMES = {
    **dict.fromkeys(["train", "training", "restval"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}


@dataclass(frozen=True)
class CaptionedImage:
    id: str
    file: str | None
    captions: tuple[str, ...]
    split: str | None
    size: tuple[int, int] | None  # width, height in pixels


class _BadEntryError(Exception):
    """A cause and its remedy. The reader that catches it knows the place."""


def read_captions(paths: Sequence[Path]) -> list[CaptionedImage]:
    """The images that have captions, sorted by id. Each file's format is recognised from its content."""
    merged: dict[str, CaptionedImage] = {}
    for path in paths:
        images = list(_read_file(path))
        if not images:
            raise InputError(f"{path} holds no captions. Give a file that has some.")
        for image in images:
            try:
                _describe(merged, image)
            except _BadEntryError as error:
                raise InputError(f"{path}: {error}") from None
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


def _read_file(path: Path) -> Iterator[CaptionedImage]:
    text = read_text(path)
    if not is_json(path, text):
        return _read_table(path, text)
    content = parse_json(path, text, _without_tokens)
    if isinstance(content, list):
        content = {"annotations": content}
    if "annotations" in content:
        return _read_coco(path, content)
    if "images" in content:
        return _read_karpathy(path, content)
    raise InputError(
        f'{path} has neither "annotations" (COCO) nor "images" with "sentences" (Karpathy). '
        "Give a captions file in one of these formats, or a CSV."
    )


def _without_tokens(entry: dict[str, Any]) -> dict[str, Any]:
    # Karpathy's token lists are most of his file; dropping them as they are parsed saves time and memory.
    return {"raw": entry["raw"]} if "raw" in entry and "tokens" in entry else entry


def _read_coco(path: Path, content: dict[str, Any]) -> Iterator[CaptionedImage]:
    described: dict[str, CaptionedImage] = {}
    for number, entry in _entries(path, content, "images"):
        try:
            _describe(described, _json_image(entry, entry["id"], entry.get("file_name")))
        except (_BadEntryError, KeyError) as error:
            raise _json_error(path, "images", number, entry, error) from None
    ids: dict[Any, str] = {}
    captions: dict[str, list[str]] = {}
    for number, entry in _entries(path, content, "annotations"):
        try:
            name = entry["image_id"]
            if not isinstance(name, str | int) or name not in ids:
                key = _checked_id(name)
                if key not in described or is_file_name(str(name)):
                    _describe(described, _named_image(str(name)))
                ids[name] = key
            captions.setdefault(ids[name], []).append(_checked_caption(entry["caption"]))
        except (_BadEntryError, KeyError) as error:
            raise _json_error(path, "annotations", number, entry, error) from None
    return _with_captions(described, captions)


def _read_karpathy(path: Path, content: dict[str, Any]) -> Iterator[CaptionedImage]:
    described: dict[str, CaptionedImage] = {}
    captions: dict[str, list[str]] = {}
    for number, entry in _entries(path, content, "images"):
        try:
            sentences = entry["sentences"]
            if not isinstance(sentences, list):
                raise _BadEntryError('"sentences" is not a list. Put the captions in one.')
            if "cocoid" in entry and not image_id(entry["cocoid"]).isdigit():
                raise _BadEntryError(f'the "cocoid" is {entry["cocoid"]!r}. Give a number, or remove it.')
            file = entry.get("filename")
            if file and entry.get("filepath"):
                file = f"{entry['filepath']}/{file}"
            image = _json_image(entry, entry["cocoid"] if "cocoid" in entry else entry["filename"], file)
            _describe(described, image)
            for sentence in sentences:
                captions.setdefault(image.id, []).append(_checked_caption(_sentence_text(sentence)))
        except (_BadEntryError, KeyError) as error:
            raise _json_error(path, "images", number, entry, error) from None
    return _with_captions(described, captions)


def _sentence_text(sentence: Any) -> Any:
    if not isinstance(sentence, dict):
        return sentence
    tokens = sentence.get("tokens")
    return " ".join(map(str, tokens)) if isinstance(tokens, list) else sentence["raw"]


def _read_table(path: Path, text: str) -> Iterator[CaptionedImage]:
    described: dict[str, CaptionedImage] = {}
    ids: dict[tuple[str, str, str], str] = {}
    captions: dict[str, list[str]] = {}
    for line, name, file, split, caption in table_rows(path, text):
        try:
            if (name, file, split) not in ids:
                image = _named_image(name, file, split)
                _describe(described, image)
                ids[name, file, split] = image.id
            captions.setdefault(ids[name, file, split], []).append(_checked_caption(caption))
        except _BadEntryError as error:
            raise InputError(f"{path}, line {line}: {error}") from None
    return _with_captions(described, captions)


def _entries(path: Path, content: dict[str, Any], key: str) -> Iterator[tuple[int, dict[str, Any]]]:
    entries = content.get(key, [])
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise InputError(f'{path}: "{key}" is not a list of objects. Give a COCO or Karpathy captions file.')
    return enumerate(entries, 1)


def _json_error(path: Path, key: str, number: int, entry: dict[str, Any], error: Exception) -> InputError:
    name = entry.get("image_id", entry.get("filename", entry.get("file_name")))
    place = f'{path}, entry {number} of "{key}"' + ("" if name is None else f" (image {name})")
    if isinstance(error, KeyError):
        return InputError(f'{place} has no "{error.args[0]}". Give a COCO or Karpathy captions file.')
    return InputError(f"{place}: {error}")


def _json_image(entry: dict[str, Any], name: Any, file: Any) -> CaptionedImage:
    try:
        width, height = int(entry["width"]), int(entry["height"])
    except (KeyError, TypeError, ValueError, OverflowError):
        width = height = 0
    size = (width, height) if width > 0 and height > 0 else None
    return _named_image(name, str(file or ""), str(entry.get("split") or ""), size)


def _named_image(
    name: Any, file: str = "", split: str = "", size: tuple[int, int] | None = None
) -> CaptionedImage:
    split = split.strip().lower()
    if split and split not in _SPLIT_NAMES:
        raise _BadEntryError(f'the split "{split}" is unknown. Write train, restval, val or test.')
    if not file and is_file_name(str(name)):
        file = str(name)
    return CaptionedImage(_checked_id(name), file_name(file) or None, (), _SPLIT_NAMES.get(split), size)


def _checked_id(name: Any) -> str:
    key = image_id(name) if can_name_image(name) else ""
    if not key:
        raise _BadEntryError(f"{name!r} does not name an image. Give its id or its file name.")
    return key


def _checked_caption(text: Any) -> str:
    if not isinstance(text, str):
        raise _BadEntryError(f"the caption is {text!r:.40}, not text. Write it as a string, or remove it.")
    words = text.replace("\0", " ").split()  # fixed-width exports pad with NUL
    if not words:
        raise _BadEntryError("the caption is empty. Fill it in, or remove it.")
    caption = " ".join(words)
    if len(words) > MAX_CAPTION_WORDS or len(caption) > MAX_CAPTION_CHARACTERS:
        raise _BadEntryError(
            f"the caption has {len(words):,} words and {len(caption):,} characters; the limits are "
            f"{MAX_CAPTION_WORDS} words and {MAX_CAPTION_CHARACTERS:,} characters. Shorten or remove it."
        )
    return caption


def _describe(described: dict[str, CaptionedImage], image: CaptionedImage) -> None:
    earlier = described.get(image.id)
    described[image.id] = image if earlier is None else _merge(earlier, image)


def _merge(first: CaptionedImage, second: CaptionedImage) -> CaptionedImage:
    if first.file and second.file and not is_same_file(first.file, second.file):
        raise _BadEntryError(
            f"{first.file} and {second.file} are different files with the same id, {first.id}. "
            "Give one of them another name or id."
        )
    if first.split and second.split and first.split != second.split:
        raise _BadEntryError(f"image {first.id} is in both {first.split} and {second.split}. Keep it in one.")
    return replace(
        first,
        file=max(first.file or "", second.file or "", key=len) or None,
        # Files that overlap must not double a caption's weight.
        captions=first.captions + tuple(text for text in second.captions if text not in first.captions),
        split=first.split or second.split,
        size=first.size or second.size,
    )


def _with_captions(
    described: dict[str, CaptionedImage], captions: dict[str, list[str]]
) -> Iterator[CaptionedImage]:
    for key, texts in captions.items():
        image = described[key]
        yield CaptionedImage(key, image.file, tuple(texts), image.split, image.size)
