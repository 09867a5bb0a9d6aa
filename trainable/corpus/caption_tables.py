"""The records of a table with any common separator, a Flickr token file, or a list of images."""

import csv
import re
from collections import deque
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

from trainable.corpus.fields import HOW_TO_NAME, RECOGNISED, Fields, Roles, plain
from trainable.corpus.image_ids import PHOTOGRAPH_SUFFIXES, some_of
from trainable.errors import InputError

Rows = Iterator[tuple[int | str, Any]]  # where each row is, and its record or the error that it holds
_SEPARATORS = "\t,;|"
_TITLE_LINES = 20
_UNHEADED = ["image", "caption"]
_TOKEN_LINE = re.compile(rf'\s*("?)([^\t#"]+)(?:#[a-z]+)?#\d+ *\1(?: *([{_SEPARATORS}])|\s|$)(.*)')
_SPACED_LINE = re.compile(r"\s*()(\w[^\s,;|:]*)(\s|$)(.*)")
_WORD_THEN_CAPTION = re.compile(r"\s*(\S+\t|[a-z]\S* +([A-Z]|an? |the ))")
_QUOTED = re.compile(r'"((?:[^"]|"")*+)"')
_PHOTOGRAPH = "(?:" + "|".join(map(re.escape, PHOTOGRAPH_SUFFIXES)) + ")"
_SWALLOWED_ROW = re.compile(rf"\n.*{_PHOTOGRAPH}[{_SEPARATORS}]", re.IGNORECASE)
_IMAGE_CELL = re.compile(rf"\d+|.+{_PHOTOGRAPH}", re.IGNORECASE)


def table_rows(path: Path, text: str, fields: Fields, needs_captions: bool) -> Rows:
    lines = text.split("\n")  # not splitlines, which also breaks at characters that a caption may hold
    top = list(islice((n for n, line in enumerate(lines) if line.strip(_SEPARATORS + " ")), _TITLE_LINES + 1))
    is_numbered = bool(top and fields.image) and fields.image[0].isdigit()
    if is_numbered and not needs_captions:  # a list may have one column, or a header of its own
        cells = _readings(lines[top[0]])[0][1]
        is_numbered = len(cells) > 1 and not RECOGNISED.roles(cells).image
    for number in top:
        if not (needs_captions or is_numbered) and _IMAGE_CELL.fullmatch(lines[number].strip()):
            break  # the list has begun, so a later "photo" is an image's name
        for separator, cells in _readings(lines[number]):
            names = [str(n) for n in range(1, len(cells) + 1)] if is_numbered else cells
            if (roles := fields.roles(names)).image and (roles.captions or not needs_captions):
                roles = roles if needs_captions else roles._replace(captions=[])
                return _separated_rows(lines, 0 if is_numbered else number + 1, separator, names, roles)
        token = _TOKEN_LINE.match(lines[number])
        if token and (token[3] == "\t" or _IMAGE_CELL.fullmatch(token[2])):
            # Only a title may be passed over. What names a photograph is a damaged row.
            start = next((n for n in top if re.search(_PHOTOGRAPH, lines[n].lower())), number)
            return _token_rows(lines, min(start, number), _TOKEN_LINE)
    if not needs_captions or not top:
        listed = enumerate((line.strip().strip(",;").strip('"').strip() for line in lines), 1)
        return ((n, name) for n, name in listed if name and (name[0] != "#" or _IMAGE_CELL.fullmatch(name)))
    readings = _readings(lines[top[0]])
    for separator, cells in readings:
        if len(cells) <= 2 and separator in lines[top[0]] and _IMAGE_CELL.fullmatch(cells[0].strip()):
            return _separated_rows(lines, top[0], separator, _UNHEADED, RECOGNISED.roles(_UNHEADED))
    if _start_with_ids([lines[number] for number in top]):
        return _token_rows(lines, top[0], _SPACED_LINE)
    raise InputError(
        f"{path}, line {top[0] + 1}: no header names an image column and a caption column. "
        f"The columns here are {some_of([repr(cell[:40]) for cell in readings[0][1]], 30)}. {HOW_TO_NAME}"
    )


