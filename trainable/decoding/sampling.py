"""Captions drawn from the model's own distribution, for self-critical training."""

import torch
from torch import Tensor

from trainable.decoding.next_token import NextToken
from trainable.models.protocol import Captioner, Encoded
from trainable.text.planning import Layout
from trainable.text.vocabulary import END, PAD


@torch.no_grad()
def sample(
    model: Captioner, layout: Layout, encoded: Encoded, count: int, temperature: float = 1.0
) -> Tensor:
    """[images, count, steps], without the opening token."""
    next_token = NextToken(model, layout)
    state = [part.repeat_interleave(count, 0) for part in model.begin(encoded)]
    images = len(next(iter(encoded.values())))
    tokens = torch.full((images, count), layout.opening, device=model.device)
    ended = torch.zeros_like(tokens, dtype=torch.bool)
    drawn = []
    for position in range(layout.max_steps):
        hidden, state = model.step(encoded, state, tokens, position)
        # Inverting the cumulative sum takes one random number a row; multinomial takes one a token.
        totals = next_token.logits(hidden)[0].float().div_(temperature).softmax(1).cumsum(1)
        targets = (1 - torch.rand_like(totals[:, -1:])) * totals[:, -1:]
        tokens = torch.searchsorted(totals, targets).clamp_(max=len(layout.vocabulary) - 1)
        tokens = tokens.view(images, count).masked_fill_(ended, PAD)
        drawn.append(tokens)
        ended |= tokens == END
        if ended.all():
            break
    return torch.stack(drawn, 2)
