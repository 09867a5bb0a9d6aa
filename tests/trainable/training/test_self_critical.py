"""One self-critical step: which network it differentiates, and how it weighs each caption."""

import numpy as np
import pytest
import torch

from tests.toys import as_regions, toy_images, toy_layout, toy_model
from tests.trainable.training.test_loop import CAPTIONS, every_model, stored_cell
from trainable.decoding.beam_search import BeamSearch
from trainable.decoding.sampling import sample
from trainable.models.inputs import Sequences
from trainable.text.vocabulary import PAD
from trainable.training.optimizer import FlatAdam
from trainable.training.rewards import CiderReward
from trainable.training.self_critical import SelfCritical

IMAGES = np.array([0, 5, 7])
SAMPLES = 4


class Step:
    """Takes a step, and keeps what the model's `step` and `log_probs` were given and gave."""

    def __init__(self, folder, name, baseline, **changes):
        changes |= {"self_critical": baseline, "self_critical.samples": SAMPLES, "train.precision": "fp32"}
        cell = stored_cell(folder, name, **changes)
        self.model, self.layout, self.loader = cell.model(None), cell.layout, cell.split_loader("train")
        optimizer = FlatAdam(self.model, cell.device, cell.dtype, 0.999, 1e-8, None)
        objective = SelfCritical(
            cell.settings, self.model, optimizer, self.loader, self.layout, CiderReward(self.layout, CAPTIONS)
        )
        self.steps, scored = self._watch("step"), self._watch("log_probs")
        self.model.train()
        self.loss = objective.backward(IMAGES)[0].item()
        (((_, self.drawn, *_), self.log_probs),) = scored

    def _watch(self, name):
        calls, method = [], getattr(self.model, name)

        def watched(*arguments):
            calls.append((arguments, method(*arguments)))
            return calls[-1][1]

        setattr(self.model, name, watched)
        return calls


@every_model
@pytest.mark.parametrize("baseline", ["greedy", "mean", "beam"])
def test_captions_are_scored_by_the_network_that_drew_them(tmp_path, name, baseline):
    step = Step(tmp_path, name, baseline, **{"net.dropout": 0.3, "net.region_dropout": 0.3})
    _, (hidden, _) = step.steps[0]  # of the first tokens, which a beam has not yet reordered
    logits = step.model.output(hidden).view(len(IMAGES), -1, len(step.layout.vocabulary))
    logits[..., step.layout.banned] = -torch.inf
    when_drawn = logits.log_softmax(2).expand(-1, SAMPLES, -1).gather(2, step.drawn.tokens[..., 1:2])
    torch.testing.assert_close(step.log_probs[..., :1], when_drawn)
    # A later token has no such record, but scoring it again must give the same number.
    encoded = step.steps[0][0][0]
    again = step.model.log_probs(encoded, Sequences(step.drawn.tokens), step.layout.banned)
    torch.testing.assert_close(again, step.log_probs)


@pytest.mark.parametrize("baseline", ["greedy", "mean", "beam"])
def test_a_caption_is_weighed_by_its_reward_less_the_baseline(tmp_path, baseline):
    step = Step(tmp_path, "ort", baseline, **{"net.region_dropout": 0.3})
    reward, tokens = CiderReward(step.layout, CAPTIONS), step.drawn.tokens[..., 1:]
    greedy = BeamSearch(step.model.eval(), step.layout)(step.model.encode(step.loader(IMAGES)), 1, 1)
    rewards, of_greedy = reward(tokens, IMAGES), reward(greedy.tokens, IMAGES)
    total = 0.0
    for image, place in np.ndindex(rewards.shape):
        rivals = {
            "greedy": of_greedy[image],
            "mean": np.delete(rewards[image], place),
            "beam": rewards[image],
        }[baseline]
        total -= (rewards[image, place] - rivals.mean()) * step.log_probs[image, place].sum().item()
    slots = rewards.size * step.layout.max_steps if baseline == "beam" else int((tokens != PAD).sum())
    assert abs(total) > 1e-3
    assert step.loss == pytest.approx(total / slots, rel=1e-4)


def test_samples_follow_the_distribution_at_their_temperature():
    model, layout = toy_model("butd", vocabulary=8), toy_layout(["a", "b", "c", "d"])
    model.output.bias.data[4:] += torch.arange(4) / 2
    encoded = model.encode(as_regions(toy_images([3])))
    hidden, _ = model.step(encoded, model.begin(encoded), torch.tensor([[layout.opening]]), 0)
    logits = model.output(hidden)[0].index_fill(0, torch.tensor(layout.banned), -torch.inf)
    shares = sample(model, layout, encoded, 5000, temperature=0.5)[0, :, 0].bincount(minlength=8) / 5000
    torch.testing.assert_close(shares.double(), (2 * logits).softmax(0), atol=0.025, rtol=0)


@pytest.mark.parametrize("baseline", ["greedy", "mean"])
def test_a_step_draws_and_scores_at_one_temperature(tmp_path, baseline):
    step = Step(tmp_path, "ort", baseline, **{"self_critical.temperature": 1e-6})
    assert (step.drawn.tokens == step.drawn.tokens[:, :1]).all()  # so cold that the best token is certain
    assert step.log_probs.min() == 0
