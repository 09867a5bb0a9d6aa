"""The estimates, against the real models and the real optimiser."""

import pytest
import torch

from sweeps.cluster.placement import Placement
from tests.toys import built
from trainable.models.registry import MODELS
from trainable.registry.cells import resolve
from trainable.settings.estimates import TRAINING_BYTES, CorpusShape, cost_of, least_parameters
from trainable.training.optimizer import FlatAdam


def parameters(settings, vocabulary, features):
    with torch.device("meta"):
        return sum(each.numel() for each in built(settings, vocabulary, features).parameters())


@pytest.mark.parametrize(
    "changes", [{"size": "paper"}, {"size": "small"}, {"net.width": 4096, "net.layers": 9}]
)
@pytest.mark.parametrize("model", MODELS)
def test_estimates_follow_the_real_models(model, changes):
    settings = resolve({"model": model} | changes)
    real = parameters(settings, 10_000, 2048)
    assert cost_of(settings, CorpusShape(), MODELS[settings.model].weights).parameters == pytest.approx(
        real, rel=0.01
    )
    smallest = parameters(settings, 4, 1)
    assert 0.9 * smallest < least_parameters(settings, MODELS[settings.model].weights) <= smallest


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_training_holds_no_less_than_the_bound(dtype):
    optimizer = FlatAdam(torch.nn.Linear(64, 64), torch.device("cpu"), dtype, 0.999, 1e-8, None)
    held = {
        each.data_ptr(): each.nbytes
        for each in vars(optimizer).values()
        if torch.is_tensor(each) and each.ndim
    }
    assert sum(held.values()) == TRAINING_BYTES * (64 * 64 + 64)


@pytest.mark.parametrize(
    ("assigned", "shares"),
    [
        ({"model": "butd"}, [0.25, 0.5]),
        ({"model": "ort"}, [0.25, 1]),
        ({"model": "ort", "size": "tiny"}, [0.25, 0.25]),
        ({"model": "butd", "net.width": 3000}, [0.5, 1]),
    ],
)
def test_shares_of_a_large_and_a_small_card(assigned, shares):
    settings = resolve(assigned)
    needed = cost_of(settings, CorpusShape(), MODELS[settings.model].weights).gpu_bytes
    assert needed > TRAINING_BYTES * parameters(settings, 10_000, 2048)
    assert [Placement(1, 0.25, card, 4).gpu_share(needed) for card in (80e9, 24e9)] == shares