def _readings(line: str) -> list[tuple[str, list[str]]]:
    """The line's cells under each separator, the reading with most columns first."""
    readers = {
        mark: csv.reader([line[:50_000]], delimiter=mark, skipinitialspace=True) for mark in _SEPARATORS
    }
    readings = [(mark, _trimmed(next(reader, [])) or [""]) for mark, reader in readers.items()]
    return sorted(readings, key=lambda reading: (-len(reading[1]), -line.count(reading[0])))


def _trimmed(cells: list[str]) -> list[str]:
    while cells and not cells[-1].strip():
        cells.pop()
    return cells


def _start_with_ids(lines: list[str]) -> bool:
    """Whether the first words are ids, and not the starts of bare captions or an unknown header."""
    words = [line.split()[0].lower() for line in lines if _SPACED_LINE.match(line)]
    if len(words) < len(lines) or lines[0].strip().count("\t") > 1 or {"a", "an", "the"}.intersection(words):
        return False
    if words[:1] == words[1:2] and all(map(_WORD_THEN_CAPTION.match, lines)):
        return True
    return all(re.search(rf"\d|{_PHOTOGRAPH}$", word) for word in words)


def _token_rows(lines: list[str], first: int, pattern: re.Pattern[str]) -> Rows:
    for number, line in enumerate(islice(lines, first, None), first + 1):
        token = pattern.match(line)
        caption = token[4].strip() if token else ""
        quoted = _QUOTED.fullmatch(caption)
        if token and (quoted or "\t" not in caption):
            # The format has no quoting, so quotes are text unless they are plainly a spreadsheet's.
            if quoted and (token[1] or any(mark in quoted[1] for mark in '"' + _SEPARATORS)):
                caption = quoted[1].replace('""', '"')
            yield number, {"image": token[2], "caption": caption}
        elif line.strip(_SEPARATORS + " "):
            yield number, ValueError(f"expected an image, one tab or space and a caption, not {line[:60]!r}")


def _separated_rows(lines: list[str], first: int, separator: str, header: list[str], roles: Roles) -> Rows:
    names = [f"{name} {n}" if name in header[:n] else name for n, name in enumerate(header)]
    needed = min((names.index(name) + 1 for name in roles.captions), default=0)
    width, image, plain_header = len(header), names.index(roles.image), list(map(plain, header))
    plain_image = lru_cache(1)(plain)  # an image's rows follow each other
    for number, cells in _split_lines(lines, first, separator):
        if isinstance(cells, ValueError):
            yield number, cells
            continue
        count, filled = len(cells), len(_trimmed(cells))
        if filled and needed and (count < needed or filled > width):
            cause = "is missing" if count < needed else "in a caption needs double quotes around the caption"
            yield number, ValueError(f"there are {count} columns, not {width}; a {separator!r} {cause}")
        elif filled:
            cells += [""] * (width - filled)
            if plain_image(cells[image]) == plain_header[image] and [*map(plain, cells)] == plain_header:
                continue  # tables joined end to end repeat their header
            if needed or cells[image].strip():
                yield number, dict(zip(names, cells, strict=False))


def _split_lines(lines: list[str], first: int, separator: str) -> Rows:
    def reader_from(start: int) -> Any:
        body = (lines[number].rstrip(" ") + "\n" for number in range(start, len(lines)))
        return csv.reader(body, delimiter=separator, skipinitialspace=True, strict=True)

    try:
        deque(reader_from(first) if separator in "\t|" else (), maxlen=0)
    except csv.Error:  # such tables are often written with no quoting, so quotes are text
        yield from enumerate((line.split(separator) for line in islice(lines, first, None)), first + 1)
        return
    while first < len(lines):
        start, reader = first, reader_from(first)
        try:
            for cells in reader:
                if start + reader.line_num > first + 1 and any(map(_SWALLOWED_ROW.search, cells)):
                    raise csv.Error("it runs over the next rows")
                yield first + 1, cells
                first = start + reader.line_num
        except csv.Error as error:
            first += 1
            yield first, ValueError(f"a quote is left open, or an inner one is not written twice ({error})")
