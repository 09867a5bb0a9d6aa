"""Compositional splits: training never sees an image that any caption describes with a held-out pair."""

from collections.abc import Mapping, Sequence

from trainable.errors import InputError
from trainable.syntax.concept_pairs import ConceptPair
from trainable.syntax.sentence import Sentence

Pool = Mapping[str, Sequence[Sentence]]  # the parsed captions of each image


def hold_out(pairs: Sequence[ConceptPair], train_pool: Pool, test_pool: Pool) -> dict[str, list[str]]:
    """Image ids, in the pools' order. Validation takes the training pool's images that have a pair."""
    val = _images_with(pairs, train_pool)
    names = ", ".join(pair.name for pair in pairs)
    if not val:
        raise InputError(
            f"No caption of the {len(train_pool):,} training images has any of the pairs {names}, so there "
            "would be nothing to validate on. Under data.pairs, list pairs that this corpus has, as lemmas "
            "with the modifier first ('stand child', not 'children standing')."
        )
    if len(val) == len(train_pool):
        raise InputError(
            f"All {len(train_pool):,} training images have one of the pairs {names}, so there would be "
            "nothing to train on. Hold out fewer or rarer pairs."
        )
    held_out = set(val)
    train = [image for image in train_pool if image not in held_out]
    return {"train": train, "val": val, "test": _images_with(pairs, test_pool)}


def images_per_pair(pairs: Sequence[ConceptPair], pool: Pool) -> dict[str, int]:
    return {pair.name: len(_images_with([pair], pool)) for pair in pairs}


def leaks(pairs: Sequence[ConceptPair], pool: Pool) -> list[tuple[str, str, str]]:
    """(image, pair, caption) wherever a caption of `pool` has one of `pairs`."""
    return [
        (image, pair.name, sentence.text)
        for image, sentences in pool.items()
        for sentence in sentences
        for pair in pairs
        if pair.matches(sentence)
    ]


def _images_with(pairs: Sequence[ConceptPair], pool: Pool) -> list[str]:
    return list(dict.fromkeys(image for image, _, _ in leaks(pairs, pool)))
