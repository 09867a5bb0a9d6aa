from itertools import product

import pytest
import torch

from tests.toys import DEVICES, as_regions, as_sequences, toy_images, toy_layout, toy_model
from trainable.decoding.beam_search import BeamSearch
from trainable.decoding.captioning import Describer
from trainable.decoding.next_token import best_extensions
from trainable.decoding.sampling import sample
from trainable.models.registry import MODELS
from trainable.text.vocabulary import END, PAD, START, UNKNOWN

every_model = pytest.mark.parametrize("name", MODELS)
every_device = pytest.mark.parametrize("device", DEVICES)
LAYOUTS = {
    "words": toy_layout(["▁a", "▁b", "▁c"]),
    # "ab" has two segmentations, and every sentence has many taggings.
    "pieces and tags": toy_layout(["▁a", "b", "▁ab"], ["X"], "interleave", max_words=1, max_pieces=2),
}
WIDE = toy_layout([f"▁w{index}" for index in range(150)], max_words=6, max_pieces=6)


def exhaustive(model, layout, image, device):
    """Every finished sentence at its best score, best first."""
    allowed = range(UNKNOWN + 1, len(layout.vocabulary))
    bodies = [body for length in range(1, layout.max_steps) for body in product(allowed, repeat=length)]
    sequences = as_sequences([[[START, *body, END] for body in bodies]], device)
    scores = model.log_probs(model.encode(as_regions([image])), sequences).sum(2)[0].tolist()
    best = {}
    for score, body in sorted(zip(scores, bodies, strict=True), reverse=True):
        if text := "".join(layout.vocabulary.surfaces[token] for token in body):
            best.setdefault(text, (score, [*body, END]))
    return list(best.values())


def unpadded(row):
    return [token for token in row.tolist() if token != PAD]


@every_model
@every_device
@pytest.mark.parametrize("kind", LAYOUTS)
def test_a_wide_beam_equals_exhaustive_search(name, device, kind):
    layout = LAYOUTS[kind]
    model, images = toy_model(name, len(layout.vocabulary), device), toy_images([4, 2, 5], device)
    found = BeamSearch(model, layout)(model.encode(as_regions(images)), width=400, n_best=6)
    for image, tokens, scores in zip(images, found.tokens, found.scores, strict=True):
        wanted = exhaustive(model, layout, image, device)[:6]
        assert [unpadded(row) for row in tokens] == [body for _, body in wanted]
        assert scores.tolist() == pytest.approx([score for score, _ in wanted])


def likes_to_end(name, device):
    model = toy_model(name, len(WIDE.vocabulary), device)
    with torch.no_grad():
        model.output.weight[END] *= 6
    return model


@every_model
@every_device
def test_width_one_takes_the_likeliest_allowed_token_at_each_step(name, device):
    model = likes_to_end(name, device)
    for image in toy_images([4, 2, 5, 3], device):
        encoded = model.encode(as_regions([image]))
        tokens, state = [START], model.begin(encoded)
        while tokens[-1] != END and len(tokens) <= WIDE.max_steps:
            hidden, state = model.step(
                encoded, state, torch.tensor([tokens[-1:]], device=device), len(tokens) - 1
            )
            logits = model.output(hidden)[0]
            logits[[PAD, START, UNKNOWN] + [END] * (len(tokens) == 1)] = -torch.inf
            tokens.append(int(logits.argmax()))
        assert unpadded(BeamSearch(model, WIDE)(encoded, 1, 1).tokens[0, 0]) == tokens[1:]


@every_model
@every_device
def test_an_image_gets_the_same_captions_alone_and_in_a_batch_that_others_leave(name, device):
    model, images = likes_to_end(name, device), toy_images([4, 2, 5, 3, 1, 6, 2, 4], device)
    search = BeamSearch(model, WIDE)
    together = search(model.encode(as_regions(images)), 4, 2)
    for index, image in enumerate(images):
        alone = search(model.encode(as_regions([image])), 4, 2)
        assert torch.equal(alone.tokens[0], together.tokens[index])
        torch.testing.assert_close(alone.scores[0], together.scores[index])


def test_finished_captions_come_before_likelier_ones_that_the_limit_cut():
    layout = LAYOUTS["words"]
    model = toy_model("butd", len(layout.vocabulary))
    with torch.no_grad():
        model.output.bias[END] = -30
    found = BeamSearch(model, layout)(model.encode(as_regions(toy_images([3]))), 200, 45)
    assert (found.tokens[0] == END).any(1).tolist() == [True] * (3 + 9 + 27) + [False] * 6
    assert found.scores[0, -1] > found.scores[0, 0]


def test_the_best_extensions_are_those_of_a_full_sort():
    torch.manual_seed(0)
    logits, offsets = torch.randn(3, 7, 640), torch.randn(3, 7)
    scores, parents, tokens = best_extensions(logits, offsets, 20)
    wanted = (logits + offsets[..., None]).flatten(1).topk(20)
    assert torch.equal(scores, wanted.values)
    assert torch.equal(parents * 640 + tokens, wanted.indices)


@every_device
def test_reranking_orders_the_whole_beam_by_similarity_to_the_image(device):
    layout = LAYOUTS["words"]
    model, regions = toy_model("butr", len(layout.vocabulary), device), as_regions(toy_images([3], device))
    bodies = [body for _, body in exhaustive(model, layout, toy_images([3], device)[0], device)]
    vectors = model.sentence_vectors(as_sequences([[[START, *body] for body in bodies]], device))[0]
    order = (vectors @ model.encode(regions)["image"][0]).argsort(descending=True)[:5]
    (found,) = Describer(model, layout, beam=200, n_best=5, rerank=True).batch(regions)
    assert found == [layout.read(bodies[index]) for index in order]


@every_device
def test_samples_follow_the_models_distribution_over_allowed_tokens(device):
    layout = LAYOUTS["words"]
    model = toy_model("ort", len(layout.vocabulary), device)
    encoded = model.encode(as_regions(toy_images([3], device)))
    torch.manual_seed(0)
    tokens = sample(model, layout, encoded, 8000)[0]
    logits = model.output(model.step(encoded, [], torch.tensor([[START]], device=device), 0)[0])[0]
    logits[layout.banned] = -torch.inf
    shares = torch.bincount(tokens[:, 0], minlength=len(logits)).double() / len(tokens)
    torch.testing.assert_close(shares, logits.softmax(0), atol=0.02, rtol=0)
    assert not tokens[tokens[:, 0] == END, 1:].any()
