"""Simulate how often the intervals cover a true difference, and how often they find a false one.

    python -m benchmarks.interval_coverage [--runs 2000] [--sacrebleu FIRST SECOND REFERENCES]

A caption's quality is the sum of its image's difficulty, its arm's effect, the arm's knack for that image,
its seed's effect, and noise. Each run draws new images and seeds for a baseline, an arm that is as good,
and a better one. With --sacrebleu, compare two results files both here and with sacreBLEU instead.
"""

import argparse
import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dashboards.analysis.uncertainty import LEVEL, Paired, draw_weights, estimate, resample
from dashboards.report.file_comparison import compare_files
from trainable.corpus.captions import read_captions
from trainable.metrics.registry import METRICS, headline_of
from trainable.metrics.results_file import score_file
from trainable.text.tokenizer import tokenize_for_scoring

IMAGES, EFFECT, SEEDS = 300, 0.15, (1, 3, 5)
DIFFICULTY, NOISE, PAIRS = 0.5, 0.4, 3


@dataclass(frozen=True)
class Scenario:
    name: str
    key: str
    knack: float  # standard deviations, of quality
    seed: float
    splits: int = 1


SCENARIOS = (
    Scenario("noise alone", "CIDEr", 0, 0),
    Scenario("images dominate", "CIDEr", 0.4, 0.005),
    Scenario("both alike", "CIDEr", 0.25, 0.03),
    Scenario("seeds dominate", "CIDEr", 0.1, 0.1),
    Scenario("both alike, 4 splits", "CIDEr", 0.25, 0.03, splits=4),
    Scenario("both alike", "Bleu_4", 0.25, 0.03),
    Scenario("seeds dominate", "Bleu_4", 0.1, 0.1),
    Scenario("both alike", "Recall@5", 0.25, 0.1),
)


def statistics_of(key: str, quality: Any, random: np.random.Generator) -> dict[str, Any]:
    if key == "CIDEr":
        return {key: np.exp(quality)}  # skewed, as CIDEr is
    chance = 1 / (1 + np.exp(-quality - (1 if key == "Bleu_4" else -1)))
    if key == "Bleu_4":
        guessed = random.integers(7, 13, (len(quality), 1)) - np.arange(4)
        correct = random.binomial(guessed, chance[:, None] ** np.arange(1, 5))
        return {"correct": correct, "guessed": guessed, "reference_length": np.full(len(quality), 10)}
    first_hit, pair = np.where(random.random(len(quality)) < chance, 0, 9), np.arange(len(quality)) % PAIRS
    pairs = {f"pair/own/{each}": np.stack([pair == each, first_hit], axis=1) for each in range(PAIRS)}
    return pairs | {"captions": np.full(len(quality), 5)}


def true_difference(scenario: Scenario, images: int = 400_000) -> float:
    """On very many images, and averaged over all seeds by quadrature."""
    metric = METRICS[headline_of(scenario.key).metric]
    spread = np.sqrt(DIFFICULTY**2 + scenario.knack**2 + NOISE**2)
    quality = np.random.default_rng(0).normal(0, spread, images)
    nodes, shares = np.polynomial.hermite_e.hermegauss(3)

    def score(shift: float) -> float:
        statistics = statistics_of(scenario.key, quality + shift, np.random.default_rng(1))
        return metric.summarize(statistics)[scenario.key]

    gains = [score(EFFECT + node * scenario.seed) - score(node * scenario.seed) for node in nodes]
    return float(np.average(gains, weights=shares))


