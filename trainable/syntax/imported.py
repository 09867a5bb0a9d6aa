"""Annotations that the user already has, fitted to the words of the captions that they describe."""

import html
import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import accumulate, islice
from pathlib import Path

from trainable.errors import InputError
from trainable.syntax.annotators.annotator import Words
from trainable.syntax.conllu import Token, read_conllu
from trainable.syntax.shards import joined
from trainable.workspace.cache import Stamps, remembered

# What each kind of annotation reads, its defining field first.
FIELDS = {
    "pos": ("upos",),
    "dep": ("deprel", "head"),
    "chunk": ("head", "deprel", "upos"),
    "parse": ("head", "deprel", "upos", "lemma"),
    "ccg": ("ccg",),
}
COLUMNS = ("lemmas", "upos", "heads", "deprels", "ccg")
_SAMPLED_SENTENCES = 100
_NOT_LETTERS = re.compile(r"^-[lr][rsc]b-$|[\W_]+")


def files_with(kind: str, files: Sequence[Path]) -> list[Path]:
    """Those of `files` that annotate what `kind` reads, judging by their first sentences."""
    return [file for file in files if kind in _kinds_in(file)]


def import_annotations(
    kind: str, files: Sequence[Path], sentences: Iterable[Words]
) -> dict[Words, tuple[str, ...]]:
    """Each sentence's `COLUMNS`, joined as a shard keeps them. Those that `kind` reads are complete.

    The first entry with the very same words is taken, or else the first with the same letters.
    """
    wanted: dict[str, list[Words]] = {}
    for words in sentences:
        wanted.setdefault("".join(map(_letters, words)), []).append(words)
    found: dict[Words, tuple[str, ...]] = {}  # strings: millions of tokens would take gigabytes
    settled: set[Words] = set()
    for file in files:
        for tokens in read_conllu(file):
            letters = [_letters(token.form) for token in tokens]
            for words in wanted.get("".join(letters), ()):
                if words in settled:
                    continue
                if list(filter(None, letters)) == list(filter(None, map(_letters, words))):
                    settled.add(words)
                if words in settled or words not in found:
                    _require(FIELDS[kind], tokens, words, file)
                    found[words] = _row(align(tokens, words))
    if missing := [words for group in wanted.values() for words in group if words not in found]:
        raise InputError(
            f"The caption '{' '.join(missing[0])}'"
            + (f" and {len(missing) - 1:,} more are" if len(missing) > 1 else " is")
            + f" not in {', '.join(map(str, files))}. Annotate every caption, or remove data.annotations "
            "so that a model tags them all."
        )
    return found


def align(tokens: Sequence[Token], words: Words) -> list[Token]:
    """Carry `tokens` over to `words`, which spell the same letters.

    A word made of several tokens takes the one nearest the root. Words cut from one token all take its
    tags, and hang from the last of them as compounds. Arcs through lost punctuation skip to its head.
    """
    if tuple(token.form.lower() for token in tokens) == words:
        return list(tokens)
    covered = _tokens_under(tokens, words)
    chosen = [min(group, key=lambda index: len(_ancestors(tokens, index)), default=None) for group in covered]
    word_of = {index: position for position, group in enumerate(covered) for index in group}
    word_of |= {index: position for position, index in enumerate(chosen) if index is not None}
    aligned = []
    for position, (word, index) in enumerate(zip(words, chosen, strict=True)):
        if index is None:  # a symbol that the annotators dropped
            anchor = max(word_of.values(), default=-1) + 1
            aligned.append(Token(word, word, "SYM", anchor, "dep" if anchor else "root", "N"))
            continue
        token = tokens[index]
        if word_of[index] != position:
            head, deprel = word_of[index] + 1, "compound"
        else:
            above = (word_of.get(ancestor, position) for ancestor in _ancestors(tokens, index))
            head = next((other + 1 for other in above if other != position), 0)
            deprel = token.deprel or "dep"
        lemma = token.lemma if _letters(token.form) == _letters(word) else word
        aligned.append(token._replace(form=word, lemma=lemma, head=head, deprel=deprel))
    return aligned


def _row(tokens: Sequence[Token]) -> tuple[str, ...]:
    _, lemmas, upos, heads, deprels, ccg, _ = zip(*tokens, strict=True)
    return joined(lemmas).lower(), *map(joined, (upos, heads, deprels, ccg))


def _tokens_under(tokens: Sequence[Token], words: Words) -> list[list[int]]:
    """For each word, the tokens that share letters with it; for a symbol, that symbol in the same place."""
    token_spans = _spans([token.form for token in tokens])
    return [
        [
            index
            for index, (first, last) in enumerate(token_spans)
            if max(first, start) < min(last, end) or (first == start and tokens[index].form == word)
        ]
        for word, (start, end) in zip(words, _spans(words), strict=True)
    ]


def _spans(forms: Sequence[str]) -> list[tuple[int, int]]:
    ends = list(accumulate(len(_letters(form)) for form in forms))
    return list(zip([0, *ends], ends, strict=False))


def _ancestors(tokens: Sequence[Token], index: int) -> list[int]:
    chain = []
    while head := tokens[index].head:
        index = head - 1
        chain.append(index)
    return chain


@lru_cache(maxsize=1 << 16)
def _letters(form: str) -> str:
    return _NOT_LETTERS.sub("", unicodedata.normalize("NFKD", html.unescape(form)).casefold())


def _require(fields: Sequence[str], tokens: Sequence[Token], words: Words, file: Path) -> None:
    for token in tokens:
        for field in fields:
            if getattr(token, field) is None and (_letters(token.form) or token.form in words):
                column = "Ccg= feature" if field == "ccg" else field.upper()
                raise InputError(f"{file}, line {token.line}: '{token.form}' has no {column}. Fill it in.")


def _kinds_in(file: Path) -> list[str]:
    def look() -> list[str]:
        tokens = [token for tokens in islice(read_conllu(file), _SAMPLED_SENTENCES) for token in tokens]
        kinds = [
            kind for kind in FIELDS if any(getattr(token, FIELDS[kind][0]) is not None for token in tokens)
        ]
        if not kinds:
            raise InputError(
                f"{file} holds no annotations. Give data.annotations a CoNLL-U file with UPOS tags, "
                "dependencies or Ccg= features."
            )
        return kinds

    return list(remembered("conllu kinds", look, Stamps(lambda: [file])))
