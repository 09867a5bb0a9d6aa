"""The one meaning of a record: an image, and one caption or a list of them."""

import ast
import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from trainable.corpus.fields import HOW_TO_NAME, RECOGNISED, Fields, Roles, plain
from trainable.corpus.image_ids import can_name_image, some_of
from trainable.corpus.records import Part, read_parts
from trainable.errors import InputError
from trainable.progress import SILENT, Progress

MAX_WORDS, MAX_CHARACTERS = 2000, 20_000
_BROKEN_SHARE = 0.01  # more than this is a fault of the whole file, and skipping would bias the data
_TRUE = ("true", "1", "1.0")
_STRING = re.compile(r""""(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+'""")
_OPENERS = ("[", "(", "{", "array(", "np.array(")
_ITEMS = rf"\s*((?:(?:np\.str_\((?:{_STRING.pattern})\)|{_STRING.pattern})[\s,]*)*+)"  # NumPy has no commas
_LIST = re.compile(
    rf"(?!\((?:{_STRING.pattern})\)$)(?:(?:np\.)?array\()?[\[({{]{_ITEMS}[\])}}](?:(?:, dtype=[^)]+)?\))?"
)
_LIKE_A_LIST = re.compile(
    rf"""\[\s*[\[{{(]?["'](?:.*\]|[^\]]*)|(?:np\.)?array\(\[.*|[({{]\s*(?:{_STRING.pattern})[,:]\s*["'].*"""
)
_MARKER = re.compile(
    r"</?s>|<(?:start|end|pad|bos|eos|sos)>|\[(?:start|end|pad|cls|sep|bos|eos)\]"
    r"|<[|\uff5c][\w▁]+[|\uff5c]>|<(?:start|begin|end)_of_\w+>"  # of chat models
    r"|\b(?:start|end)seq\b|\x1b\[[\d;]*m",  # the last is a terminal's colour code
    re.IGNORECASE,
)
_roles_within = cache(RECOGNISED.roles)


@dataclass(slots=True)
class Entry:
    part: Part
    row: int | str
    record: dict[str, Any]
    roles: Roles
    image: str  # as it is written
    file: str
    split: str
    captions: list[str]  # some may be empty
    is_rejected: bool

    @property
    def place(self) -> str:
        return f"{self.part.where} {self.row}"


def read_entries(
    path: Path,
    fields: Fields,
    progress: Progress = SILENT,
    *,
    needs_captions: bool = True,
    skips: bool = False,
) -> Iterator[Entry]:
    """With `skips`, a few broken rows are passed over with a note. Otherwise one is an error."""
    fields, found = fields if needs_captions else fields.for_lists(), dict[str, None]()
    broken, good, markers = [], 0, Counter[str]()
    for part in read_parts(path, fields, needs_captions):
        roles_of: dict[tuple[str, ...], Roles] = {}
        if "split" in part.ignored:
            progress.note(f'{path}: ignored the field "split", which is not always train, val or test.')
        for row, record in part.rows:
            try:
                if isinstance(record, ValueError):
                    raise record
                record = record if isinstance(record, dict) else {"image": record}
                if (names := tuple(record)) not in roles_of:
                    roles_of[names] = fields.roles([n for n in names if n not in part.ignored], part.is_table)
                    found |= dict.fromkeys(names)
                yield _entry(part, row, record, roles_of[names], markers if needs_captions else None)
                good += 1
            except ValueError as error:
                broken.append(f"{part.where} {row}: {error}.")
                if not skips or len(broken) > 1000 + good:
                    raise InputError(broken[0]) from None
    for role, named in fields if needs_captions else ():
        if found and named and set(map(plain, named)).isdisjoint(map(plain, found)):
            raise InputError(f"{path} has no {role} field {some_of(named)}. It has {some_of(found, 30)}.")
    if broken and (not good or len(broken) > max(1, _BROKEN_SHARE * (good + len(broken)))):
        raise InputError(f"{broken[0]} Of {good + len(broken):,} rows, {len(broken):,} cannot be read.")
    if broken:
        progress.note(f"Skipped {len(broken):,} broken row(s). {' '.join(broken[:3])}")
    if markers:
        progress.note(f"{path}: removed the markers {some_of([*map(repr, markers)])}, which are not words.")


