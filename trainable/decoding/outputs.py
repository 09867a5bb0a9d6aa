"""All that the metrics need from a trained model on one split."""

import numpy as np
import torch

from trainable.decoding.captioning import Describer, region_batches
from trainable.metrics.inputs import Outputs
from trainable.metrics.retrieval import retrieval_ranks
from trainable.models.inputs import Sequences
from trainable.models.protocol import Captioner, Ranker
from trainable.preparation.prepared import TokenSequences
from trainable.preparation.region_loader import RegionLoader
from trainable.settings.definitions import Settings
from trainable.text.planning import Layout

_SENTENCES_AT_ONCE = 500


def final_describer(model: Captioner, layout: Layout, settings: Settings) -> Describer:
    return Describer(model, layout, settings.decode_beam, settings.decode_n_best, settings.decode_rerank)


def generate_outputs(
    model: Captioner,
    layout: Layout,
    settings: Settings,
    loader: RegionLoader,
    references: TokenSequences | None,
) -> Outputs:
    found = final_describer(model, layout, settings).split(loader)
    text_ranks = image_ranks = None
    if isinstance(model, Ranker) and references is not None:
        text_ranks, image_ranks = _ranks(model, loader, references)
    return Outputs(
        captions=[[caption.text for caption in captions] for captions in found],
        tags=[list(captions[0].tags) for captions in found] if layout.generates_tags else None,
        truncated=[captions[0].truncated for captions in found],
        malformed=[captions[0].malformed for captions in found],
        text_ranks=text_ranks,
        image_ranks=image_ranks,
    )


@torch.no_grad()
def _ranks(
    model: Ranker, loader: RegionLoader, references: TokenSequences
) -> tuple[list[int], list[list[int]]]:
    images = torch.cat([model.encode(regions)["image"] for regions in region_batches(loader)])
    count = len(references.images)
    sentences = [
        model.sentence_vectors(Sequences(loader.send(references.padded(chosen[:, None]))))[:, 0]
        for chosen in np.array_split(np.arange(count), -(-count // _SENTENCES_AT_ONCE))
    ]
    return retrieval_ranks(images.cpu().numpy(), torch.cat(sentences).cpu().numpy(), references.images)
