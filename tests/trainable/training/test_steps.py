"""Single training steps against direct statements of what they should do."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.toys import DEVICES, as_regions, as_sequences, toy_captions, toy_images, toy_layout, toy_model
from trainable.text.vocabulary import END
from trainable.training.batches import GroupedBatches
from trainable.training.gradnorm import GradNorm
from trainable.training.optimizer import FlatAdam, learning_rate
from trainable.training.rewards import CiderReward

every_device = pytest.mark.parametrize("device", DEVICES)


@every_device
def test_flat_adam_equals_pytorchs_adam_with_value_clipping(device):
    torch.manual_seed(0)
    ours = torch.nn.Sequential(torch.nn.Linear(700, 500), torch.nn.Linear(500, 3))  # more than one block
    theirs = copy.deepcopy(ours).to(device)
    flat = FlatAdam(ours, torch.device(device), torch.float32, beta2=0.98, epsilon=1e-9, clip=0.1)
    plain = torch.optim.Adam(theirs.parameters(), 1e-3, (0.9, 0.98), 1e-9)
    for _ in range(4):
        gradients = [torch.randn_like(parameter) / 5 for parameter in theirs.parameters()]
        flat.receive(gradients)
        flat.step(1e-3)
        for parameter, gradient in zip(theirs.parameters(), gradients, strict=True):
            parameter.grad = gradient.clamp(-0.1, 0.1)
        plain.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@every_device
def test_steps_too_small_for_bf16_add_up_in_the_fp32_weights(device):
    model = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.ones_(model.weight)
    flat = FlatAdam(model, torch.device(device), torch.bfloat16, beta2=0.999, epsilon=1e-8, clip=None)
    for _ in range(250):
        flat.receive([torch.ones_like(model.weight)])
        flat.step(1e-3)
    assert model.weight.dtype == torch.bfloat16
    assert model.weight.item() == 0.75


def test_schedules_are_the_papers():
    peak = (512 * 10_000) ** -0.5
    for step in (1, 9_999, 10_000, 40_000):
        wanted = 512**-0.5 * min(step**-0.5, step * 10_000**-1.5)
        assert learning_rate("warmup", peak, step, 0, 10_000) == pytest.approx(wanted)
    assert [learning_rate("step", 5e-4, 1, epoch, 1) for epoch in (2, 3, 30)] == pytest.approx(
        [5e-4, 4e-4, 5.37e-5], rel=1e-3
    )


@every_device
@pytest.mark.parametrize("alpha", [0.0, 2.5])
def test_gradnorm_follows_a_direct_implementation_of_its_six_steps(device, alpha):
    images = toy_images([4, 2, 5, 3], device, torch.float32)
    batches = [
        (as_regions(images[::order]), as_sequences(toy_captions(lengths), device))
        for order, lengths in [(1, [[3], [6], [1], [4]]), (-1, [[2], [2], [5], [3]])] * 6
    ]
    ours, theirs = (
        toy_model("butr", dtype=torch.float32),
        toy_model("butr", device=device, dtype=torch.float32),
    )
    # A large epsilon keeps Adam from blowing up the rounding noise in gradients that are really zero.
    flat = FlatAdam(ours, torch.device(device), torch.float32, 0.999, 1e-4, clip=0.05)
    gradnorm = GradNorm(alpha, 0.3, torch.device(device))  # so quick that a raw weight crosses zero

    u = torch.ones(2, device=device, requires_grad=True)
    weights_adam, model_adam = (
        torch.optim.Adam([u], 0.3),
        torch.optim.Adam(theirs.parameters(), 1e-2, eps=1e-4),
    )
    initial = torch.stack(theirs.losses(*batches[0])).detach()
    crossed = False
    for batch in batches:
        w = 2 * u.abs() / u.abs().sum()
        losses = torch.stack(theirs.losses(*batch))
        model_adam.zero_grad()
        (w.detach() * losses).sum().backward()
        norms = []
        for task in range(2):
            gradients = torch.autograd.grad(theirs.losses(*batch)[task], theirs.shared_parameters())
            norms.append(torch.cat([gradient.flatten() for gradient in gradients]).norm())
        sizes = w.abs() * torch.stack(norms)
        ratios = (losses / initial) / (losses / initial).mean()
        weights_adam.zero_grad()
        (sizes - (sizes.mean() * ratios**alpha).detach()).abs().sum().backward()
        weights_adam.step()
        torch.nn.utils.clip_grad_value_(theirs.parameters(), 0.05)
        model_adam.step()
        crossed |= bool((u < 0).any())

        losses = ours.losses(*batch)
        gradients, norms = gradnorm.gradients(losses, list(ours.parameters()))
        flat.receive(gradients)
        gradnorm.update(torch.stack(losses).detach(), norms)
        flat.step(1e-2)
        torch.testing.assert_close(gradnorm.weights, 2 * u.abs() / u.abs().sum(), atol=1e-3, rtol=0)
    assert (gradnorm.weights - 1).abs().min() > 0.05 or crossed
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=1e-3, rtol=0)


@given(st.lists(st.integers(1, 7), min_size=1, max_size=30), st.integers(1, 40), st.integers(1, 6))
def test_an_epoch_holds_every_sequence_once_and_a_group_holds_one_image(counts, batch_size, per_image):
    images = np.repeat(np.arange(len(counts)), counts)
    lengths = None if batch_size % 2 else 1 + np.arange(len(images)) % 11
    batches = GroupedBatches(images, batch_size, per_image, 3, lengths).epoch(0)
    assert sorted(batches[batches >= 0]) == list(range(len(images)))
    assert all(len(set(images[group[group >= 0]])) <= 1 for batch in batches for group in batch)
    assert (batches[:, 0, 0] >= 0).all()


def test_batches_hold_the_asked_number_of_captions_in_an_order_set_by_seed_and_epoch():
    images = np.repeat(np.arange(200), 5)
    first = GroupedBatches(images, 100, 5, seed=0)
    assert first.epoch(0).shape == (10, 20, 5)
    assert np.array_equal(first.epoch(1), GroupedBatches(images, 100, 5, seed=0).epoch(1))
    assert not np.array_equal(first.epoch(0), first.epoch(1))
    assert not np.array_equal(first.epoch(0), GroupedBatches(images, 100, 5, seed=1).epoch(0))


def test_the_reward_sees_joined_words_and_the_end_but_no_tags():
    layout = toy_layout(["▁a", "▁d", "og", "▁runs"], ["X", "Y"], "interleave", max_words=4, max_pieces=5)
    a, d, og, runs, x, y = range(4, 10)
    reward = CiderReward(layout, [["A dog runs."], ["some cats sleep"]])
    rows = [
        [x, a, y, d, og, x, runs, END],
        [y, a, y, d, og, y, runs, END],
        [x, a, y, d, og, x, runs, x],
    ]
    whole, other_tags, unfinished = reward(torch.tensor([rows]), np.array([0]))[0]
    assert whole == other_tags == pytest.approx(10)
    assert unfinished < 7
