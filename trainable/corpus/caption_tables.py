"""Finds the rows of a Flickr token file, or of a table with any common separator."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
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
IMAGE_HEADERS = (*_ID_HEADERS, *_FILE_HEADERS, "id")
_CAPTION_HEADERS = ("caption", "captions", "captiontext", "sentence", "comment", "raw", "text", "description")
_SEPARATORS = "\t,;|"
_TITLE_LINES = 20
_TOKEN_LINE = re.compile(r"\s*([^\t#]+)#\d+(?:\s|$)(.*)")
_PHOTOGRAPH = "(?:" + "|".join(map(re.escape, PHOTOGRAPH_SUFFIXES)) + ")"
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


def header_name(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.lower())


def table_rows(path: Path, text: str) -> Iterator[Row]:
    lines = text.split("\n")  # not splitlines, which also breaks at characters that a caption may hold
    filled = (number for number, line in enumerate(lines) if line.strip(_SEPARATORS + " "))
    top = [number for number, _ in zip(filled, range(_TITLE_LINES), strict=False)]
    if not top:
        return iter(())
    for number in top:
        for separator in _SEPARATORS:
            if layout := _layout_of_header(_cells(lines[number], separator), separator, number):
                return _separated_rows(path, lines, layout)
        token = _TOKEN_LINE.match(lines[number])
        if token and (_is_token_name(token[1]) or "\t" in lines[number].strip()):
            return _token_rows(path, lines, number)
    for separator in _SEPARATORS:
        cells = _cells(lines[top[0]], separator)
        if len(cells) == 2 and _IMAGE_CELL.fullmatch(cells[0].strip()):
            return _separated_rows(path, lines, _Layout(separator, top[0], None, 0, [1]))
    raise InputError(
        f"{path}, line {top[0] + 1}: no header names an image column and a caption column, and this is "
        'neither JSON nor a Flickr token file. Start the table with a header such as "image,caption".'
    )


def _is_token_name(name: str) -> bool:
    return _IMAGE_CELL.fullmatch(name) is not None


def _token_rows(path: Path, lines: list[str], first: int) -> Iterator[Row]:
    for number, line in enumerate(lines[first:], first + 1):
        if token := _TOKEN_LINE.match(line):
            yield number, token[1], "", "", token[2]
        elif line.strip():
            raise InputError(
                f'{path}, line {number}: expected "IMAGE#NUMBER", a tab and a caption, '
                f"but found {line[:60]!r}. Correct or remove the line."
            )


def _cells(line: str, separator: str) -> list[str]:
    return _trimmed(next(csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True), []))


def _trimmed(cells: list[str]) -> list[str]:
    while cells and not cells[-1].strip():
        cells.pop()
    return cells


def _layout_of_header(cells: list[str], separator: str, number: int) -> _Layout | None:
    names = [header_name(cell) for cell in cells]

    def column(headers: Sequence[str]) -> int | None:
        return next((names.index(header) for header in headers if header in names), None)

    image = column(IMAGE_HEADERS)
    for header in _CAPTION_HEADERS:
        captions = [index for index, name in enumerate(names) if name.rstrip("0123456789") == header]
        if captions and image is not None:
            file = column(_FILE_HEADERS)
            file = None if file == image else file
            return _Layout(separator, number + 1, names, image, captions, file, column(["split"]))
    return None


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
        if layout.header and header_name(name) == layout.header[layout.image]:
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
