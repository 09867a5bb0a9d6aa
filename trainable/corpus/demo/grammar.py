"""Captions for the demo's scenes, from a grammar that knows each word's lemma, tags and head."""

import random
from collections.abc import Callable
from dataclasses import dataclass

from trainable.corpus.demo.scenes import Scene, Thing
from trainable.syntax.conllu import Token

MIN_WORDS, MAX_WORDS = 5, 12
CAPTIONS_PER_IMAGE = 5

_SYNONYMS = {
    "big": "large", "small": "little", "child": "kid", "woman": "lady", "man": "guy", "cat": "kitten",
    "dog": "puppy", "horse": "pony", "plane": "jet", "boat": "ship", "truck": "lorry", "beside": "near",
}  # fmt: skip
_SYNONYM_SHARE = 0.15
_PARTICIPLES = {"ride": "riding", "lie": "lying", "run": "running"}
_PRESENTS = {"fly": "flies"}
_PROGRESSIVE = r"(S[dcl]\NP)/(S[ng]\NP)"


@dataclass(eq=False)
class _Word:
    form: str
    lemma: str
    upos: str
    ccg: str
    head: "_Word | None" = None
    deprel: str = "root"


@dataclass
class _Phrase:
    words: list[_Word]
    head: _Word

    def after(self, deprel: str, dependent: "_Phrase") -> "_Phrase":
        dependent.head.head, dependent.head.deprel = self.head, deprel
        return _Phrase(dependent.words + self.words, self.head)

    def before(self, deprel: str, dependent: "_Phrase") -> "_Phrase":
        dependent.head.head, dependent.head.deprel = self.head, deprel
        return _Phrase(self.words + dependent.words, self.head)


def _word(lemma: str, upos: str, ccg: str, form: str | None = None) -> _Phrase:
    word = _Word(form or lemma, lemma, upos, ccg)
    return _Phrase([word], word)


class _Speaker:
    """Says things about one scene. A thorough speaker leaves out none of the subject's attributes."""

    def __init__(self, scene: Scene, rng: random.Random, is_thorough: bool) -> None:
        self._scene, self._rng, self._is_thorough = scene, rng, is_thorough

    def fragment(self) -> _Phrase:
        """a black cat lying beside a tree"""
        return self._subject().before("acl", self._verb("ng"))

    def progressive(self) -> _Phrase:
        """a black cat is lying beside a tree"""
        return self._progressive_verb().after("nsubj", self._subject())

    def present(self) -> _Phrase:
        """a black cat lies beside a tree"""
        return self._verb("dcl").after("nsubj", self._subject())

    def relative(self) -> _Phrase:
        """a black cat that is lying in the park"""
        that = _word("that", "PRON", r"(NP\NP)/(S[dcl]\NP)")
        return self._subject().before("acl:relcl", self._progressive_verb().after("nsubj", that))

    def existential(self) -> _Phrase:
        """there is a black cat beside a tree"""
        verb = _word("be", "VERB", r"(S[dcl]\NP[thr])/NP", "is").after(
            "expl", _word("there", "PRON", "NP[thr]")
        )
        return verb.before("nsubj", self._subject().before("nmod", self._location(r"(NP\NP)/NP")))

    def predicative(self) -> _Phrase:
        """the cat beside a tree is black"""
        subject = self._scene.subject
        noun = self._noun("the", subject, []).before("nmod", self._location(r"(NP\NP)/NP"))
        adjective = _word(self._reworded(subject.colour or str(subject.size)), "ADJ", r"S[adj]\NP")
        copula = _word("be", "AUX", r"(S[dcl]\NP)/(S[adj]\NP)", "is")
        return adjective.after("cop", copula).after("nsubj", noun)

    def _subject(self) -> _Phrase:
        subject = self._scene.subject
        adjectives = [self._perhaps(subject.size, 0.5), self._perhaps(subject.colour, 0.8)]
        return self._noun("a", subject, adjectives)

    def _progressive_verb(self) -> _Phrase:
        return self._verb("ng").after("aux", _word("be", "AUX", _PROGRESSIVE, "is"))

    def _verb(self, mood: str) -> _Phrase:
        action, target = str(self._scene.subject.action), self._scene.target
        form = (
            _PARTICIPLES.get(action, f"{action}ing") if mood == "ng" else _PRESENTS.get(action, f"{action}s")
        )
        category = rf"S[{mood}]\NP"
        verb = _word(action, "VERB", f"({category})/NP" if target else category, form)
        if target:
            verb = verb.before("obj", self._noun("a", target, []))
        return verb.before("obl", self._location(r"((S\NP)\(S\NP))/NP"))

    def _location(self, category: str) -> _Phrase:
        if self._rng.random() < 0.3:
            return self._noun("the", self._scene.place, []).after("case", _word("in", "ADP", category))
        landmark = self._scene.landmark
        noun = self._noun("a", landmark, [self._perhaps(landmark.colour, 0.25)])
        return noun.after("case", _word(self._reworded(self._scene.relation), "ADP", category))

    def _noun(self, article: str, thing: Thing, adjectives: list[str | None]) -> _Phrase:
        phrase = _word(self._reworded(thing.noun), "NOUN", "N")
        for adjective in filter(None, reversed(adjectives)):
            phrase = phrase.after("amod", _word(self._reworded(adjective), "ADJ", "N/N"))
        return phrase.after("det", _word(article, "DET", "NP[nb]/N"))

    def _perhaps(self, word: str | None, share: float) -> str | None:
        return word if self._is_thorough or self._rng.random() < share else None

    def _reworded(self, word: str) -> str:
        return _SYNONYMS.get(word, word) if self._rng.random() < _SYNONYM_SHARE else word


_Pattern = Callable[[_Speaker], _Phrase]
_COMMON: list[_Pattern] = [_Speaker.fragment, _Speaker.fragment, _Speaker.progressive, _Speaker.present]
_RARE: list[_Pattern] = [_Speaker.relative, _Speaker.existential, _Speaker.predicative]


def describe_scene(scene: Scene, rng: random.Random) -> list[list[Token]]:
    """Five different captions. The first says all there is to say of the subject."""
    captions: dict[tuple[str, ...], list[Token]] = {}
    while len(captions) < CAPTIONS_PER_IMAGE:
        pattern = rng.choice(_RARE if len(captions) == CAPTIONS_PER_IMAGE - 1 else _COMMON)
        words = pattern(_Speaker(scene, rng, is_thorough=not captions)).words
        if MIN_WORDS <= len(words) <= MAX_WORDS:
            captions[tuple(word.form for word in words)] = [
                Token(w.form, w.lemma, w.upos, words.index(w.head) + 1 if w.head else 0, w.deprel, w.ccg)
                for w in words
            ]
    return list(captions.values())
