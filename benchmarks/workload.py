"""A prepared corpus with COCO's shape and random content: 10,000 words, 36 × 2048 features."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np

from trainable.corpus.captions import CaptionedImage
from trainable.corpus.features.feature_store import write_features
from trainable.corpus.features.regions import ImageRegions
from trainable.keys import key_of
from trainable.preparation.prepared import Inputs, TokenSequences
from trainable.progress import Progress
from trainable.settings.definitions import Settings
from trainable.store import Store
from trainable.text.planning import Layout
from trainable.text.vocabulary import fit_subwords, fit_words
from trainable.training.stages import TrialSetup

REGIONS, FEATURE_WIDTH, WORDS, TAGS = 36, 2048, 10_000, 17
# Words in a caption -> captions in 10,000, counted on 60,000 of COCO's. The mean is 10.5.
LENGTHS = {
    7: 73, 8: 1574, 9: 2099, 10: 2144, 11: 1580, 12: 1037, 13: 610, 14: 338, 15: 193, 16: 126, 17: 68,
    18: 47, 19: 34, 20: 20, 21: 13, 22: 12, 23: 7, 24: 5, 25: 6, 26: 4, 27: 2, 29: 3, 33: 4, 46: 1,
}  # fmt: skip
_SYLLABLES = [consonant + vowel for consonant in "bdfghklmnprstvwz" for vowel in "aeiou"]


def word(rank: int) -> str:
    """Common words are short, as real ones are."""
    rest, last = divmod(rank, len(_SYLLABLES))
    return (word(rest) if rest else "") + _SYLLABLES[last]


def random_captions(count: int, seed: int = 0) -> list[list[str]]:
    """Words follow Zipf's law."""
    random, words = np.random.default_rng(seed), [word(rank) for rank in range(WORDS)]
    shares, frequencies = np.array(list(LENGTHS.values())), 1 / np.arange(1, WORDS + 1)
    lengths = random.choice(list(LENGTHS), count, p=shares / shares.sum())
    ranks = random.choice(WORDS, lengths.sum(), p=frequencies / frequencies.sum())
    return [[words[rank] for rank in part.tolist()] for part in np.split(ranks, lengths.cumsum()[:-1])]


class _RandomFeatures:
    def files(self, images: Sequence[CaptionedImage]) -> list[Path]:
        return []

    def has_boxes(self) -> bool:
        return True

    def read(self, images: Sequence[CaptionedImage], progress: Progress) -> Iterator[ImageRegions]:
        random = np.random.default_rng(0)
        pool = random.standard_normal((4096, FEATURE_WIDTH), np.float32).clip(0).astype(np.float16)
        for image in images:
            first, corners = random.integers(len(pool) - REGIONS), random.random((REGIONS, 2), np.float32) / 2
            boxes = np.hstack([corners, corners + random.uniform(0.1, 0.5, (REGIONS, 2)).astype(np.float32)])
            yield ImageRegions(image.id, pool[first : first + REGIONS], boxes)


def make_setup(store: Store, settings: Settings, images: int, validation_images: int = 1) -> TrialSetup:
    """Five captions an image. The validation images are the first training images again."""
    text = f"text/{key_of(settings.planning, settings.vocab, settings.text_max_words, images)}"
    splits = {"train": f"splits/{images}.json", "val": f"splits/val-{validation_images}.json"}
    stored = max(images, validation_images)
    inputs = Inputs(f"features/{stored}.h5", f"{text}/layout.json", splits, {"train": f"{text}/train.npz"})
    if not store.exists(inputs.features):
        with store.writing(inputs.features) as file:
            listed = [CaptionedImage(str(index), None, (), None, None) for index in range(stored)]
            write_features(file, _RandomFeatures(), listed)
    for split, count in (("train", images), ("val", validation_images)):
        if not store.exists(splits[split]):
            texts = [" ".join(words) for words in random_captions(5 * count)]
            grouped = [texts[first : first + 5] for first in range(0, len(texts), 5)]
            store.write_json(
                splits[split], {"ids": [str(index) for index in range(count)], "captions": grouped}
            )
    if not store.exists(inputs.layout):
        _write_text(store, settings, inputs, random_captions(5 * images))
    return TrialSetup(store, settings, inputs)


def _write_text(store: Store, settings: Settings, inputs: Inputs, captions: list[list[str]]) -> None:
    if settings.vocab == "word":
        vocabulary = fit_words([[word(rank) for rank in range(WORDS)]], WORDS, 1)
    else:
        vocabulary = fit_subwords(random_captions(5000), settings.vocab, settings.segmenter)
    plans = None
    if settings.planning != "standard":
        plans = [[f"T{sum(map(ord, text)) % TAGS}" for text in words] for words in captions]
    layout = Layout.fit(settings.planning, vocabulary, captions, plans or (), settings.text_max_words)
    written = layout.write(captions, plans)
    owners = [index // 5 for index, found in enumerate(written) for _ in found]
    sequences = TokenSequences.of([sequence for found in written for sequence in found], owners)
    store.write_arrays(inputs.sequences["train"], asdict(sequences))
    store.write_json(inputs.layout, layout.to_json())
