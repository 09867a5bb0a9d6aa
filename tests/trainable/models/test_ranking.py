"""BUTR's ranking loss must never make it pay to give every image and sentence the same vector."""

import pytest
import torch

from tests.toys import built
from trainable.models.butr.network import ranking_loss
from trainable.models.inputs import Regions, Sequences
from trainable.registry.cells import resolve
from trainable.text.vocabulary import END, SPECIALS, START

CONCEPTS, WIDTH, BATCH = 30, 32, 50


@pytest.mark.parametrize(
    ("matched", "loss"),
    [
        (0.6, 2 * 0.1),  # the hardest negative, 0.5, is beaten: the paper's loss
        (0.4, 2 * (0.3 + 0.0) / 2),  # it is not, and would cost 2 × 0.3: the mean of both negatives
    ],
)
def test_the_hardest_negative_counts_only_while_it_costs_less_than_equal_vectors(matched, loss):
    similarity = torch.stack([torch.tensor([matched, 0.5, 0.1]).roll(row) for row in range(3)])
    assert ranking_loss(similarity, torch.ones(3, dtype=torch.bool), 0.2, "hardest") == pytest.approx(loss)


def noisy_pairs(looks):
    """As in real data, the features share a large mean, and a caption fits its image only loosely."""
    shown = torch.randint(CONCEPTS, (BATCH, 4))
    said = shown.where(torch.rand(shown.shape) < 0.6, torch.randint_like(shown, CONCEPTS)) + len(SPECIALS)
    tokens = torch.cat([torch.full((BATCH, 1), START), said, torch.full((BATCH, 1), END)], 1)
    return Regions(2 + looks[shown] + torch.randn(BATCH, 4, WIDTH) / 2, None, None), Sequences(
        tokens[:, None]
    )


def test_the_default_ranking_loss_keeps_the_vectors_apart():
    torch.manual_seed(0)
    narrow = {f"net.{part}": WIDTH for part in ("width", "embedding", "attention", "joint")}
    model = built(resolve({"model": "butr", **narrow}), CONCEPTS + len(SPECIALS), WIDTH)
    looks, adam = torch.randn(CONCEPTS, WIDTH), torch.optim.Adam(model.parameters(), 5e-3)
    for _ in range(80):
        adam.zero_grad()
        sum(model.losses(*noisy_pairs(looks))).backward()
        adam.step()
    regions, sequences = noisy_pairs(looks)
    similarity = model.encode(regions)["image"] @ model.sentence_vectors(sequences)[:, 0].T
    assert similarity.diagonal().mean() - similarity.mean() > model.margin / 2
