"""From hidden states to the best next tokens, without sorting the whole vocabulary."""

import torch
from torch import Tensor

from trainable.models.protocol import Captioner, widened
from trainable.text.planning import Layout
from trainable.text.vocabulary import END

_BLOCK = 64


class NextToken:
    """A model's output layer as it is now, padded to whole blocks of tokens that are never chosen."""

    def __init__(self, model: Captioner, layout: Layout) -> None:
        self._output = model.output_layer(_BLOCK)
        self._banned = torch.tensor(layout.banned, device=model.device)

    def logits(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """Logits [rows, padded vocabulary], -inf where banned, and the model's own normalisers [rows]."""
        logits = self._output(hidden)
        size = len(logits) if logits.is_cuda else max(8, 2**17 // logits.shape[1])  # stays in the cache
        # log_softmax is one fused kernel where logsumexp is several, and any column gives the normaliser.
        ends = torch.cat([widened(rows).log_softmax(1)[:, END].clone() for rows in logits.split(size)])
        normalisers = logits[:, END] - ends
        return logits.index_fill_(1, self._banned, -torch.inf), normalisers


def best_extensions(logits: Tensor, offsets: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Each image's `count` best of `logits` [images, hypotheses, tokens] + `offsets` [images, hypotheses].

    Gives their scores, hypotheses and tokens. They can only lie in the blocks with the best maxima.
    """
    images, _, size = logits.shape
    per_hypothesis = size // _BLOCK
    blocks = logits.view(images, -1, _BLOCK)
    maxima = (blocks.amax(2).view(images, -1, per_hypothesis) + offsets[..., None]).flatten(1)
    chosen = maxima.topk(min(count, maxima.shape[1]), sorted=False).indices  # [images, blocks]
    parents = chosen // per_hypothesis
    first = torch.arange(images, device=logits.device)[:, None] * blocks.shape[1]
    candidates = blocks.flatten(0, 1).index_select(0, (first + chosen).flatten()).view(images, -1, _BLOCK)
    totals = (candidates + offsets.gather(1, parents)[..., None]).flatten(1)
    scores, places = totals.topk(min(count, totals.shape[1]))
    block = places // _BLOCK
    return (
        scores,
        parents.gather(1, block),
        chosen.gather(1, block) % per_hypothesis * _BLOCK + places % _BLOCK,
    )
