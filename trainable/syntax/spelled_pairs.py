"""Finds a concept pair by a caption's words alone, where a parser may have missed it.

The rule is generous, because an image left out of training costs little and a leak spoils the test.
"""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from functools import cache

from trainable.syntax.concept_pairs import ConceptPair

_WORD = re.compile(r"[^\W_]+")
_LONGEST_GAP = 3  # words between the two: "small black and white dog", "woman who is also riding"
_LINKS = r"is|are|was|were|s|be|been|being|has|have|who|that|which|all|both|also|still|very|\w+ly"
# An adjective does not reach past one of these to a noun.
_BOUNDARIES = (
    "a|an|the|his|her|its|their|some|another|one|two|three|is|are|was|were|s|who|that|which|while|as|"
    "in|on|at|by|of|to|for|from|with|near|over|under|behind|beside|into|through|toward|towards|after"
)
_CLASSES = {"adjective": ("ADJ",), "verb": ("VERB",), "either": ("ADJ", "VERB")}


def images_spelling(pairs: Sequence[ConceptPair], captions: Mapping[str, Sequence[str]]) -> list[str]:
    """The ids of the images of which some caption spells one of `pairs`."""
    rules = [_rule(pair) for pair in pairs]

    def spells(caption: str) -> bool:
        words = _words(caption)
        return any(
            not modifiers.isdisjoint(words)
            and not nouns.isdisjoint(words)
            and pattern.search(" ".join(words))
            for modifiers, nouns, pattern in rules
        )

    return [image for image, texts in captions.items() if any(map(spells, texts))]


@cache
def _rule(pair: ConceptPair) -> tuple[set[str], set[str], re.Pattern[str]]:
    """The last words of each side's forms, which rule most captions out quickly, and the pattern."""
    sides = _forms(pair.modifiers, _CLASSES[pair.kind]), _forms(pair.nouns, ["NOUN"])
    modifier, noun = (f"(?:{'|'.join(sorted(side))})" for side in sides)
    gap = "" if pair.kind == "verb" else rf"(?: (?!(?:{_BOUNDARIES}) )\w+){{0,{_LONGEST_GAP}}}"
    pattern = rf"\b(?:{modifier}{gap} {noun}|{noun}(?: (?:{_LINKS})){{0,{_LONGEST_GAP}}} {modifier})\b"
    modifiers, nouns = ({form.rpartition(" ")[2] for form in side} for side in sides)
    return modifiers, nouns, re.compile(pattern)


def _forms(lemmas: Iterable[str], classes: Sequence[str]) -> set[str]:
    from lemminflect import getAllInflections, getAllInflectionsOOV

    forms = {form for lemma in lemmas for form in (lemma, f"{lemma}s")}
    for lemma in lemmas:
        for word_class in classes:
            inflected = getAllInflections(lemma, word_class) or getAllInflectionsOOV(lemma, word_class)
            forms.update(*inflected.values())
    return {" ".join(_words(form)) for form in forms}


def _words(text: str) -> list[str]:
    return _WORD.findall(unicodedata.normalize("NFC", text.lower()))
