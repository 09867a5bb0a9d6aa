"""Concept pairs, and the rule that finds one in a parse.

The pairs and synonyms are those of Nikolaus et al. (2019), "Compositional Generalization in Image
Captioning"; the four sets are Table 6 of Bugliarello and Elliott (2021).
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from types import MappingProxyType
from typing import Any, Literal

from trainable.errors import InputError
from trainable.syntax.sentence import Sentence

RULE_REVISION = 1
OWN_CATEGORY = "own"

HELDOUT_SETS: dict[str, tuple[str, ...]] = {
    "heldout_1": ("black_cat", "big_bird", "red_bus", "small_plane", "eat_man", "lie_woman"),
    "heldout_2": ("brown_dog", "small_cat", "white_truck", "big_plane", "ride_woman", "fly_bird"),
    "heldout_3": ("white_horse", "big_cat", "blue_bus", "small_table", "hold_child", "stand_bird"),
    "heldout_4": ("black_bird", "small_dog", "white_boat", "big_truck", "eat_horse", "stand_child"),
}

CATEGORIES: dict[str, tuple[str, ...]] = {
    "colour_animate": ("black_cat", "brown_dog", "white_horse", "black_bird"),
    "colour_inanimate": ("red_bus", "white_truck", "blue_bus", "white_boat"),
    "size_animate": ("big_bird", "small_cat", "big_cat", "small_dog"),
    "size_inanimate": ("small_plane", "big_plane", "small_table", "big_truck"),
    "verb_transitive": ("eat_man", "ride_woman", "hold_child", "eat_horse"),
    "verb_intransitive": ("lie_woman", "fly_bird", "stand_bird", "stand_child"),
}

_SYNONYMS = {
    "red": "dark-red light-red",
    "brown": "brownish dark-brown light-brown",
    "blue": "blueish light-blue dark-blue",
    "big": "large tall huge wide great broad enormous expansive extensive giant gigantic massive vast",
    "small": "little narrow short tinier tiny thin compact mini petite skinny",
    "eat": "chew bite graze",
    "lie": "lay",
    "hold": "carry",
    "man": "guy gentleman father boy son policeman groom male serviceman brother",
    "woman": "gentlewoman mother girl daughter lady sister bride female",
    "child": "boy girl baby kid toddler babe infant",
    "cat": "kitten feline tabby",
    "bus": "minibus schoolbus trolley",
    "truck": "pickup lorry hauler firetruck",
    # The last two are no planes, but the published benchmark counts them.
    "plane": "airplane jetliner monoplane aircraft jet airbus biplane minibus trolley",
    "horse": "colt pony racehorse stallion equine mare foal palomino mustang clydesdale bronc bronco",
    "dog": """puppy beagle pup chihuahua schnauzer dachshund rottweiler canine pitbull collie pug terrier
        poodle labrador doggie doberman mutt doggy spaniel bulldog sheepdog weimaraner corgi cocker
        greyhound retriever brindle hound whippet husky""",
    "boat": """ship liner sailboat motorboat dinghy powerboat speedboat canoe skiff yacht kayak catamaran
        pontoon houseboat vessel rowboat trawler ferryboat watercraft tugboat schooner barge ferry
        sailboard paddleboat lifeboat freighter steamboat riverboat surfboard battleship steamship""",
    "bird": """ostrich owl seagull goose duck parakeet falcon robin pelican waterfowl heron hummingbird
        mallard finch pigeon sparrow seabird osprey blackbird fowl shorebird woodpecker egret chickadee
        quail bluebird kingfisher buzzard willet gull swan bluejay flamingo cormorant parrot loon gosling
        waterbird pheasant rooster sandpiper crow raven turkey oriole cowbird warbler magpie peacock
        cockatiel lorikeet puffin vulture condor macaw peafowl cockatoo songbird""",
}
_CATEGORY_OF = {name: category for category, names in CATEGORIES.items() for name in names}


@dataclass(frozen=True)
class ConceptPair:
    """A noun with an adjective or a verb. Each side is a set of lemmas that includes its headword."""

    name: str
    category: str
    modifiers: frozenset[str]
    nouns: frozenset[str]
    kind: Literal["adjective", "verb", "either"]

    def matches(self, sentence: Sentence) -> bool:
        """Whether the parse applies one of the modifiers to one of the nouns."""
        if self.nouns.isdisjoint(sentence.lemmas) or self.modifiers.isdisjoint(sentence.lemmas):
            return False
        found: set[str] = set()
        if self.kind != "verb":
            found |= _said_of(sentence, self.nouns, "ADJ", ("amod",))
            found |= _dependents(sentence, found, "ADJ", ("conj", "amod"))  # "black and white cat"
        if self.kind != "adjective":
            found |= _said_of(sentence, self.nouns, "VERB", ("acl", "acl:relcl"))
        return not self.modifiers.isdisjoint(found)


def resolve_pairs(
    names: Sequence[str], synonyms: Mapping[str, Sequence[str]] = MappingProxyType({})
) -> tuple[ConceptPair, ...]:
    """The distinct pairs that `names` stand for: sets, published pairs or any "modifier noun".

    An entry of `synonyms` replaces the published list for its word.
    """
    lists = {word: others.split() for word, others in _SYNONYMS.items()}
    for word, others in synonyms.items():
        lists[_lemma(word)] = [_lemma(other) for other in others]
    pairs = [
        _pair(member, lists) for name in names for member in HELDOUT_SETS.get(name.strip().lower(), [name])
    ]
    return tuple(dict.fromkeys(pairs))


def describe(pairs: Sequence[ConceptPair]) -> Any:
    """All that decides what `pairs` match, as a JSON value that does not depend on their order."""
    entries = {pair.name: [pair.kind, sorted(pair.modifiers), sorted(pair.nouns)] for pair in pairs}
    return {"revision": RULE_REVISION, "pairs": dict(sorted(entries.items()))}


def _pair(typed: str, synonyms: Mapping[str, Sequence[str]]) -> ConceptPair:
    words = typed.lower().replace("_", " ").split()
    name = "_".join(words)
    if len(words) != 2 or re.fullmatch(r"held-?out_.*", name):
        nearest = get_close_matches(name, [*HELDOUT_SETS, *_CATEGORY_OF], n=1)
        raise InputError(
            f"{typed!r} is neither a held-out set ({', '.join(HELDOUT_SETS)}) nor a concept pair. "
            "Write a pair as two lemmas, the modifier first: 'black cat', 'ride woman'."
            + (f" Did you mean {nearest[0]}?" if nearest else "")
        )
    modifiers, nouns = (frozenset([word, *synonyms.get(word, ())]) for word in words)
    if name not in _CATEGORY_OF:
        return ConceptPair(name, OWN_CATEGORY, modifiers, nouns, "either")
    category = _CATEGORY_OF[name]
    return ConceptPair(
        name, category, modifiers, nouns, "verb" if category.startswith("verb") else "adjective"
    )


def _lemma(typed: str) -> str:
    if len(typed.split()) != 1:
        raise InputError(f"data.synonyms: {typed!r} could never match. List single lemmas, such as 'puppy'.")
    return typed.strip().lower()


def _dependents(
    sentence: Sentence, heads: set[str] | frozenset[str], upos: str, labels: Sequence[str]
) -> set[str]:
    """Lemmas of the words of class `upos` that hang from one of the lemmas `heads` by one of `labels`."""
    return {
        sentence.lemmas[word]
        for word, head in enumerate(sentence.heads)
        if head
        and sentence.deprels[word] in labels
        and sentence.upos[word] == upos
        and sentence.lemmas[head - 1] in heads
    }


def _said_of(sentence: Sentence, nouns: frozenset[str], upos: str, labels: Sequence[str]) -> set[str]:
    """Lemmas of the words of class `upos` that modify one of `nouns`, or have it as their subject."""
    predicates = {
        sentence.lemmas[head - 1]
        for word, head in enumerate(sentence.heads)
        if head
        and sentence.deprels[word] == "nsubj"
        and sentence.lemmas[word] in nouns
        and sentence.upos[head - 1] == upos
    }
    return predicates | _dependents(sentence, nouns, upos, labels)
