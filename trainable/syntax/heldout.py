"""Compositional splits: training never sees an image that any caption describes with a held-out pair."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence

from trainable.errors import InputError
from trainable.syntax.concept_pairs import ConceptPair
from trainable.syntax.sentence import Sentence

Pool = Mapping[str, Sequence[Sentence]]  # the parsed captions of each image


def hold_out(
    pairs: Sequence[ConceptPair], train_pool: Pool, test_pool: Pool, spelling: Collection[str]
) -> dict[str, list[str]]:
    """Image ids, in the pools' order. Validation takes the training pool's images whose parse has a pair.

    Training also loses those `spelling` one. They are in no split, since recall could not count them.
    """
    val = _images_with(pairs, train_pool)
    names = ", ".join(pair.name for pair in pairs)
    if not val:
        raise InputError(
            f"No caption of the {len(train_pool):,} training images has any of the pairs {names}, so there "
            "would be nothing to validate on. Under data.pairs, list pairs that this corpus has, as lemmas "
            "with the modifier first ('stand child', not 'children standing')."
        )
    held_out = {*val, *spelling}
    train = [image for image in train_pool if image not in held_out]
    if not train:
        raise InputError(
            f"All {len(train_pool):,} training images have one of the pairs {names}, so there would be "
            "nothing to train on. Hold out fewer or rarer pairs."
        )
    return {"train": train, "val": val, "test": _images_with(pairs, test_pool)}


def images_per_pair(pairs: Sequence[ConceptPair], pool: Pool) -> dict[str, int]:
    return {pair.name: len(_images_with([pair], pool)) for pair in pairs}


def first_leak(pairs: Sequence[ConceptPair], captions: Iterable[str]) -> str | None:
    """A caption with a pair's two words side by side. It shares no code with the rules that it checks."""
    text = "\n".join(captions).lower()
    for pair in pairs:
        modifiers, nouns = ("|".join(map(re.escape, side)) for side in (pair.modifiers, pair.nouns))
        if found := re.search(rf"\b(?:{modifiers})[ -](?:{nouns})s?\b", text):
            return text[text.rfind("\n", 0, found.start()) + 1 :].partition("\n")[0]
    return None


def _images_with(pairs: Sequence[ConceptPair], pool: Pool) -> list[str]:
    return [
        image
        for image, sentences in pool.items()
        if any(pair.matches(sentence) for sentence in sentences for pair in pairs)
    ]
