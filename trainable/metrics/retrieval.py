"""Text and image retrieval R@K of a model that embeds both in one space."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from trainable.metrics.declaration import metric
from trainable.metrics.inputs import Evaluation, MetricOptions, Outputs
from trainable.metrics.metric import Floats, Metric, Statistics, mean, ratio

DEPTHS = (1, 5, 10)
_SCORES_AT_ONCE = 1 << 23
_ROUNDING = 1e-6  # equal vectors can get products this far apart, by their place in the matrix


def retrieval_ranks(
    image_vectors: ArrayLike, caption_vectors: ArrayLike, image_of_caption: Sequence[int] | NDArray[Any]
) -> tuple[list[int], list[list[int]]]:
    """Ranks by dot product, from 0: each image's best caption, and the image for each of its captions.

    A wrong answer that ties with the right one, or is NaN, ranks above it: a collapsed model scores nothing.
    """
    images, captions = np.asarray(image_vectors, np.float32), np.asarray(caption_vectors, np.float32)
    owner = np.asarray(image_of_caption, np.int64)
    own_images = images[owner]
    slack = _ROUNDING * np.linalg.norm(own_images, axis=1) * np.linalg.norm(captions, axis=1)
    right = np.einsum("cd,cd->c", own_images, captions) - slack  # [captions]
    best = np.full(len(images), -np.inf, np.float32)
    np.fmax.at(best, owner, right)

    text_ranks, ranks = np.zeros(len(images), np.int64), np.zeros(len(captions), np.int64)
    step = max(1, _SCORES_AT_ONCE // len(images))
    for start in range(0, len(captions), step):
        chunk = slice(start, start + step)
        scores = captions[chunk] @ images.T  # [step, images]
        is_wrong = owner[chunk, None] != np.arange(len(images))
        ranks[chunk] = np.count_nonzero(is_wrong & ~(scores < right[chunk, None]), axis=1)
        text_ranks += np.count_nonzero(is_wrong & ~(scores < best), axis=0)

    image_ranks: list[list[int]] = [[] for _ in range(len(images))]
    for image, rank in zip(owner.tolist(), ranks.tolist(), strict=True):
        image_ranks[image].append(rank)
    return text_ranks.tolist(), image_ranks


@metric("retrieval")
class Retrieval(Metric):
    needs = "the ranks of a model with a ranking loss"

    def applies(self, options: MetricOptions) -> bool:
        return options.ranks

    def settings(self, options: MetricOptions) -> dict[str, object]:
        return {"pool": "scored-images", "ties": "last"}

    def statistics(self, evaluation: Evaluation, outputs: Outputs, options: MetricOptions) -> Statistics:
        if outputs.text_ranks is None or outputs.image_ranks is None:
            raise ValueError("These outputs carry no retrieval ranks.")
        found = [[sum(rank < depth for rank in ranks) for depth in DEPTHS] for ranks in outputs.image_ranks]
        return {
            "text_rank": np.array(outputs.text_ranks, np.int32),
            "image_found": np.array(found, np.int32),  # [images, depths]
            "queries": np.array([len(ranks) for ranks in outputs.image_ranks], np.int32),
        }

    def resample(self, statistics: Statistics, weights: Floats) -> dict[str, Floats]:
        found = ratio(weights @ statistics["image_found"], weights @ statistics["queries"][:, None])
        text = {f"Text_R@{depth}": mean(statistics["text_rank"] < depth, weights) for depth in DEPTHS}
        return text | {f"Image_R@{depth}": found[:, column] for column, depth in enumerate(DEPTHS)}