def simulate(scenario: Scenario, runs: int, seeds: tuple[int, ...] = SEEDS) -> dict[tuple[str, int], float]:
    """(covered, false alarm or found; seeds) -> the share of runs."""
    random, truth, key = np.random.default_rng(2), true_difference(scenario), scenario.key
    metric, tally = METRICS[headline_of(key).metric], Counter[tuple[str, int]]()
    # The first row of weights gives the scores themselves.
    everything = np.vstack(
        [np.ones(IMAGES * scenario.splits, np.float32), draw_weights(IMAGES * scenario.splits)]
    )
    weights = [own.copy() for own in np.hsplit(everything, scenario.splits)]

    def arm(effect: float, difficulty: Any, own: Any) -> Any:
        """[seeds, 1 + resamples]"""
        quality = effect + difficulty + random.normal(0, scenario.knack, IMAGES)
        quality = quality + random.normal(0, scenario.seed, (max(seeds), 1))
        quality += random.normal(0, NOISE, quality.shape)
        return np.array([resample(metric, statistics_of(key, row, random), own)[key] for row in quality])

    for _ in range(runs):
        null, better = [], []
        for own in weights:
            difficulty = random.normal(0, DIFFICULTY, IMAGES)
            baseline = arm(0, difficulty, own)
            null.append(arm(0, difficulty, own) - baseline)
            better.append(arm(EFFECT, difficulty, own) - baseline)
        for count in seeds:
            same, found = (
                estimate([Paired(own[:count, 0], own[:count, 1:]) for own in splits], IMAGES * len(splits))
                for splits in (null, better)
            )
            tally["covered", count] += found.low <= truth <= found.high
            tally["false alarm", count] += same.p < LEVEL
            tally["found", count] += found.p < LEVEL
    return {outcome: count / runs for outcome, count in tally.items()}


def against_sacrebleu(first: Path, second: Path, references: Path, resamples: int) -> dict[str, list[float]]:
    """Quantity -> ours, and sacreBLEU's on the same tokens."""
    from sacrebleu.metrics import BLEU
    from sacrebleu.significance import PairedTest
    from scipy.stats import foldnorm

    def tokens(text: str) -> str:
        return " ".join(tokenize_for_scoring(text))

    scores = [score_file(path, [references], ["bleu"]) for path in (first, second)]
    ours, ids = compare_files(*scores)["Bleu_4"], scores[0].image_ids
    known = {image.id: image.captions for image in read_captions([references])}
    streams = [
        [tokens(known[image][place]) if place < len(known[image]) else None for image in ids]
        for place in range(max(len(known[image]) for image in ids))
    ]
    systems = []
    for path in (first, second):
        captions = {str(entry["image_id"]): entry["caption"] for entry in json.loads(path.read_bytes())}
        systems.append((str(path), [tokens(captions[image]) for image in ids]))
    bleu = BLEU(tokenize="none", smooth_method="none", force=True, references=streams)
    before, after = PairedTest(systems, {"BLEU": bleu}, None, "bs", resamples)()[1]["BLEU"]

    alone = resample(METRICS["bleu"], scores[1].statistics["bleu"], draw_weights(len(ids)))["Bleu_4"]
    # sacreBLEU's p-value is how often the resampled |difference| exceeds its own mean by the observed one.
    size, error = abs(ours["difference"]), (ours["high"] - ours["difference"]) / 1.96
    folded = foldnorm(size / error, scale=error)
    return {
        "first": [100 * ours["first"], before.score],
        "second": [100 * ours["second"], after.score],
        "half-width of the second's interval": [196 * alone.std(), after.ci],
        "p by sacreBLEU's definition": [folded.sf(folded.mean() + size), after.p_value],
        "two-sided p": [ours["p"], float("nan")],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2000)
    parser.add_argument("--sacrebleu", type=Path, nargs=3, metavar=("FIRST", "SECOND", "REFERENCES"))
    arguments = parser.parse_args()
    if arguments.sacrebleu:
        for quantity, (ours, theirs) in against_sacrebleu(*arguments.sacrebleu, resamples=5000).items():
            print(f"{quantity:38} {ours:8.4f} {theirs:8.4f}")
        return
    print(f"Percentages of {arguments.runs:,} runs, with {' / '.join(map(str, SEEDS))} seeds")
    print("| Score | Variation | Covered | False alarms | Found |\n|---|---|---|---|---|")
    for scenario in SCENARIOS:
        shares = simulate(scenario, arguments.runs)
        columns = (
            " / ".join(f"{100 * shares[outcome, count]:.1f}" for count in SEEDS)
            for outcome in ("covered", "false alarm", "found")
        )
        print(f"| {scenario.key} | {scenario.name} | {' | '.join(columns)} |", flush=True)


if __name__ == "__main__":
    main()
