"""Corpora to fit a supertagger on: a word and its tag on each line, or CoNLL-U with `Ccg=` features."""

import re
from collections.abc import Iterator
from pathlib import Path

from trainable.errors import InputError
from trainable.syntax.annotators.annotator import MAX_WORDS
from trainable.syntax.conllu import Token, numbered_lines, read_conllu
from trainable.text.tokenizer import tokenize

# The atoms of English CCGbank, its Rebank and depccg, with features, slashes and brackets.
_CATEGORY = re.compile(r"(?:(?:np|pp|pr|n|s|conj|[lr]rb|[lr]qu|[,.;:])(?:\[\w+\])*|[()/\\])+", re.IGNORECASE)
_TAG_HEADINGS = ("tag", "supertag", "ccg", "category")


def read_tagged_corpus(path: Path) -> Iterator[list[Token]]:
    """Sentences as the tagger will meet them in captions: in lower case and without punctuation."""
    first = next((line for _, line in numbered_lines(path) if line and line[0] != "#"), "")
    is_conllu = len(first.split()) > 2 and first[0].isdecimal()
    for tokens in read_conllu(path) if is_conllu else _read_columns(path):
        words = [token for token in tokens if tokenize(token.form)]
        if len(words) > MAX_WORDS:
            raise InputError(
                f"{path}, line {words[0].line}: this sentence has {len(words):,} words, and the limit is "
                f"{MAX_WORDS}. Put an empty line between sentences."
            )
        for token in words:
            if token.ccg is None:
                raise InputError(
                    f"{path}, line {token.line}: '{token.form}' has no CCG tag. Add Ccg=TAG to FEATS or MISC."
                )
            if not _CATEGORY.fullmatch(token.ccg):
                raise InputError(
                    f"{path}, line {token.line}: {token.ccg!r} is not a CCG category such as N or NP[nb]/N. "
                    "The word comes first and its category second; start any other line with #."
                )
        if words:
            yield [Token(token.form.lower(), ccg=token.ccg) for token in words]


def _read_columns(path: Path) -> Iterator[list[Token]]:
    tokens: list[Token] = []
    for number, line in numbered_lines(path):
        fields = [field.strip('"') or field for field in line.split()]  # a spreadsheet's quotes
        if not fields and tokens:
            yield tokens
            tokens = []
        elif (
            not fields
            or (line[0] == "#" and not line.startswith("#\t"))
            or fields[-1].lower() in _TAG_HEADINGS
        ):
            continue
        elif len(fields) != 2:
            raise InputError(
                f"{path}, line {number}: expected a word and its tag, separated by a tab, but found "
                f"{line[:60]!r}. Write one word a line, with an empty line between sentences."
            )
        else:
            tokens.append(Token(fields[0], ccg=fields[1], line=number))
    if tokens:
        yield tokens