def _entry(
    part: Part, row: int | str, record: dict[str, Any], roles: Roles, markers: Counter[str] | None
) -> Entry:
    """Captions are read only if there is a place to count their `markers`."""
    captions: list[str] = []
    if markers is not None and not part.only_describes:
        if not roles.captions:
            raise ValueError(f"no field holds a caption among {some_of(record, 30)}. {HOW_TO_NAME[:-1]}")
        for field in roles.captions:
            captions += caption_texts(record[field], markers)
        is_list = len(captions) > 2 * len(roles.captions) and not record.keys() & {"captions", "sentences"}
        if is_list and all(text and text.isascii() and " " not in text for text in captions):
            raise ValueError(f"{field} lists single words, not captions; join the words with spaces")
        for text in captions:
            if len(text) > MAX_WORDS and (len(text) > MAX_CHARACTERS or text.count(" ") >= MAX_WORDS):
                raise InputError(
                    f"{part.where} {row}: a caption has {text.count(' ') + 1:,} words and {len(text):,} "
                    f"characters; the limits are {MAX_WORDS:,} and {MAX_CHARACTERS:,}. Shorten or remove it."
                )
    if not roles.image:
        raise ValueError(f"no field names the image among {some_of(record, 30)}. {HOW_TO_NAME[:-1]}")
    image, file = _name(record[roles.image]), _name(record[roles.file]) if roles.file else ""
    if not image:
        raise ValueError(f"{record[roles.image]!r:.40} does not name an image")
    split = str(record[roles.split] or "").strip().lower() if roles.split else ""
    is_rejected = bool(roles.flags) and any(
        str(record[flag]).strip().lower() in _TRUE for flag in roles.flags
    )
    return Entry(part, row, record, roles, image, file, split or part.split, captions, is_rejected)


def _name(value: Any) -> str:
    if isinstance(value, str):
        return value.strip()
    return (
        _name(value.get("path")) if isinstance(value, dict) else str(value) if can_name_image(value) else ""
    )


def caption_texts(value: Any, markers: Counter[str]) -> list[str]:
    """The captions in a field: one text, a list, a list written out as text, or records. Null holds none."""
    if isinstance(value, str):
        text = " ".join(value.replace("\0", " ").split())  # fixed-width exports pad with NUL
        if text.startswith(_OPENERS) and (items := _LIST.fullmatch(text)):
            return caption_texts([_unquoted(string) for string in _STRING.findall(items[1])], markers)
        if text.startswith(_OPENERS) and _LIKE_A_LIST.fullmatch(text):
            raise ValueError(f"{text!r:.40} starts as a list, but is not a whole list of texts")
        if ("<" in text or "[" in text or "seq" in text) and (found := _MARKER.findall(text)):
            markers.update(found)
            text = " ".join(_MARKER.sub(" ", text).split())
        return [text]
    if isinstance(value, list):
        return [text for item in value for text in caption_texts(item, markers)] if value else [""]
    if isinstance(value, dict) and (names := _roles_within(tuple(value), False).captions):
        return caption_texts(value["raw" if "raw" in value else names[0]], markers)
    if isinstance(value, dict) and isinstance(value.get("tokens"), list):
        return caption_texts(" ".join(map(str, value["tokens"])), markers)
    if value is None or value != value:  # pandas writes a missing text as NaN
        return []
    raise ValueError(f"the caption is {value!r:.40}, not text")


def _unquoted(string: str) -> str:
    for parse in (json.loads, ast.literal_eval) if "\\" in string else ():
        with suppress(ValueError, SyntaxError):
            return str(parse(string))
    return string[1:-1]
