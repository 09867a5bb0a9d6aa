"""Time the n-gram metrics against pycocoevalcap's scorers, and check that they agree.

    python benchmarks/metrics.py REFERENCES... [--images 113287]

REFERENCES are caption files. Each image's last caption is the candidate, scored against the others.
The large training set is made by splicing halves of their captions, so that it has new n-grams.
"""

import argparse
import random
import statistics
import sys
import time
import tracemalloc
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from pycocoevalcap.bleu.bleu import Bleu as ToolkitBleu
from pycocoevalcap.cider.cider import Cider as ToolkitCider
from pycocoevalcap.rouge.rouge import Rouge as ToolkitRouge

from trainable.corpus.captions import read_captions
from trainable.metrics.bleu import Bleu
from trainable.metrics.cider import CiderD
from trainable.metrics.inputs import Evaluation, MetricOptions, Outputs
from trainable.metrics.registry import METRICS
from trainable.text.tokenizer import tokenize

BATCH, BATCHES, VALIDATION_IMAGES, REFERENCES = 50, 100, 5000, 5
Captions = list[list[str]]


def seconds(work: Callable[[], object]) -> float:
    """Processor time, which other jobs on the machine disturb less than the clock."""
    start = time.process_time()
    work()
    return time.process_time() - start


def for_toolkit(references: Sequence[Captions], candidates: Captions) -> list[dict[int, list[str]]]:
    sides = references, [[words] for words in candidates]
    return [
        {image: [" ".join(words) for words in texts] for image, texts in enumerate(side)} for side in sides
    ]


def spliced(captions: Captions, generator: random.Random) -> list[str]:
    head, tail = generator.choices(captions, k=2)
    return head[: len(head) // 2] + tail[len(tail) // 2 :]


def print_row(work: str, ours: float, theirs: float) -> None:
    print(f"| {work} | {ours * 1e3:.2f} ms | {theirs * 1e3:.1f} ms | {theirs / ours:.0f}× |")


def compare_validation(images: list[Captions]) -> float:
    """Returns the largest difference between the two implementations' scores."""
    references, candidates = [image[:-1] for image in images], [image[-1] for image in images]
    texts, bleu = for_toolkit(references, candidates), Bleu(references)
    toolkit_bleu = partial(ToolkitBleu().compute_score, *texts, verbose=0)
    ours = statistics.median(seconds(lambda: bleu.corpus(candidates)) for _ in range(5))
    print_row(f"BLEU-4 of {len(images):,} images", ours, seconds(toolkit_bleu))
    ciders = CiderD(references).scores(candidates, range(len(images)))
    cider_gap = np.abs(ciders - ToolkitCider().compute_score(*texts)[1]).max()
    return float(max(cider_gap, abs(bleu.corpus(candidates) - toolkit_bleu()[0][3])))


def compare_scoring(texts: Sequence[Sequence[str]]) -> None:
    """We start from raw text; pycocoevalcap is spared its Java tokeniser."""
    references, candidates = [list(own[:-1]) for own in texts], [[own[-1]] for own in texts]

    def score() -> None:
        evaluation = Evaluation([str(image) for image in range(len(texts))], references)
        outputs = Outputs(candidates)
        for name in ("bleu", "rouge", "cider"):
            METRICS[name].summarize(METRICS[name].statistics(evaluation, outputs, options))

    options = MetricOptions()
    words = [[tokenize(text) for text in own] for own in texts]
    tokenised = for_toolkit([own[:-1] for own in words], [own[-1] for own in words])
    bleu = partial(ToolkitBleu().compute_score, verbose=0)
    scorers = bleu, ToolkitRouge().compute_score, ToolkitCider().compute_score
    theirs = sum(seconds(partial(scorer, *tokenised)) for scorer in scorers)
    print_row(f"BLEU, ROUGE-L and CIDEr-D of {len(texts):,} images, nothing prepared", seconds(score), theirs)


def compare_reward(
    training: list[Captions], reward: CiderD, per_image: int, generator: random.Random
) -> None:
    ours, theirs = [], []
    for _ in range(BATCHES):
        drawn = generator.sample(range(len(training)), BATCH // per_image)
        images = [image for image in drawn for _ in range(per_image)]
        candidates = [spliced(training[image], generator) for image in images]
        texts = for_toolkit([training[image] for image in images], candidates)
        ours.append(seconds(partial(reward.scores, candidates, images)))
        theirs.append(seconds(partial(ToolkitCider().compute_score, *texts)))
    work = f"CIDEr-D reward, {BATCH} captions of {BATCH // per_image} images"
    print_row(work, statistics.median(ours), statistics.median(theirs))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("references", type=Path, nargs="+")
    parser.add_argument("--images", type=int, default=113_287, help="size of the training set")
    arguments = parser.parse_args()

    texts = [image.captions for image in read_captions(arguments.references) if len(image.captions) > 1]
    images = [[tokenize(text) for text in captions] for captions in texts]
    generator = random.Random(0)
    pool = [words for captions in images for words in captions]
    training = [[spliced(pool, generator) for _ in range(REFERENCES)] for _ in range(arguments.images)]

    tracemalloc.start()
    start = time.process_time()
    reward = CiderD(training)
    preparation = time.process_time() - start
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    print("| Work | capsweep | pycocoevalcap | Speed-up |\n|---|--:|--:|--:|")
    for per_image in (5, 1):
        compare_reward(training, reward, per_image, generator)
    gap = compare_validation(images[:VALIDATION_IMAGES])
    compare_scoring(texts[:VALIDATION_IMAGES])
    print(f"\nLargest difference from pycocoevalcap: {gap:.1e}")
    print(f"Preparing {len(training):,} × {REFERENCES} references: {preparation:.1f} s, ", end="")
    print(f"{kept / 1e6:.0f} MB kept, {peak / 1e6:.0f} MB at the peak")
    return 0 if gap <= 1e-6 else 1


if __name__ == "__main__":
    sys.exit(main())
