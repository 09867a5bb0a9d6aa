"""Finds the rows of a Flickr token file, a list of images, or a table with any common separator."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from operator import eq
from pathlib import Path

from trainable.corpus.image_ids import PHOTOGRAPH_SUFFIXES
from trainable.errors import InputError

# Line number, image, file, split, caption. The file and the split may be empty.
Row = tuple[int, str, str, str, str]

# Headers in lower case without spaces or punctuation, the most telling first.
_ID_HEADERS = ("imageid", "cocoid", "imgid", "photoid")
_FILE_HEADERS = (
    "filename", "imagename", "imagefile", "imagefilename", "imagepath", "filepath",
    "image", "images", "img", "file", "path", "photo",
)  # fmt: skip
_IMAGE_HEADERS = (*_ID_HEADERS, *_FILE_HEADERS, "id")
_CAPTION_HEADERS = ("caption", "captions", "captiontext", "sentence", "comment", "raw", "text", "description")
_SEPARATORS = "\t,;|"
_TITLE_LINES = 20
_TOKEN_LINE = re.compile(rf'\s*("?)([^\t#"]+)#\d+ *\1(?: *([{_SEPARATORS}])|\s|$)(.*)')
_QUOTED = re.compile(r'"((?:[^"]|"")*+)"')
_PHOTOGRAPH = "(?:" + "|".join(map(re.escape, PHOTOGRAPH_SUFFIXES)) + ")"
_NAMES_PHOTOGRAPH = re.compile(_PHOTOGRAPH, re.IGNORECASE)
_SWALLOWED_ROW = re.compile(rf"\n.*{_PHOTOGRAPH}[{_SEPARATORS}]", re.IGNORECASE)
_IMAGE_CELL = re.compile(rf"\d+|.+{_PHOTOGRAPH}", re.IGNORECASE)


@dataclass(frozen=True)
class _Layout:
    separator: str
    first_line: int  # counted from 0
    header: list[str] | None
    image: int
    captions: list[int]
    file: int | None = None
    split: int | None = None


def table_rows(path: Path, text: str) -> Iterator[Row]:
    lines, top = _lines(text)
    if not top:
        return iter(())
    for number in top:
        for layout in _header_layouts(lines[number], number):
            if layout.captions:
                return _separated_rows(path, lines, layout)
        token = _TOKEN_LINE.match(lines[number])
        if token and (token[3] == "\t" or _IMAGE_CELL.fullmatch(token[2])):
            # Only a title may be passed over. What names a photograph is a damaged row.
            start = next((above for above in top if _NAMES_PHOTOGRAPH.search(lines[above])), number)
            return _token_rows(path, lines, min(start, number))
    for separator in _SEPARATORS:
        cells = _cells(lines[top[0]], separator)
        if len(cells) == 2 and _IMAGE_CELL.fullmatch(cells[0].strip()):
            return _separated_rows(path, lines, _Layout(separator, top[0], None, 0, [1]))
    raise InputError(
        f"{path}, line {top[0] + 1}: no header names an image column and a caption column, and this is "
        'neither JSON nor a Flickr token file. Start the table with a header such as "image,caption".'
    )


def listed_images(path: Path, text: str) -> list[str]:
    """The image column of a table with a header, or else every line that is not a comment."""
    lines, top = _lines(text)
    for number in top:
        if _IMAGE_CELL.fullmatch(lines[number].strip()):
            break  # the list has begun, so a later "photo" is an image's name
        for layout in _header_layouts(lines[number], number):
            if layout.split is not None:
                raise InputError(
                    f'{path} has a "split" column, but a list stands for one split. Give each split its own '
                    "list, or put this column in the captions table."
                )
            rows = (cells for _, cells in _records(path, lines, layout) if len(cells) > layout.image)
            return [name for cells in rows if (name := cells[layout.image].strip())]
    names = (line.strip().strip(",;").strip('"').strip() for line in lines)
    return [name for name in names if name and (name[0] != "#" or _IMAGE_CELL.fullmatch(name))]


def _lines(text: str) -> tuple[list[str], list[int]]:
    """All lines, and the indices of those among which a header is looked for."""
    lines = text.split("\n")  # not splitlines, which also breaks at characters that a caption may hold
    filled = (number for number, line in enumerate(lines) if line.strip(_SEPARATORS + " "))
    return lines, list(islice(filled, _TITLE_LINES + 1))


def _token_rows(path: Path, lines: list[str], first: int) -> Iterator[Row]:
    for number, line in enumerate(lines[first:], first + 1):
        if not line.strip(_SEPARATORS + " "):
            continue
        token = _TOKEN_LINE.match(line)
        caption = token[4].strip() if token else ""
        quoted = _QUOTED.fullmatch(caption)
        if not token or ("\t" in caption and not quoted):
            raise InputError(
                f'{path}, line {number}: expected "IMAGE#NUMBER", one tab and a caption, '
                f"but found {line[:60]!r}. Correct or remove the line."
            )
        # The format has no quoting, so quotes are text unless they are plainly a spreadsheet's.
        if quoted and (token[1] or any(mark in quoted[1] for mark in '"' + _SEPARATORS)):
            caption = quoted[1].replace('""', '"')
        yield number, token[2], "", "", caption


def _cells(line: str, separator: str) -> list[str]:
    return _trimmed(next(csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True), []))


def _trimmed(cells: list[str]) -> list[str]:
    while cells and not cells[-1].strip():
        cells.pop()
    return cells


def _header_name(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.lower())


def _header_layouts(line: str, number: int) -> Iterator[_Layout]:
    """The readings of `line` as a header with an image column, the one with most columns first."""
    readings = {
        separator: [_header_name(cell) for cell in _cells(line, separator)] for separator in _SEPARATORS
    }
    for separator in sorted(readings, key=lambda mark: (-len(readings[mark]), -line.count(mark))):
        names = readings[separator]
        image, file, split = (
            _column(names, headers) for headers in (_IMAGE_HEADERS, _FILE_HEADERS, ["split"])
        )
        if image is not None:
            unnumbered = [name.rstrip("0123456789") for name in names]
            caption = _column(unnumbered, _CAPTION_HEADERS)
            header = None if caption is None else unnumbered[caption]
            captions = [index for index, name in enumerate(unnumbered) if name == header]
            yield _Layout(
                separator, number + 1, names, image, captions, None if file == image else file, split
            )


def _column(names: list[str], headers: Sequence[str]) -> int | None:
    return next((names.index(header) for header in headers if header in names), None)


def _separated_rows(path: Path, lines: list[str], layout: _Layout) -> Iterator[Row]:
    width = 2 if layout.header is None else len(layout.header)
    for number, cells in _records(path, lines, layout):
        if not _trimmed(cells):
            continue
        if len(cells) > width:
            raise InputError(
                f"{path}, line {number}: there are {len(cells)} columns, not {width}. "
                f"Put a caption that contains {layout.separator!r} between double quotes."
            )
        cells += [""] * (width - len(cells))
        name = cells[layout.image].strip()
        if layout.header and all(map(eq, map(_header_name, cells), layout.header)):
            continue  # tables joined end to end repeat their header
        file, split = ("" if index is None else cells[index].strip() for index in (layout.file, layout.split))
        for caption in [cells[index] for index in layout.captions if cells[index].strip()] or [""]:
            if "\n" in caption and _SWALLOWED_ROW.search(caption):
                raise InputError(f"{path}, line {number}: a quote is left open over the next rows. Close it.")
            yield number, name, file, split, caption


def _records(path: Path, lines: list[str], layout: _Layout) -> list[tuple[int, list[str]]]:
    body = lines[layout.first_line :]
    reader = csv.reader(
        (line.rstrip(" ") + "\n" for line in body),
        delimiter=layout.separator,
        skipinitialspace=True,
        strict=True,
    )
    records, number = [], layout.first_line + 1
    try:
        for cells in reader:
            records.append((number, cells))
            number = layout.first_line + reader.line_num + 1
    except csv.Error as error:
        if layout.separator in "\t|":  # such tables are often written with no quoting, so quotes are text
            return list(enumerate((line.split(layout.separator) for line in body), layout.first_line + 1))
        raise InputError(
            f"{path}, line {number}: this row cannot be read ({error}). Put a caption that contains a "
            "double quote between double quotes, and write the inner one twice."
        ) from error
    return records
