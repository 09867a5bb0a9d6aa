"""The four ways of putting a caption's tags into a training sequence (Bugliarello and Elliott, 2021).

    standard     <start> w w w <end>
    interleave   <start> t w t w t w <end>
    sequential   <plan> t t t <start> w w w <end>
    multitask    <start> w w w <end>   and, as another example,   <plan> t t t <end>

A word has one tag, however many pieces `w` stands for.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any

from trainable.text.language import without_spaces
from trainable.text.vocabulary import END, PAD, START, TAGS_OPENER, UNKNOWN, Vocabulary

# Over one letter a token: W begins a word, w continues one, T is a tag and S is <start>.
_WELL_FORMED = {
    "standard": re.compile("(Ww*)*"),
    "multitask": re.compile("(Ww*)*"),
    "interleave": re.compile("(TWw*)*"),
    "sequential": re.compile("T*S(Ww*)*"),
}


@dataclass(frozen=True)
class Caption:
    """A generated sequence, read back."""

    words: tuple[str, ...]
    tags: tuple[str, ...]
    truncated: bool
    malformed: bool
    has_spaces: bool = True  # false where its words are the characters of a script without spaces

    @property
    def text(self) -> str:
        return " ".join(self.words) if self.has_spaces else without_spaces(" ".join(self.words))


@dataclass(frozen=True)
class Layout:
    """Writes captions as token sequences and reads them back."""

    planning: str
    vocabulary: Vocabulary
    max_words: int
    max_pieces: int  # of a caption of `max_words` words
    has_spaces: bool = True  # as in `Caption`

    @classmethod
    def fit(
        cls,
        planning: str,
        vocabulary: Vocabulary,
        captions: Sequence[Sequence[str]],
        caption_tags: Iterable[Sequence[str]],
        max_words: int,
        has_spaces: bool = True,
    ) -> "Layout":
        """Add the training captions' tags to `vocabulary`, and find the token limit."""
        tags = sorted(set(chain.from_iterable(caption_tags)))
        if planning in ("sequential", "multitask"):
            tags.append(TAGS_OPENER)
        sizes = {word: len(ids) for word, ids in vocabulary.segment(chain.from_iterable(captions)).items()}
        longest = max(sum(map(sizes.__getitem__, words[:max_words])) for words in captions)
        limits = max_words, max(longest, max_words)
        return cls(planning, replace(vocabulary, tags=tuple(tags)), *limits, has_spaces)

    @property
    def opening(self) -> int:
        """The token that decoding starts from."""
        return self.vocabulary.tag_ids[TAGS_OPENER] if self.planning == "sequential" else START

    @property
    def generates_tags(self) -> bool:
        return self.planning in ("sequential", "interleave")

    @property
    def max_steps(self) -> int:
        """Generated tokens in the longest allowed caption, its end included."""
        return self.max_pieces + self.max_words * self.generates_tags + (self.planning == "sequential") + 1

    @property
    def banned(self) -> list[int]:
        """Ids that are never generated."""
        opener = [self.vocabulary.tag_ids[TAGS_OPENER]] if TAGS_OPENER in self.vocabulary.tags else []
        return [PAD, UNKNOWN, *opener, *([] if self.planning == "sequential" else [START])]

    def write(
        self, captions: Sequence[Sequence[str]], caption_tags: Sequence[Sequence[str]] | None
    ) -> list[list[list[int]]]:
        """Each caption's training sequences. The first is the one that holds its words."""
        pieces = self.vocabulary.segment(chain.from_iterable(captions))
        return [
            self._sequences([pieces[word] for word in words], caption_tags[index] if caption_tags else ())
            for index, words in enumerate(captions)
        ]

    def _sequences(self, words: list[list[int]], word_tags: Sequence[str]) -> list[list[int]]:
        sentence = [START, *chain.from_iterable(words), END]
        if self.planning == "standard":
            return [sentence]
        ids = self.vocabulary.tag_ids
        tags = [
            UNKNOWN if word[0] == UNKNOWN else ids.get(tag, UNKNOWN)
            for word, tag in zip(words, word_tags, strict=True)
        ]
        if self.planning == "interleave":
            tagged = ([tag, *word] for tag, word in zip(tags, words, strict=True))
            return [[START, *chain.from_iterable(tagged), END]]
        if self.planning == "sequential":
            return [[ids[TAGS_OPENER], *tags, *sentence]]
        return [sentence, [ids[TAGS_OPENER], *tags, END]]

    def read(self, generated: Sequence[int]) -> Caption:
        """Strip the tags and join the pieces of the tokens that followed the opening one."""
        finished = END in generated
        body = generated[: generated.index(END)] if finished else generated
        vocabulary = self.vocabulary
        words = vocabulary.words(body)
        first_tag = vocabulary.first_tag
        word_tags = [vocabulary.tags[token - first_tag] for token in body if token >= first_tag]
        shape = "".join(map(self._kinds.__getitem__, body))
        well_formed = _WELL_FORMED[self.planning].fullmatch(shape) and (
            not self.generates_tags or len(word_tags) == len(words)
        )
        return Caption(
            words=tuple(words[: self.max_words]),
            tags=tuple(word_tags[: self.max_words]),
            truncated=not finished or len(words) > self.max_words,
            malformed=finished and not well_formed,  # a cut sequence is counted once, as truncated
            has_spaces=self.has_spaces,
        )

    @cached_property
    def _kinds(self) -> list[str]:
        kinds = ["T" if not text else "W" if text[0] == " " else "w" for text in self.vocabulary.surfaces]
        kinds[PAD], kinds[START] = "", "S"
        return kinds

    def to_json(self) -> dict[str, Any]:
        limits = {"max_words": self.max_words, "max_pieces": self.max_pieces, "has_spaces": self.has_spaces}
        return {"planning": self.planning, "vocabulary": self.vocabulary.to_json(), **limits}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Layout":
        return replace(cls(**stored), vocabulary=Vocabulary.from_json(stored["vocabulary"]))
