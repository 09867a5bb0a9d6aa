"""Captions for a whole split, in batches whose size, and so whose memory, does not depend on the split's."""

from collections.abc import Iterator

import numpy as np
import torch

from trainable.decoding.beam_search import BeamSearch
from trainable.models.inputs import Regions, Sequences
from trainable.models.protocol import Captioner, Encoded, Ranker
from trainable.preparation.region_loader import RegionLoader
from trainable.text.planning import Caption, Layout
from trainable.text.vocabulary import END, PAD

# By device: the most hypotheses in a batch, and the most pairs of regions (which attention compares).
_HYPOTHESES = {"cpu": 800, "cuda": 16_000}
_REGION_PAIRS = {"cpu": 128 * 36**2, "cuda": 1024 * 36**2}


class Describer:
    def __init__(
        self, model: Captioner, layout: Layout, beam: int = 1, n_best: int = 1, rerank: bool = False
    ) -> None:
        self._model, self._layout, self._search = model, layout, BeamSearch(model, layout)
        self._beam, self._n_best = beam, min(n_best, beam)
        self._ranker = model if rerank and isinstance(model, Ranker) else None

    def split(self, loader: RegionLoader) -> list[list[Caption]]:
        """Each image's distinct captions, best first."""
        return [found for regions in region_batches(loader, self._beam) for found in self.batch(regions)]

    @torch.no_grad()
    def batch(self, regions: Regions) -> list[list[Caption]]:
        encoded = self._model.encode(regions)
        tokens = self._search(encoded, self._beam, self._beam if self._ranker else self._n_best).tokens
        if self._ranker:
            tokens = self._reranked(self._ranker, encoded, tokens)
        return [self._distinct(rows) for rows in tokens[:, : self._n_best].tolist()]

    def _reranked(self, ranker: Ranker, encoded: Encoded, tokens: torch.Tensor) -> torch.Tensor:
        sentences = ranker.sentence_vectors(Sequences.opened(self._layout.opening, tokens))
        similarity = (sentences @ encoded["image"][..., None])[..., 0]  # [images, hypotheses], -1 to 1
        similarity -= 4 * (tokens != END).all(2) + 4 * (
            tokens[..., 0] == PAD
        )  # finished ones still come first
        return tokens.take_along_dim(similarity.argsort(dim=1, descending=True, stable=True)[..., None], 1)

    def _distinct(self, rows: list[list[int]]) -> list[Caption]:
        # Cutting to the word limit can make two sentences one.
        captions: dict[tuple[str, ...], Caption] = {}
        for caption in (self._layout.read(row) for row in rows if row[0] != PAD):
            captions.setdefault(caption.words, caption)
        return list(captions.values()) or [Caption((), (), truncated=True, malformed=False)]


def region_batches(loader: RegionLoader, beam: int = 1) -> Iterator[Regions]:
    kind = loader.device.type
    size = max(1, min(_HYPOTHESES[kind] // beam, _REGION_PAIRS[kind] // max(loader.max_regions, 16) ** 2))
    for images in np.array_split(np.arange(len(loader)), -(-len(loader) // size)):
        yield loader(images)
