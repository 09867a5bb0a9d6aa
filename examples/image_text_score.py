"""A score that needs no references: how well a caption fits its photograph, by a joint image-text model.

It follows CLIPScore (Hessel et al., 2021), with SigLIP in the place of CLIP and without its factor of 2.5.
"""

from functools import cache

import torch
from transformers import AutoModel, AutoProcessor

import capsweep

MODEL = "google/siglip-base-patch16-224"
BATCH = 32


@cache
def load():
    model = AutoModel.from_pretrained(MODEL, use_safetensors=True, dtype=torch.float32).eval()
    return model.to("cuda" if torch.cuda.is_available() else "cpu"), AutoProcessor.from_pretrained(MODEL)


@capsweep.metric("ImageText", needs_photographs=True)
@torch.no_grad()
def image_text(split: capsweep.ScoredSplit) -> list[float]:
    """100 times the cosine of each caption and its photograph, or 0 where that is negative."""
    model, processor = load()
    # Every epoch and every trial scores the same photographs, so each is encoded once.
    new = list(
        {image: place for place, image in enumerate(split.image_ids) if image not in split.cache}.items()
    )
    for start in range(0, len(new), BATCH):
        images, places = zip(*new[start : start + BATCH], strict=True)
        inputs = processor(images=[split.photographs[place] for place in places], return_tensors="pt")
        vectors = model.get_image_features(**inputs.to(model.device)).pooler_output
        split.cache.update(zip(images, vectors, strict=True))

    texts, length = [], model.config.text_config.max_position_embeddings
    for start in range(0, len(split.captions), BATCH):
        # SigLIP was trained on lower-case texts that are padded to their full length.
        captions = [caption.lower() for caption in split.captions[start : start + BATCH]]
        inputs = processor(
            text=captions, padding="max_length", max_length=length, truncation=True, return_tensors="pt"
        )
        texts.append(model.get_text_features(**inputs.to(model.device)).pooler_output)
    photographs = torch.stack([split.cache[image] for image in split.image_ids])
    return (100 * torch.cosine_similarity(photographs, torch.cat(texts)).clamp(min=0)).tolist()
