"""CIDEr-D (Vedantam et al., 2015) as pycocoevalcap computes it."""

from collections.abc import Sequence

import numpy as np

from trainable.metrics.declaration import metric
from trainable.metrics.inputs import Evaluation, MetricOptions, Outputs
from trainable.metrics.metric import Floats, Metric, Statistics, ratio
from trainable.metrics.ngrams import ORDERS, Integers, ReferenceNgrams, Words

_SIGMA = 6
_SCALE = 10


class CiderD:
    """The self-critical reward. Document frequencies count the images of `references`, not of a batch."""

    def __init__(self, references: Sequence[Sequence[Words]]) -> None:
        self._ngrams = ReferenceNgrams(references)

    def scores(self, candidates: Sequence[Words], images: Sequence[int]) -> Floats:
        """Each candidate's score against the references of the image with that index."""
        return _scores(self._ngrams, candidates, np.asarray(images, np.int64))


@metric("cider")
class CiderMetric(Metric):
    main = "CIDEr"

    def settings(self, options: MetricOptions) -> dict[str, object]:
        return {"tok": options.tokenizer, "variant": "D", "sigma": _SIGMA, "df": "scored-images"}

    def statistics(self, evaluation: Evaluation, outputs: Outputs, options: MetricOptions) -> Statistics:
        return {"CIDEr": _scores(evaluation.ngrams, outputs.tokens, np.arange(len(evaluation.references)))}


def _scores(ngrams: ReferenceNgrams, candidates: Sequence[Words], images: Integers) -> Floats:
    matches = ngrams.match(candidates, images)
    idf = ngrams.idf(matches.hashes)  # [rows]
    bins = matches.candidate * ORDERS + matches.order
    norms = np.sqrt(np.bincount(bins, (matches.count * idf) ** 2))[bins]  # [rows]

    row, reference = matches.hit_row, matches.hit_reference  # [hits]
    candidate = matches.candidate[row]
    overlap = np.minimum(matches.count[row], matches.hit_count) * matches.hit_count * idf[row] ** 2
    cosine = ratio(overlap, norms[row] * ngrams.norms[reference, matches.order[row]], undefined=0.0)
    # The original compares bigram counts. A hit means that neither side is empty, so lengths do as well.
    gap = matches.lengths[candidate] - ngrams.lengths[reference]
    total = np.bincount(candidate, cosine * np.exp(gap * gap / (-2 * _SIGMA**2)), len(candidates))
    return np.asarray(total * (_SCALE / ORDERS) / ngrams.per_image[images], np.float64)
