"""One suite for every registered model."""

import pytest
import torch

from tests import plain_models
from tests.toys import DEVICES, as_regions, as_sequences, built, toy_captions, toy_images, toy_model
from trainable.models.layers.dropout import dropout
from trainable.models.layers.transformer import attend
from trainable.models.registry import MODELS
from trainable.registry.cells import resolve

every_model = pytest.mark.parametrize("name", MODELS)
every_device = pytest.mark.parametrize("device", DEVICES)
LENGTHS = [[3, 6, 1], [5, 0, 2], [4, 4, 7]]
CLOSE = {"rtol": 1e-4, "atol": 2e-5}  # ORT's epsilon sits inside the square root of the fused kernel


@pytest.mark.parametrize(
    ("assigned", "vocabulary", "count"),
    [
        ({"model": "butd"}, 10_004, 66_175_093),
        ({"model": "butr", "pooling": "last"}, 10_004, 36_538_230),
        ({"model": "butr", "pooling": "mean"}, 10_004, 36_538_230),
        ({"model": "butr", "pooling": "weight"}, 10_004, 36_539_231),
        ({"model": "m2"}, 10_004, 38_209_536),
        ({"model": "ort"}, 9_488, 54_917_952),
        ({"model": "ort"}, 1_086, 46_305_902),
    ],
)
def test_size_paper_has_the_published_parameter_count(assigned, vocabulary, count):
    with torch.device("meta"):
        model = built(resolve(assigned), vocabulary, 2048)
    assert sum(parameter.numel() for parameter in model.parameters()) == count


@every_model
@every_device
@pytest.mark.parametrize("counts", [[4, 2, 5], [3, 3, 3]])
def test_loss_and_gradients_equal_those_of_the_plain_equations(name, device, counts):
    model, images, captions = (
        toy_model(name, device=device),
        toy_images(counts, device),
        toy_captions(LENGTHS),
    )
    sequences = as_sequences(captions, device)
    fast = -model.log_probs(model.encode(as_regions(images)), sequences).sum() / sequences.real.sum()
    plain = -torch.cat(
        [
            plain_models.log_probs(model, name, *image, torch.tensor(tokens, device=device))
            for image, of_image in zip(images, captions, strict=True)
            for tokens in of_image
            if tokens
        ]
    ).mean()
    torch.testing.assert_close(fast, plain, **CLOSE)
    assert_same_gradients(model, fast, plain)


def assert_same_gradients(model, fast, plain):
    names, parameters = zip(*model.named_parameters(), strict=True)
    ours, theirs = (
        dict(zip(names, torch.autograd.grad(loss, parameters, materialize_grads=True), strict=True))
        for loss in (fast, plain)
    )
    assert any(gradient.abs().max() > 1e-3 for gradient in theirs.values())
    torch.testing.assert_close(ours, theirs, **CLOSE)


@every_model
@every_device
def test_step_by_step_decoding_equals_teacher_forcing(name, device):
    model, sequences = toy_model(name, device=device), as_sequences(toy_captions(LENGTHS), device)
    encoded = model.encode(as_regions(toy_images([4, 2, 5], device)))
    state = [part.repeat_interleave(3, 0) for part in model.begin(encoded)]
    steps = []
    for position in range(sequences.shape[2]):
        hidden, state = model.step(encoded, state, sequences.tokens[..., position], position)
        targets = sequences.tokens[..., position + 1].reshape(-1, 1)
        steps.append(model.output(hidden).log_softmax(1).gather(1, targets).view(3, 3))
    torch.testing.assert_close(torch.stack(steps, 2) * sequences.real, model.log_probs(encoded, sequences))


@every_model
@every_device
def test_results_do_not_depend_on_batching_or_padding(name, device):
    model, images, captions = (
        toy_model(name, device=device),
        toy_images([4, 2, 5], device),
        toy_captions(LENGTHS),
    )
    together = model.log_probs(
        model.encode(as_regions(images, extra=3)), as_sequences(captions, device, extra=2)
    )
    for image, of_image, rows in zip(images, captions, together, strict=True):
        for tokens, row in zip(of_image, rows, strict=True):
            if tokens:
                alone = model.log_probs(model.encode(as_regions([image])), as_sequences([[tokens]], device))
                torch.testing.assert_close(row[: len(tokens) - 1], alone[0, 0])
            assert not row[max(len(tokens) - 1, 0) :].any()


