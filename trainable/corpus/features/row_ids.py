"""Which image each row of stacked features belongs to, from a list, a dictionary or a table."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from trainable.corpus.entries import read_entries
from trainable.corpus.fields import RECOGNISED, ROW_FIELD, plain
from trainable.errors import InputError

_ADVICE = "Write one id a line, in the order of the rows, or a table with the columns image_id and row."


def ids_by_row(path: Path) -> list[str]:
    entries = [e for e in read_entries(path, RECOGNISED, needs_captions=False) if not e.part.only_describes]
    if not entries or entries[0].part is not entries[-1].part:
        raise InputError(f"{path} is not one list of images. {_ADVICE}")
    ids, first = [entry.image for entry in entries], entries[0]

    def column(name: str) -> list[Any]:
        return [entry.record.get(name) for entry in entries]

    if named := [name for name in first.record if ROW_FIELD.fullmatch(plain(name))]:
        readings = [(ids, column(name)) for name in named]
    elif all(entry.row == entry.record.get("image_id") for entry in entries) and isinstance(first.row, str):
        # A dictionary, whose values the readers take for captions.
        readings = [(ids, column("captions")), (list(map(str, column("captions"))), ids)]
    else:
        # The index of pandas may be the row, or a trace of the table's order before it was shuffled.
        index = [column(name) for name in first.record if plain(name) in ("", "unnamed0")]
        numbers = _numbers(index[0] if index else [entry.row for entry in entries])
        if numbers != sorted(numbers):
            raise InputError(f"{path}: its index is not in order, so the rows are unclear. {_ADVICE}")
        return ids
    for start in (0, 1):
        if len(orders := {_ordered(*reading, start) for reading in readings} - {()}) == 1:
            return list(orders.pop())
        if orders:
            raise InputError(f"{path} can be read two ways: it is unclear which numbers are rows. {_ADVICE}")
    raise InputError(f"{path} does not give each row from 0 to {len(ids) - 1:,} once. {_ADVICE}")


def _ordered(ids: list[str], rows: Sequence[Any], start: int) -> tuple[str, ...]:
    """Empty unless `rows` holds each number from `start` once."""
    numbers = _numbers(rows)
    if sorted(numbers) != list(range(start, start + len(ids))):
        return ()
    return tuple(name for _, name in sorted(zip(numbers, ids, strict=True)))


def _numbers(values: Sequence[Any]) -> list[int]:
    return [int(found[1]) for value in values if (found := re.fullmatch(r"(\d{1,15})(\.0+)?\s*", str(value)))]
