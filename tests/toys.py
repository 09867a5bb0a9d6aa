"""Small random models and batches, on every device that this machine has."""

import pytest
import torch

from trainable.models.building import build_model
from trainable.models.inputs import Regions, Sequences
from trainable.models.registry import MODELS
from trainable.progress import Progress
from trainable.registry.cells import resolve
from trainable.text.planning import Layout
from trainable.text.vocabulary import END, SPECIALS, START, Vocabulary

NEEDS_CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=NEEDS_CUDA)]
FEATURES = 10


def toy_settings(name, **changes):
    widths = {
        "net.width": 16,
        "net.embedding": 12,
        "net.attention": 8,
        "net.joint": 14,
        "net.feedforward": 24,
    }
    return resolve(
        {
            "model": name,
            "size": "tiny",
            "net.layers": 2,
            "net.heads": 2,
            "ranking.negatives": "hardest",
            **widths,
            **changes,
        }
    )


def built(settings, vocabulary_size, feature_width):
    vocabulary = Vocabulary(("▁a",) * (vocabulary_size - len(SPECIALS)))
    return build_model(MODELS[settings.model], settings, vocabulary, feature_width)


def toy_model(name, vocabulary=20, device="cpu", dtype=torch.float64, **changes):
    torch.manual_seed(0)
    model = built(toy_settings(name, **changes), vocabulary, FEATURES)
    with torch.no_grad():
        for parameter in model.parameters():  # so that no bias is zero and no gain is one
            parameter.add_(0.2 * torch.randn_like(parameter))
    return model.to(device, dtype).eval()


def toy_images(counts, device="cpu", dtype=torch.float64):
    """(features, boxes) of each image."""
    random = torch.Generator().manual_seed(1)
    images = []
    for count in counts:
        corners = torch.rand(count, 2, generator=random, dtype=torch.float64) / 2
        sizes = torch.rand(count, 2, generator=random, dtype=torch.float64) / 3 + 0.1
        features = torch.randn(count, FEATURES, generator=random)
        boxes = torch.cat([corners, corners + sizes], 1).to(device, torch.promote_types(dtype, torch.float32))
        images.append((features.to(device, dtype), boxes))
    return images


def as_regions(images, extra=0):
    slots = max(len(features) for features, _ in images) + extra
    features, boxes = (
        torch.stack([torch.nn.functional.pad(part, (0, 0, 0, slots - len(part))) for part in parts])
        for parts in zip(*images, strict=True)
    )
    real = torch.tensor(
        [[slot < len(part) for slot in range(slots)] for part, _ in images], device=features.device
    )
    return Regions(features, boxes, None if real.all() else real)


def toy_captions(lengths, vocabulary=20):
    """For each image, a token list of each length. Length 0 is an empty slot."""
    random = torch.Generator().manual_seed(2)
    return [
        [
            [START, *torch.randint(4, vocabulary, (n,), generator=random).tolist(), END] if n else []
            for n in of_image
        ]
        for of_image in lengths
    ]


def as_sequences(captions, device="cpu", extra=0):
    steps = max(len(tokens) for of_image in captions for tokens in of_image) + extra
    padded = [[tokens + [0] * (steps - len(tokens)) for tokens in of_image] for of_image in captions]
    return Sequences(torch.tensor(padded, device=device))


def toy_layout(units, tags=(), planning="standard", max_words=3, max_pieces=3):
    return Layout(planning, Vocabulary(tuple(units), tuple(tags)), max_words, max_pieces)


class Steps(Progress):
    """Counts the steps of tracked work, and can interrupt."""

    def __init__(self, interrupt_at=None):
        self.count, self._interrupt_at = 0, interrupt_at

    def track(self, items, label, total):
        for item in items:
            if self.count == self._interrupt_at:
                raise KeyboardInterrupt
            self.count += 1
            yield item
