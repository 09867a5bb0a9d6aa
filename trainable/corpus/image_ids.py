"""One name for an image, however a file spells it."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from itertools import islice

PHOTOGRAPH_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff")
ARRAY_SUFFIXES = (".npy", ".npz")
_SUFFIXES = PHOTOGRAPH_SUFFIXES + ARRAY_SUFFIXES
# Spreadsheets and pandas write the number 42 as 42.0.
_NUMBER = re.compile(r"(?:COCO_(?:train|val|test)\d{4}_)?(\d+)(?:\.0+)?", re.ASCII | re.IGNORECASE)


def image_id(value: str | int) -> str:
    """A file name without its folders and extension; for a number or a COCO file name, the number."""
    name = file_name(str(value)).rpartition("/")[2]
    while name.lower().endswith(_SUFFIXES):  # features are often saved as photograph.jpg.npy
        name = name.rpartition(".")[0].rstrip()
    name = name.lstrip()
    number = _NUMBER.fullmatch(name)
    return (number[1].lstrip("0") or "0") if number else name


def by_image_id(names: Iterable[str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for name in names:
        groups.setdefault(image_id(name), []).append(name)
    return groups


def can_name_image(value: object) -> bool:
    """Whether a JSON value is text or a whole number."""
    return value.is_integer() if isinstance(value, float) else type(value) in (str, int)


def file_name(text: str) -> str:
    """`text` with forward slashes and composed accents, which Windows and macOS write otherwise."""
    return unicodedata.normalize("NFC", text.strip().replace("\\", "/")).removeprefix("./")


def is_file_name(text: str) -> bool:
    return text.lower().endswith(PHOTOGRAPH_SUFFIXES) or "/" in text or "\\" in text


def is_same_file(first: str, second: str) -> bool:
    """Whether two results of `file_name` differ only in case, or in leading folders that one leaves out."""
    first, second = f"/{first.lower()}", f"/{second.lower()}"
    return first.endswith(second) or second.endswith(first)


def some_of(names: Collection[str], most: int = 5) -> str:
    """The first few of `names`, for a message."""
    shown = ", ".join(islice(names, most))
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
