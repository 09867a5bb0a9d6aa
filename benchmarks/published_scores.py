"""Score the eight published outputs of Bugliarello and Elliott (2021) and compare with their own scores.

    python benchmarks/published_scores.py DATA/syncap --parser DATA/stanza-ewt-small

The folder holds heldout_1 to heldout_4, each with references.json and, for butd and butd_pos,
NAME.top5.json and NAME.expected.json. The exit status is 1 if a score is out of tolerance.
"""

import argparse
import json
import sys
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from trainable.metrics.inputs import Evaluation, MetricOptions, Outputs
from trainable.metrics.registry import HEADLINES, METRICS
from trainable.syntax.concept_pairs import resolve_pairs
from trainable.syntax.sources import SyntaxSources

SPLITS = [f"heldout_{number}" for number in range(1, 5)]
SYSTEMS = ("butd", "butd_pos")
COCO_KEYS = ("Bleu_1", "Bleu_2", "Bleu_3", "Bleu_4", "METEOR", "ROUGE_L", "CIDEr", "SPICE")
DIVERSITY_KEYS = {
    "Length": "average_sentence_length",
    "Types": "num_types",
    "TTR1": "type_token_ratio",
    "TTR2": "bittr",
}
# In the papers' units. SPICE and the type-token ratios, which depend on a shuffle, are only shown.
EACH_WITHIN = dict.fromkeys(COCO_KEYS[:-1], 0.02) | {"BERTScore": 1.5}
EACH_WITHIN_PERCENT = {"Length": 2.0, "Types": 2.0}
MEAN_WITHIN = {"Recall@5": 1.0}
LEAST_CORRELATION = 0.9


def published_values(expected: dict[str, Any]) -> dict[str, float]:
    pairs = expected["recall_at_5"].values()
    recalls = [sum(pair["hits_by_importance"]) / sum(pair["images_by_importance"]) for pair in pairs]
    values = {key: expected[key] for key in COCO_KEYS}
    values |= {key: expected["diversity"][name] for key, name in DIVERSITY_KEYS.items()}
    return values | {"Recall@5": float(np.mean(recalls)), "BERTScore": expected["bertscore_mean"]}


def read_evaluation(path: Path) -> Evaluation:
    references = defaultdict(list)
    for annotation in json.loads(path.read_bytes())["annotations"]:
        references[str(annotation["image_id"])].append(annotation["caption"])
    return Evaluation(list(references), list(references.values()))


def print_row(key: str, scores: Any) -> bool:
    """`scores` is [splits, systems, (ours, published)]. Returns whether they agree."""
    scores = scores * HEADLINES[key].factor
    means, gaps = scores.mean(axis=0), np.abs(scores[..., 0] - scores[..., 1])
    gap, limit, unit = gaps.max(), EACH_WITHIN.get(key, np.inf), ""
    if key in EACH_WITHIN_PERCENT:
        gap, limit, unit = (100 * gaps / scores[..., 1]).max(), EACH_WITHIN_PERCENT[key], "%"
    elif key in MEAN_WITHIN:
        gap, limit, unit = np.abs(means[:, 0] - means[:, 1]).max(), MEAN_WITHIN[key], " (of the means)"
    cells = [f"{mean:.{3 if mean < 1 else 2}f}" for mean in means.ravel()]
    allowed = f"{limit:g}{unit}" if np.isfinite(limit) else ""
    print(f"| {key} | {' | '.join(cells)} | {gap:.4f}{unit} | {allowed} |")
    return bool(gap <= limit)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--parser", type=Path, help="a Stanza model folder")
    parser.add_argument("--metrics", default="bleu,meteor,rouge,cider,recall,bertscore,diversity")
    arguments = parser.parse_args()

    scores = defaultdict(list)
    correlations = []
    for split in SPLITS:
        folder = arguments.folder / split
        evaluation = read_evaluation(folder / "references.json")
        options = MetricOptions(SyntaxSources(parser=arguments.parser), resolve_pairs([split]))
        for system in SYSTEMS:
            results = json.loads((folder / f"{system}.top5.json").read_bytes())
            captions = {str(result["image_id"]): result["captions"] for result in results}
            outputs = Outputs([captions[image] for image in evaluation.image_ids])
            expected = json.loads((folder / f"{system}.expected.json").read_bytes())
            published = published_values(expected)
            for name in arguments.metrics.split(","):
                metric, start = METRICS[name], time.perf_counter()
                metric.fetch(options)
                statistics = metric.statistics(evaluation, outputs, options)
                for key, value in metric.summarize(statistics).items():
                    if key in published:
                        scores[key].append((value, published[key]))
                if name == "bertscore":
                    theirs = [expected["bertscore_by_image"][image] for image in evaluation.image_ids]
                    correlations.append(np.corrcoef(statistics["BERTScore"], theirs)[0, 1])
                print(f"{split} {system} {name}: {time.perf_counter() - start:.1f} s", file=sys.stderr)

    print("| Score | BUTD | published | BUTD + POS | published | Largest gap of the eight | Allowed |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    agreed = [print_row(key, np.reshape(pairs, (len(SPLITS), -1, 2))) for key, pairs in scores.items()]
    if correlations:
        print(f"\nBERTScore's per-image correlation: {min(correlations):.3f} to {max(correlations):.3f}")
        agreed.append(min(correlations) >= LEAST_CORRELATION)
    return 0 if all(agreed) else 1


if __name__ == "__main__":
    sys.exit(main())
