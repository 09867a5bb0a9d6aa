"""The captions' language, and the scripts that are written without spaces between words."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

from trainable.errors import InputError

ENGLISH, UNSTATED = "en", "und"  # the second is for captions that are not English, in a language nobody named
HOW_TO_STATE = "State their language under data.language, or with --language, as a code such as de, zh or en."
# Thai, Lao, Myanmar, Khmer, the kana, and Han, without their digits and punctuation.
_SCRIPTS = (
    "\u0e01-\u0e3a\u0e40-\u0e4e\u0e81-\u0ecd\u1000-\u103f\u1780-\u17d3\u3005-\u3007\u3041-\u309f"
    "\u30a1-\u30fa\u30fc-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\uff66-\uff9f\U00020000-\U000323af"
)
UNSEGMENTED = re.compile(f"[{_SCRIPTS}]")
_CHARACTER = re.compile(rf"(?=\w)[{_SCRIPTS}](?:(?!\w)[{_SCRIPTS}])*")  # with its vowel and tone marks
_SPACE_BETWEEN = re.compile(f"(?<=[{_SCRIPTS}]) +(?=[{_SCRIPTS}])")
_LONGEST_WORD = 8  # characters. A longer run is a clause, as between the spaces of Thai.
# Words that only English has, with those in -ing, are a fifth of its captions.
_ENGLISH_WORD = re.compile(
    "the|of|with|and|are|two|three|from|their|its|his|near|while|through|without|there|this|that|has"
    "|woman|people|dogs?|cats?|white|black|blue|green|grass|street|[a-z]{3,}ing"
)
_LEAST_SHARE, _MANY_ARTICLES, _FEWEST_WORDS, _SAMPLE = 0.05, 0.2, 20, 2000


@dataclass(frozen=True)
class Language:
    code: str = ENGLISH
    is_by_character: bool = False  # most of the text is in a script without spaces, and is scored so
    has_words: bool = True  # it has spaces between its words, of its own or from a segmenter

    def require_english(self, what: str, remedy: str = "") -> None:
        if self.code == UNSTATED:
            raise InputError(f"{what} is for English, and the captions do not look English. {HOW_TO_STATE}")
        if self.code != ENGLISH:
            raise InputError(f"{what} is for English, and the language is {self.code}. {remedy}".strip())


def language_code(text: str) -> str:
    """`de-DE` and `DE` are `de`. Chinese keeps its script, for Stanza."""
    code, _, rest = text.strip().lower().replace("_", "-").partition("-")
    if not re.fullmatch("[a-z]{2}", code) and code not in ("yue", "lzh", "grc", "ckb", "kmr", "hsb", "sme"):
        raise ValueError("it should be a two-letter code of ISO 639-1, such as en, de or zh")
    if code in ("ge", "sp", "po"):
        raise ValueError("that is no code. German is de, Spanish is es, and Portuguese is pt")
    if mistaken := {"cn": "zh", "jp": "ja", "cz": "cs", "dk": "da", "gr": "el", "ua": "uk"}.get(code):
        raise ValueError(f"that is a country's code, and its language is {mistaken}")
    return "zh-hant" if code == "zh" and rest in ("hant", "tw", "hk") else code


def language_of(captions: Iterable[str], stated: str | None) -> Language:
    sample = list(islice(captions, _SAMPLE))
    words = re.findall(r"[^\W\d]+", by_character(" ".join(sample).lower()))
    is_by_character = sum(bool(UNSEGMENTED.match(word)) for word in words) > len(words) / 2
    is_foreign = (
        len(words) >= _FEWEST_WORDS
        and sum(bool(_ENGLISH_WORD.fullmatch(word)) for word in words) < _LEAST_SHARE * len(words)
        and words.count("a") < _MANY_ARTICLES * len(words)
    )
    return Language(
        stated or (UNSTATED if is_foreign or is_by_character else ENGLISH),
        is_by_character,
        not is_by_character or sum(map(is_segmented, sample)) > len(sample) / 2,
    )


def is_segmented(caption: str) -> bool:
    """Whether a segmenter has put spaces between the words of a script that has none."""
    longest = max((len(_CHARACTER.findall(chunk)) for chunk in caption.split()), default=0)
    return longest <= _LONGEST_WORD and bool(_SPACE_BETWEEN.search(caption))


def by_character(text: str) -> str:
    """With spaces around each character of a script that has none."""
    return text if text.isascii() else _CHARACTER.sub(r" \g<0> ", text)


def without_spaces(text: str) -> str:
    return _SPACE_BETWEEN.sub("", text)