@every_model
@every_device
def test_bf16_gradients_point_the_same_way(name, device):
    gradients = []
    for dtype in (torch.float64, torch.bfloat16):
        model = toy_model(name, device=device, dtype=dtype)
        sequences = as_sequences(toy_captions([[3], [6], [4]]), device)
        loss = model.losses(as_regions(toy_images([4, 2, 5], device, dtype)), sequences)[0]
        found = torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)
        gradients.append(torch.cat([gradient.flatten().double() for gradient in found]))
    assert torch.cosine_similarity(*gradients, dim=0) > 0.98


@every_device
def test_log_probs_among_allowed_tokens_give_banned_ones_no_gradient(device):
    model, sequences = toy_model("butd", device=device), as_sequences(toy_captions(LENGTHS), device)
    encoded = model.encode(as_regions(toy_images([4, 2, 5], device)))
    among_allowed = model.log_probs(encoded, sequences, banned=[0, 1, 3])
    (gradient,) = torch.autograd.grad(among_allowed.sum(), model.output.bias)
    assert (gradient != 0).tolist() == [False, False, True, False] + [True] * 16
    model.output.bias.data[[0, 1, 3]] = -1e9
    torch.testing.assert_close(among_allowed, model.log_probs(encoded, sequences))


@every_model
def test_dropout_acts_only_in_training(name):
    model = toy_model(name, **{"net.dropout": 0.3})
    regions, sequences = as_regions(toy_images([4, 2])), as_sequences(toy_captions([[3], [6]]))
    assert model.losses(regions, sequences)[0] == model.losses(regions, sequences)[0]
    assert model.train().losses(regions, sequences)[0] != model.losses(regions, sequences)[0]


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_dropout_drops_its_share_of_every_column_and_keeps_the_mean(rate):
    torch.manual_seed(0)
    dropped = dropout(torch.ones(100_001, 4), rate, training=True)
    torch.testing.assert_close((dropped == 0).float().mean(0), torch.full((4,), rate), atol=0.006, rtol=0)
    assert dropped.mean().item() == pytest.approx(1, abs=0.006)


@every_device
@pytest.mark.parametrize("pooling", ["last", "mean", "weight"])
@pytest.mark.parametrize("negatives", ["hardest", "all"])
def test_ranking_loss_equals_the_plain_equations_and_ignores_plans_and_padding(pooling, negatives, device):
    model, images = (
        toy_model("butr", device=device, pooling=pooling, **{"ranking.negatives": negatives}),
        toy_images([4, 2, 5, 3, 3, 2], device),
    )
    captions = toy_captions([[3], [6], [1], [4], [2], [0]])
    captions[4][0][0] = 19  # a multi-task plan has no <start>
    fast = model.losses(as_regions(images), as_sequences(captions, device))[1]
    vectors = torch.stack([plain_models.butr_image(model, features)[1] for features, _ in images[:4]])
    sentences = torch.stack([plain_models.butr_sentence(model, tokens) for (tokens,) in captions[:4]])
    plain = plain_models.ranking_loss(vectors, sentences, 0.2, negatives)
    torch.testing.assert_close(fast, plain)
    assert_same_gradients(model, fast, plain)


@pytest.mark.parametrize(("queries", "causal"), [(1, False), (5, False), (7, True)])
def test_attention_in_bf16_is_that_of_fp32_rounded(queries, causal):
    torch.manual_seed(0)
    query, (key, value) = torch.randn(3, 2, queries, 64), torch.randn(2, 3, 2, 7, 64)
    padding = None if causal else torch.tensor([0.0] * 5 + [-torch.inf] * 2).view(1, 1, 1, 7)
    halved = [None if part is None else part.bfloat16() for part in (query, key, value, padding)]
    expected = attend(query, key, value, padding, causal=causal)
    torch.testing.assert_close(attend(*halved, causal=causal).float(), expected, atol=0.03, rtol=0)
