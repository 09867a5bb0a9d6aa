"""The second stage: self-critical training (Rennie et al., 2017; Cornia et al., 2020).

Captions are drawn without gradients, then scored in one teacher-forced pass over the same encoding. The
gradient is right only if both passes run the same network. They share the encoder's dropout mask, but each
would draw its own in the decoder, so the decoder runs without dropout.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trainable.decoding.beam_search import BeamSearch
from trainable.decoding.sampling import sample
from trainable.keys import seed_of
from trainable.metrics.metric import ratio
from trainable.models.inputs import Regions, Sequences
from trainable.models.protocol import Captioner, Ranker
from trainable.preparation.region_loader import RegionLoader
from trainable.settings.definitions import Settings
from trainable.text.planning import Layout
from trainable.text.vocabulary import PAD
from trainable.training.objective import Objective
from trainable.training.optimizer import FlatAdam
from trainable.training.rewards import Reward


class SelfCritical(Objective):
    names = ("loss", "reward")

    def __init__(
        self,
        settings: Settings,
        model: Captioner,
        optimizer: FlatAdam,
        loader: RegionLoader,
        layout: Layout,
        reward: Reward,
    ) -> None:
        self._settings, self._model, self._optimizer, self._loader = settings, model, optimizer, loader
        self._layout, self._search, self._reward = layout, BeamSearch(model, layout), reward
        for parameter in model.shared_parameters() if isinstance(model, Ranker) else ():
            parameter.requires_grad_(False)  # the ranker that reorders the beam reads these

    def batches(self, epoch: int) -> Sequence[NDArray[Any]]:
        random = np.random.default_rng(seed_of("self-critical", self._settings.seed, epoch))
        order, size = random.permutation(len(self._loader)), self._settings.self_critical_images
        return np.split(order, range(size, len(order), size))

    def backward(self, batch: NDArray[Any]) -> Tensor:
        model, count = self._model, self._settings.self_critical_samples
        temperature = self._settings.self_critical_temperature or 1.0
        regions = self._loader(batch)
        encoded = model.train().encode(regions)
        model.eval()
        if self._settings.self_critical == "beam":
            tokens = self._search(encoded, count, count).tokens
            divisor = tokens.numel()
        else:
            tokens = sample(model, self._layout, encoded, count, temperature)
            divisor = int((tokens != PAD).sum())
        rewards = self._reward(tokens, batch)
        baseline = self._baseline(regions, batch, tokens, rewards)
        # Without the ban, a poor caption could be made unlikely by favouring tokens that are never drawn.
        drawn = Sequences.opened(self._layout.opening, tokens)
        log_probs = model.log_probs(encoded, drawn, self._layout.banned, temperature).sum(2)
        advantages = np.nan_to_num(rewards - baseline)  # a caption without a score teaches nothing
        loss = -(torch.from_numpy(advantages).to(log_probs) * log_probs).sum() / divisor
        loss.backward()
        self._optimizer.receive([parameter.grad for parameter in self._optimizer.parameters])
        model.zero_grad()
        scored = rewards[~np.isnan(rewards)]
        return torch.stack([loss.detach(), loss.new_tensor(scored.mean() if scored.size else 0.0)])

    @torch.no_grad()
    def _baseline(
        self, regions: Regions, batch: NDArray[Any], tokens: Tensor, rewards: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        """The reward that each caption must beat, [images, 1 or captions]."""
        if self._settings.self_critical == "greedy":
            return self._reward(self._search(self._model.encode(regions), 1, 1).tokens, batch)
        found = (tokens[..., 0] != PAD).cpu().numpy() & ~np.isnan(rewards)  # a beam can end with too few
        total, count = np.where(found, rewards, 0).sum(1, keepdims=True), found.sum(1, keepdims=True)
        return (
            ratio(total, count)
            if self._settings.self_critical == "beam"
            else ratio(total - rewards, count - 1)
        )
