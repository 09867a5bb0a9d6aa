"""Reading and writing CoNLL-U (https://universaldependencies.org/format.html)."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from trainable.errors import InputError

CCG_FEATURE = "Ccg"
_COLUMNS = 10
_CCG = re.compile(rf"(?:^|\|){CCG_FEATURE}=([^|]+)", re.IGNORECASE)
_RANGE_OR_EMPTY_NODE = re.compile(r"\d+[-.]\d+")


class Token(NamedTuple):
    """One word's line. What the file leaves out is None."""

    form: str
    lemma: str | None = None
    upos: str | None = None
    head: int | None = None
    deprel: str | None = None
    ccg: str | None = None
    line: int = 0


def ccg_of(features: str) -> str | None:
    found = _CCG.search(features)
    return found[1] if found else None


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """The lines of a text file, stripped."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield from enumerate(map(str.strip, file), 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8, uncompressed.") from error


def read_conllu(path: Path) -> Iterator[list[Token]]:
    """Each sentence's words. Multi-word ranges and empty nodes are passed over."""
    tokens: list[Token] = []
    for number, line in numbered_lines(path):
        if not line or line[0] == "#":
            continue
        fields = line.split("\t")
        if len(fields) != _COLUMNS or " " in line:
            fields = [field.strip() for field in fields] if len(fields) > 1 else line.split()
        if len(fields) != _COLUMNS:
            raise InputError(
                f"{path}, line {number}: CoNLL-U has {_COLUMNS} columns separated by tabs, and this line has "
                f"{len(fields)}. Write _ in an empty column, and start a comment with #."
            )
        index, form, lemma, upos, _, features, head, deprel, _, misc = fields
        if index == "1" and tokens:
            yield _checked(tokens, path)
            tokens = []
        if index != str(len(tokens) + 1):
            if _RANGE_OR_EMPTY_NODE.fullmatch(index):
                continue
            raise InputError(
                f"{path}, line {number}: the word's number is {index!r} where {len(tokens) + 1} should "
                "follow. Number each sentence's words from 1."
            )
        if head != "_" and not head.isdecimal():
            raise InputError(f"{path}, line {number}: the head {head!r} is not a word's number, 0 or _.")
        tokens.append(
            Token(
                form,
                lemma if form == "_" else _given(lemma),
                _given(upos),
                None if head == "_" else int(head),
                _given(deprel),
                ccg_of(features) or ccg_of(misc),
                number,
            )
        )
    if tokens:
        yield _checked(tokens, path)


def write_conllu(path: Path, sentences: Iterable[Sequence[Token]]) -> None:
    with path.open("w", encoding="utf-8", newline="\n") as file:
        for tokens in sentences:
            for index, token in enumerate(tokens, 1):
                features = token.ccg and f"{CCG_FEATURE}={token.ccg}"
                fields = (index, *token[:3], None, features, token.head, token.deprel, None, None)
                file.write("\t".join("_" if field is None else str(field) for field in fields) + "\n")
            file.write("\n")


def _given(field: str) -> str | None:
    return None if field in ("_", "") else field


def _checked(tokens: list[Token], path: Path) -> list[Token]:
    """`tokens`, if following the heads from any of them leads to a root."""
    for token in tokens:
        if token.head and token.head > len(tokens):
            raise InputError(
                f"{path}, line {token.line}: the head is word {token.head}, but the sentence has only "
                f"{len(tokens)} words. Correct the head."
            )
    for token in tokens:
        head, steps = token.head, 0
        while head:
            head, steps = tokens[head - 1].head, steps + 1
            if steps > len(tokens):
                raise InputError(
                    f"{path}, line {token.line}: the heads run in a circle. Give the root the head 0."
                )
    return tokens
