"""`@capsweep.tag_set`, and the built-in tag sets."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from trainable.errors import InputError, PluginError
from trainable.plugins.declaration import Declaration, checked_name, declare, declared_in, required_parameters
from trainable.plugins.importing import blaming
from trainable.syntax.chunks import CHUNK_REVISION, chunk_tags
from trainable.text.vocabulary import TAGS_OPENER

IDLE_TAG = "IDLE"
# What a tag set's function can be given: the words, a `Sentence`, or the tags of one annotator. "chunk" is a
# Sentence that may lack its lemmas.
_READABLE = ("words", "parse", "chunk", "pos", "dep", "ccg")
Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True, kw_only=True)
class TagSet(Declaration):
    KIND = "tag set"

    reads: str = "words"
    revision: int | None = None

    def apply(self, sentences: Sequence[Sequence[str]], inputs: Sequence[Any]) -> list[list[str]]:
        """The tags of `sentences`, given what the function reads of each."""
        function, found = self.load(), []
        with blaming(self.place):
            for words, given in zip(sentences, inputs, strict=True):
                tags = function(given) if words else []
                found.append(self._checked(tags, words) if self.origin else tags)
        return found

    def _checked(self, tags: Any, words: Sequence[str]) -> list[str]:
        if not isinstance(tags, list | tuple) or len(tags) != len(words):
            raise PluginError(
                f"{self.place}: a tag set must give a list with one tag for each word. For the {len(words)} "
                f"words of '{' '.join(words)}', {self.name} gave {tags!r:.200}."
            )
        for tag in tags:
            if not isinstance(tag, str) or tag.split() != [tag] or tag == TAGS_OPENER:
                raise PluginError(
                    f"{self.place}: a tag must be a text without spaces, and not {TAGS_OPENER}. "
                    f"For '{' '.join(words)}', {self.name} gave {tag!r:.200}."
                )
        return [sys.intern(str(tag)) for tag in tags]


def tag_set(
    name: str, *, reads: str = "words", revision: int | None = None
) -> Callable[[Function], Function]:
    """Declare a function that gives one tag for each word. With `reads="parse"` it is given a Sentence."""
    checked_name(name, "tag_set")
    if reads not in _READABLE:
        raise InputError(f"reads cannot be {reads!r}. Choose from {', '.join(_READABLE)}.")

    def register(function: Function) -> Function:
        if required_parameters(function) != 1:
            raise InputError(f"The tag set {name} must take one argument, which is the {reads}.")
        declare(TagSet(name=name, target=function, reads=reads, revision=revision))
        return function

    return register


def _unchanged(tags: list[str]) -> list[str]:
    return tags


tag_set("idle")(lambda words: [IDLE_TAG] * len(words))
tag_set("chunk", reads="chunk", revision=CHUNK_REVISION)(chunk_tags)
tag_set("pos", reads="pos")(_unchanged)
tag_set("dep", reads="dep")(_unchanged)
tag_set("ccg", reads="ccg")(_unchanged)

TAG_SETS = {each.name: each for each in declared_in(TagSet, sys.modules[__name__])}
