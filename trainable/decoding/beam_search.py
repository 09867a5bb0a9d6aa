"""One batched beam search for every model and layout. Width 1 is greedy decoding.

Hypotheses are ranked by summed log-probability. One that ends is set aside and the beam refills. An image
leaves the batch once nothing in its beam can reach its n best, since scores only fall.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from trainable.decoding.next_token import NextToken, best_extensions
from trainable.models.protocol import Captioner, Encoded
from trainable.text.planning import Layout
from trainable.text.vocabulary import END, PAD

_UNFINISHED = 1e6  # taken off the rank of a hypothesis that the limit cut, so that finished ones come first
_HASH_BASE = 1_000_003


@dataclass(frozen=True)
class Hypotheses:
    """Best first. Where an image has too few, the rest score -inf and are all padding."""

    tokens: Tensor  # [images, n, steps], without the opening token
    scores: Tensor  # [images, n]


@dataclass(frozen=True)
class _Pool:
    tokens: Tensor  # [images, n, steps]
    ranks: Tensor  # [images, n], float64
    texts: Tensor  # [images, n]: hashes of the words

    def select(self, images: Tensor) -> "_Pool":
        return _Pool(self.tokens[images], self.ranks[images], self.texts[images])

    def merged(self, other: "_Pool") -> "_Pool":
        """The n best of both, keeping of each sentence only its best tagging and segmentation."""
        ranks, order = torch.cat([self.ranks, other.ranks], 1).sort(dim=1, descending=True, stable=True)
        texts = torch.cat([self.texts, other.texts], 1).gather(1, order)
        grouped, places = texts.sort(dim=1, stable=True)
        repeats = nn.functional.pad(grouped[:, 1:] == grouped[:, :-1], (1, 0))
        ranks = ranks.masked_fill(torch.empty_like(repeats).scatter_(1, places, repeats), -torch.inf)
        best = ranks.argsort(dim=1, descending=True, stable=True)[:, : self.ranks.shape[1]]
        tokens = _pick(torch.cat([self.tokens, other.tokens], 1), order.gather(1, best))
        return _Pool(tokens, ranks.gather(1, best), texts.gather(1, best))


class BeamSearch:
    def __init__(self, model: Captioner, layout: Layout) -> None:
        self._model, self._layout = model, layout
        # A rolling hash of a sentence's characters, modulo 2**64: hash × factor + term for each token.
        pairs = [_hash_terms(text) for text in layout.vocabulary.surfaces]
        table = torch.tensor(pairs, dtype=torch.uint64).view(torch.int64)
        self._hashing = table.to(model.device)

    @torch.no_grad()
    def __call__(self, encoded: Encoded, width: int, n_best: int) -> Hypotheses:
        model, steps = self._model, self._layout.max_steps
        next_token, state = NextToken(model, self._layout), model.begin(encoded)
        images = torch.arange(len(next(iter(encoded.values()))), device=self._hashing.device)
        result = _Pool(
            images.new_full((len(images), n_best, steps), PAD),
            images.new_full((len(images), n_best), -torch.inf, dtype=torch.float64),
            images.new_zeros((len(images), n_best)),
        )
        finished = result.select(images)
        # The first step expands one hypothesis: these are [images, 1], and later [images, width].
        tokens = torch.full_like(images[:, None], self._layout.opening)
        scores, texts = torch.zeros_like(tokens, dtype=torch.float32), torch.zeros_like(tokens)
        history = images.new_full((len(images), 1, steps), PAD)
        for position in range(steps):
            hidden, state = model.step(encoded, state, tokens, position)
            logits, normalisers = next_token.logits(hidden)
            logits, offsets = logits.view(*tokens.shape, -1), scores - normalisers.view(tokens.shape)
            ends = (logits[..., END] + offsets).masked_fill_(texts == 0, -torch.inf)  # no end before a word
            logits[..., END] = -torch.inf
            scores, parents, chosen = best_extensions(logits, offsets, width)

            # An end counts only if it is among the step's `width` best extensions. Early steps have none.
            if (ends >= scores[:, -1:]).any():
                both = torch.cat([scores, ends], 1)
                ends.masked_fill_(ends < both.topk(min(width, both.shape[1])).values[:, -1:], -torch.inf)
                history[..., position] = END
                finished = finished.merged(_Pool(history, ends.double(), texts))

            history = _pick(history, parents)
            history[..., position] = chosen = chosen.clamp_(max=len(self._hashing) - 1)
            factors, terms = self._hashing[chosen].unbind(-1)
            texts = texts.gather(1, parents) * factors + terms
            rows = parents + torch.arange(len(images), device=images.device)[:, None] * tokens.shape[1]
            tokens = chosen
            if position == steps - 1:
                finished = finished.merged(_Pool(history, scores.double() - _UNFINISHED, texts))
                break

            stays = (scores[:, 0] > finished.ranks[:, -1]).nonzero()[:, 0]
            if not len(stays):
                break
            if len(stays) <= 0.9 * len(images):  # a smaller saving does not pay for copying the encoding
                _put(result, images, finished)
                images, finished, rows = images[stays], finished.select(stays), rows[stays]
                tokens, scores, texts, history = tokens[stays], scores[stays], texts[stays], history[stays]
                encoded = {name: part.index_select(0, stays) for name, part in encoded.items()}
            state = [part.index_select(0, rows.flatten()) for part in state]
        _put(result, images, finished)
        found = result.tokens.masked_fill_(result.ranks.isinf()[..., None], PAD)
        return Hypotheses(found, result.ranks + _UNFINISHED * (found != END).all(2))


def _pick(sequences: Tensor, places: Tensor) -> Tensor:
    return sequences.gather(1, places[..., None].expand(-1, -1, sequences.shape[2]))


def _put(result: _Pool, images: Tensor, pool: _Pool) -> None:
    result.tokens[images], result.ranks[images] = pool.tokens, pool.ranks


def _hash_terms(text: str) -> tuple[int, int]:
    term = 0
    for character in text:
        term = (term * _HASH_BASE + ord(character)) % 2**64
    return pow(_HASH_BASE, len(text), 2**64), term
