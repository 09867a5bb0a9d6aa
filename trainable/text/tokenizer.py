"""The one caption tokeniser, for training and for scoring.

It follows Stanford's PTB tokeniser as pycocoevalcap runs it: lower case, clitics split off, punctuation
dropped. Words keep their accents and vowel signs. A script without spaces is split into characters. Other
languages do not get the rules for English words, and some have rules of their own.
"""

import re
import sys
import unicodedata
from collections.abc import Iterable
from functools import cache, lru_cache

from trainable.text.language import ENGLISH, UNSEGMENTED, UNSTATED, by_character, is_segmented

_BRACKETS = {"(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"}
_BRACKET_CODES = frozenset(_BRACKETS.values())
_TYPOGRAPHY = str.maketrans(
    {"\u2019": "'", "\u2018": "`", "\u2010": "-", "\u2011": "-", "\u00ad": "", "£": "#", "€": "$"}
    | {"¼": " 1/4 ", "½": " 1/2 ", "¾": " 3/4 "}
)
_ENTITIES = {"&amp;": "&", "&quot;": '"', "&apos;": "'"}
_FUSED = {
    "cannot": ("can", "not"),
    "gonna": ("gon", "na"),
    "wanna": ("wan", "na"),
    "gotta": ("got", "ta"),
    "lemme": ("lem", "me"),
    "gimme": ("gim", "me"),
}
_ABBREVIATIONS = "mrs|mr|ms|drs|dr|prof|st|ste|mt|ft|jr|sr|ave|blvd|rd|inc|co|corp|ltd|bros|dept|etc|vs|penn"
_SYMBOLS = frozenset("#%&*/@\\_")  # Unicode files these under punctuation; the Treebank keeps them
# Markdown's marks, rules, table borders, line breaks and links, each of which is one token.
_MARKDOWN = re.compile(
    r"\*{2,}|#{2,}|_{2,}|@{2,}|<<|>>|-{5,}|(?:\\\*){1,3}|•|:-?\|(?![a-z])|<[a-z]+/>"
    r'|https?://[^\s"<>|()]+[^\s"<>|.!?(){},-]'
)
_REVISIONS = {"markdown": _MARKDOWN, "characters": UNSEGMENTED}
_ELIDING = ("fr", "it", "ca")  # l'homme is two words
_ELIDED = re.compile(r"([^\W\d_]+')(?=[^\W\d_]|$)")
_DOTLESS = str.maketrans({"I": "\u0131", "\u0130": "i"})  # how Turkish and Azerbaijani lower their two i's
_INITIAL = re.compile(r"[a-z]\.")


def tokenize(caption: str, language: str = ENGLISH) -> list[str]:
    """Lower-case words without punctuation, clitics split off. Tokenising them again changes nothing.

    Where a segmenter has already found the words of a script without spaces, they are kept.
    """
    tokens = _tokens(
        caption if caption.isascii() or is_segmented(caption) else by_character(caption), language
    )
    return _close([token for token in tokens if token not in _BRACKET_CODES and token[0] not in "?!"])


def tokenize_for_scoring(caption: str, language: str = ENGLISH) -> list[str]:
    """`tokenize`, plus the brackets (as `-lrb-`) and runs such as `?!` that pycocoevalcap lets through.

    Published scores count them as words. A captioner should not learn them. A script without spaces is always
    scored by character, so that a score does not depend on a segmenter.
    """
    return _close(_tokens(by_character(caption), language))


def tokenizer_revisions(captions: Iterable[str], language: str | None = None) -> list[str]:
    """The changes to the tokeniser that reach these captions, for their key. Other keys stay as they were."""
    texts = list(map(_normalized, captions))
    reached = [name for name, pattern in _REVISIONS.items() if any(map(pattern.search, texts))]
    return [*reached, language] if language and language != ENGLISH else reached


def _normalized(caption: str) -> str:
    text = caption.lower()
    return text if text.isascii() else unicodedata.normalize("NFC", text.translate(_TYPOGRAPHY))


