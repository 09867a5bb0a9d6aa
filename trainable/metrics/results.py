"""Reads anybody's results, and finds the references of each."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from trainable.corpus.captions import CaptionedImage, image_finder, read_images
from trainable.corpus.entries import Entry, caption_texts, read_entries
from trainable.corpus.fields import Fields, plain
from trainable.corpus.image_ids import image_id, is_file_name, some_of
from trainable.errors import InputError
from trainable.progress import Progress

_OUTPUT = re.compile(
    r"(model)?(pred(icted|iction)?|gen(erated|eration)?|hyp(othesis)?|output|response|answer|result"
    r"|completion|candidate)(caption|text)?s?"
)
_COPIED_SHARE = 0.9


def read_results(
    path: Path, references: Sequence[Path], fields: Fields, result_fields: Fields, progress: Progress
) -> tuple[dict[str, list[str]], dict[str, CaptionedImage]]:
    """By id: each scored image's captions, best first, and every image that has references."""
    entries = [each for each in read_entries(path, result_fields, progress) if not each.part.only_describes]
    if not entries:
        raise InputError(f'{path} is empty. Results look like [{{"image_id": 42, "caption": "a dog"}}, ...].')
    known = read_images(references, fields, progress, needs_captions=True)
    captions: dict[str, list[str]] = {}
    for entry, image in zip(entries, _matched(path, entries, known, progress), strict=True):
        ranked = _ranked(entry, result_fields)
        if captions.setdefault(image.id, ranked) != ranked:
            raise InputError(
                f"{entry.place}: image {image.id} has more than one entry, and they differ. "
                'Keep one; several captions of an image go in a list under "captions".'
            )
    if repeats := len(entries) - len(captions):
        progress.note(f"{path}: dropped {repeats:,} exact repeat(s) of a result.")
    referenced = {image.id: image for image in known if image.captions}
    if referenced.keys().isdisjoint(captions):
        raise InputError(f"{path}: none of its images has a reference caption. Give other references.")
    scored = {name: texts for name, texts in captions.items() if name in referenced}
    copied = sum(texts[0].lower() in map(str.lower, referenced[n].captions) for n, texts in scored.items())
    if copied > 1 and copied >= _COPIED_SHARE * len(scored):  # one may be chance
        progress.note(
            f"{path}: {copied:,} of {len(scored):,} results equal a reference word for word. If the field "
            f"{entries[0].roles.captions[0]} is the ground truth, name another: --result-fields caption=NAME."
        )
    return scored, referenced


def _ranked(entry: Entry, fields: Fields) -> list[str]:
    if not entry.captions:  # skipping it would raise the score of a system that failed
        raise InputError(f'{entry.place} needs text as its caption. Write "" for an empty one.')
    used, record = entry.roles.captions[0], entry.record
    rivals = [n for n in record if _OUTPUT.fullmatch(plain(n)) and _is_other_text(record[n], record[used])]
    if not fields.caption and (rivals or plain(used).startswith("references")):
        held = f"both {used} and {rivals[0]}" if rivals else f"{used}, which are not results"
        raise InputError(f"{entry.place} has {held}. Choose a field with --result-fields caption=NAME.")
    if fields.caption or used != "caption" or not isinstance(record.get("captions"), list):
        return entry.captions
    if record["captions"][:1] != [record["caption"]] or {*map(type, record["captions"])} != {str}:
        raise InputError(f'{entry.place}: "captions" must be texts that start with "caption". Remove one.')
    return caption_texts(record["captions"], Counter())


def _is_other_text(value: object, caption: object) -> bool:
    """Token ids and scores are no rivals to a caption, and neither is a copy of it."""
    first = value[0] if isinstance(value, list) and value else value
    return value != caption and isinstance(first, str | dict)


def _matched(
    path: Path, entries: list[Entry], known: list[CaptionedImage], progress: Progress
) -> list[CaptionedImage]:
    """A number may be an image's id or its other id. If both fit, the reading that is a whole split wins."""
    names, find = [entry.image for entry in entries], image_finder(known)
    others = {image.other_id: image for image in known}
    by_id = [image for name in names if (image := find(name))]
    by_other = [image for name in names if not is_file_name(name) and (image := others.get(image_id(name)))]
    fitting = [reading for reading in (by_id, by_other) if len(reading) == len(names)]
    if not fitting:
        unknown = dict.fromkeys(image_id(name) for name in names if not find(name))
        raise InputError(
            f"{path}: these images have no references: {some_of(unknown)}. The references are of "
            f"{some_of([image.id for image in known])}. Give the right ones, or remove these results."
        )
    if len(fitting) == 2 and by_id != by_other:
        splits = [{image.id for image in known if image.split == split} for split in ("train", "val", "test")]
        fitting = [reading for reading in fitting if {image.id for image in reading} in splits]
        if len(fitting) != 1:
            at = next(at for at, image in enumerate(by_id) if image != by_other[at])
            raise InputError(
                f"{path}: the ids can be read two ways, so {names[at]} may be {by_id[at].file} or "
                f"{by_other[at].file}. Say which with --fields image=imgid or --fields image=filename."
            )
    if fitting[0] is by_other:
        progress.note(f'{path}: of "imgid" and file names, only one fits: {names[0]} is {by_other[0].file}.')
    return fitting[0]