def _tokens(caption: str, language: str) -> list[str]:
    tokens: list[str] = []
    is_english = language in (ENGLISH, UNSTATED)
    for chunk in _normalized(caption.translate(_DOTLESS) if language in ("tr", "az") else caption).split():
        if chunk.isalpha() and chunk not in _FUSED:
            tokens.append(chunk)
        elif language in _ELIDING:
            for place, part in enumerate(_ELIDED.split(chunk)):
                tokens += [part] if place % 2 else _split(part, is_english)
        else:
            tokens += _split(chunk, is_english)
    return tokens


def _close(tokens: list[str]) -> list[str]:
    """The stop in a final `b.` ends the sentence; anywhere else it marks an initial."""
    if tokens and _INITIAL.fullmatch(tokens[-1]):
        tokens[-1] = tokens[-1][0]
    return tokens


@lru_cache(maxsize=1 << 16)
def _split(chunk: str, is_english: bool) -> tuple[str, ...]:
    for entity, character in _ENTITIES.items():
        chunk = chunk.replace(entity, character)
    tokens: list[str] = []
    for match in _pattern(chunk.isascii(), is_english).finditer(chunk):
        token = match[0]
        if match["other"]:
            if token in _BRACKETS or _is_symbol(token):
                tokens.append(_BRACKETS.get(token, token))
        elif token == chunk:
            tokens += _FUSED.get(token, (token,)) if is_english else (token,)
        else:
            # A piece must read the same alone, or a second pass would change it.
            tokens += _split(token, is_english)
    return tuple(tokens)


def _is_symbol(character: str) -> bool:
    is_sign = unicodedata.category(character).startswith("S") and character != "`"
    return character in _SYMBOLS or (is_sign and ord(character) < 0xFFFD)  # PTB drops emoji


@cache
def _pattern(is_ascii: bool, is_english: bool) -> re.Pattern[str]:
    # `\w` leaves out combining marks and joiners, which would cut Hindi, Thai and Persian words apart.
    every = () if is_ascii else map(chr, range(sys.maxunicode + 1))
    marks = "".join(character for character in every if unicodedata.category(character).startswith("M"))
    inner = rf"(?:[^\W_]|[{marks}\u200c\u200d])"
    run = rf"[^\W_]{inner}*"
    name = rf"[^\W\d_]{inner}*"
    end = rf"(?!{inner})"
    english = (
        rf"[a-z]+(?=n't{end})|n't{end}|'(?:s|re|ve|ll|d|m|em|n|[2-9]0s){end}(?:(?<=n)')?",
        rf"(?:[a-z]\.)+{end}|(?:{_ABBREVIATIONS})\.{end}",
        rf"[dlno]'(?!(?:re|ve|ll){end})[^\W\d_]{inner}+(?:-{run})*",  # o'clock, d'oeuvres
        rf"[a-z]*[aeiouy]'(?!em{end})[aeiou][a-z]*{end}",  # ma'am
    )
    alternatives = (
        _MARKDOWN.pattern,
        r"</?[a-z]+>|-[lr][rsc]b-|[?!]{2,}",
        # Elsewhere an apostrophe is inside its word, as in geht's or Ankara'da.
        *(english if is_english else [rf"{name}(?:'{name})+(?:-{run})*"]),
        rf"{name}(?:\.{name})+(?:-{run})*|[a-z]{{1,2}}&[a-z]{{1,2}}{end}|[@#][a-z]+{end}",  # site.com, at&t
        rf"\d+(?:[.,]\d+)+(?:-{run})+|(?<![\w.-])[-+]?(?:\d*(?:[.,:]\d+)+|(?<=[-+])\d+)|\d+(?:[.,:]\d+)+",
        rf"{run}(?:[-/_]{run})*",
        r"(?P<other>.)",
    )
    return re.compile("|".join(alternatives))
