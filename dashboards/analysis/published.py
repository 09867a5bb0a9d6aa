"""The scores that the two papers print, for runs of their presets on their data.

Bugliarello and Elliott (2021), "The Role of Syntactic Planning in Compositional Image Captioning": Tables 1
to 6. Sharif, Bennamoun, Liu and Shah (2021), "SubICap: Towards Subword-informed Image Captioning": Tables 1
to 4.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

from dashboards.analysis.arms import Arm
from search_spaces.plan.trials import Plan, Trial
from trainable.preparation.prepared import read_split
from trainable.store import Store
from trainable.syntax.concept_pairs import CATEGORIES

_SYNCAP_IMAGES = {
    "heldout_1": {"train": 79_847, "val": 2_936, "test": 1_349},
    "heldout_2": {"train": 79_823, "val": 2_960, "test": 1_355},
    "heldout_3": {"train": 79_922, "val": 2_861, "test": 1_459},
    "heldout_4": {"train": 79_627, "val": 3_156, "test": 1_501},
}
_SUBICAP_IMAGES = {None: {"train": 113_287, "val": 5_000, "test": 5_000}}
SPLIT_SIZES: dict[str, dict[Any, dict[str, int]]] = {"syncap": _SYNCAP_IMAGES, "subicap": _SUBICAP_IMAGES}

_NAMING = ("model", "pooling", "planning", "tags", "vocab", "segmenter", "self_critical")
_SYNCAP = ("Recall@5", "METEOR", "SPICE", "CIDEr", "Bleu_4", "BERTScore")
_RETRIEVAL = tuple(f"{side}_R@{depth}" for side in ("Text", "Image") for depth in (1, 5, 10))
_DIVERSITY = ("Length", "Types", "TTR1", "TTR2", "Novel", "Coverage", "Local_recall")
_BY_CATEGORY = tuple(f"Recall@5/category/{category}" for category in CATEGORIES)
_SPICE_PARTS = tuple(
    f"SPICE/{part}" for part in ("colour", "attribute", "object", "relation", "count", "size")
)

# Paper, split, score keys, and each arm's scores. An arm is named by its values of _NAMING.
_TABLES: list[tuple[str, str, Sequence[str], dict[str, Sequence[float]]]] = [
    ("syncap", "val", _SYNCAP, {
        "butd standard word": (9.5, 25.2, 18.6, 92.7, 32.3, 41.7),
        "butd sequential idle word": (8.7, 23.7, 17.8, 87.6, 30.0, 38.8),
        "butd sequential chunk word": (10.9, 24.7, 18.2, 89.2, 31.2, 41.2),
        "butd sequential pos word": (9.5, 24.1, 17.5, 86.1, 30.1, 40.7),
        "butd sequential dep word": (11.1, 24.6, 17.8, 89.7, 30.8, 41.0),
        "butd sequential ccg word": (10.6, 24.5, 18.0, 88.4, 30.4, 41.0),
        "butd interleave idle word": (10.5, 25.3, 18.8, 94.3, 32.3, 41.7),
        "butd interleave chunk word": (9.7, 25.2, 18.7, 93.4, 32.5, 41.7),
        "butd interleave pos word": (11.8, 25.4, 18.8, 94.4, 32.7, 41.7),
        "butd interleave dep word": (10.8, 25.2, 18.7, 93.0, 31.9, 41.6),
        "butd interleave ccg word": (10.5, 25.4, 19.0, 94.6, 32.7, 41.9),
        "butd multitask idle word": (9.8, 25.5, 18.7, 94.5, 32.7, 41.8),
        "butd multitask chunk word": (10.3, 25.5, 19.0, 94.5, 32.4, 41.9),
        "butd multitask pos word": (10.3, 25.4, 18.8, 93.8, 32.6, 41.8),
        "butd multitask dep word": (11.4, 25.5, 18.9, 93.9, 32.7, 41.9),
        "butd multitask ccg word": (10.8, 25.7, 19.0, 95.6, 32.7, 42.0),
        "m2 standard word beam": (10.6, 27.9, 21.6, 114.0, 37.2, 44.4),
        "m2 interleave pos word beam": (13.2, 28.0, 21.7, 113.8, 35.4, 44.9),
    }),
    ("syncap", "val", _SYNCAP + _RETRIEVAL, {
        "butr last standard word": (15.0, 26.2, 19.9, 88.6, 28.9, 41.8, 21.3, 45.4, 57.8, 14.7, 35.1, 47.0),
        "butr last interleave pos word":
            (12.0, 25.7, 19.4, 85.4, 27.4, 41.4, 17.4, 39.3, 50.6, 12.4, 31.0, 42.0),
        "butr mean interleave pos word":
            (14.2, 25.9, 19.7, 87.4, 28.3, 42.9, 23.3, 47.7, 60.0, 17.1, 38.6, 50.2),
        "butr weight standard word": (14.9, 26.4, 20.2, 88.8, 28.5, 43.2, 26.0, 51.7, 63.6, 18.6, 40.9, 52.8),
        "butr weight interleave pos word":
            (16.4, 26.4, 20.0, 89.8, 29.1, 43.1, 24.5, 48.6, 60.6, 18.0, 40.2, 52.0),
    }),
    ("syncap", "test", _SYNCAP, {
        "butd standard word": (9.2, 25.4, 18.6, 94.4, 32.4, 41.8),
        "butd interleave pos word": (11.1, 25.4, 18.7, 96.3, 32.9, 41.8),
        "butr weight standard word": (13.5, 26.4, 20.1, 91.0, 28.6, 43.3),
        "butr weight interleave pos word": (15.4, 26.3, 20.0, 91.0, 28.7, 43.2),
        "m2 standard word beam": (10.1, 27.8, 21.5, 115.7, 36.5, 44.5),
        "m2 interleave pos word beam": (12.1, 28.0, 21.6, 115.7, 35.0, 44.9),
    }),
    ("syncap", "val", _BY_CATEGORY, {
        "butd standard word": (6.9, 10.4, 0.9, 0.2, 21.8, 16.7),
        "butd interleave pos word": (7.8, 20.2, 0.4, 0.3, 24.1, 18.2),
        "butr weight standard word": (15.0, 24.9, 0.8, 1.6, 26.2, 20.8),
        "butr weight interleave pos word": (16.2, 30.4, 0.9, 2.5, 26.8, 21.9),
        "m2 standard word beam": (5.2, 11.9, 0.2, 0.2, 29.1, 16.6),
        "m2 interleave pos word beam": (7.9, 17.9, 0.1, 0.2, 32.3, 20.6),
    }),
    ("syncap", "val", _DIVERSITY, {
        "butd standard word": (8.6, 463, 0.16, 0.37, 69.2, 0.12, 0.74),
        "butd interleave pos word": (8.6, 466, 0.16, 0.37, 70.3, 0.12, 0.75),
        "butr weight standard word": (10.3, 783, 0.20, 0.49, 97.2, 0.20, 0.78),
        "butr weight interleave pos word": (10.3, 778, 0.20, 0.49, 96.7, 0.20, 0.78),
        "m2 standard word beam": (9.1, 580, 0.14, 0.33, 80.1, 0.15, 0.83),
        "m2 interleave pos word beam": (9.5, 601, 0.13, 0.33, 88.4, 0.15, 0.83),
    }),
    ("subicap", "test", ("Bleu_1", "Bleu_2", "Bleu_3", "Bleu_4", "METEOR", "ROUGE_L", "CIDEr", "SPICE"), {
        "ort standard word": (75.2, 58.8, 44.6, 33.7, 27.5, 55.5, 111.0, 21.0),
        "ort standard 3000 unigram": (75.3, 59.1, 45.1, 34.3, 28.1, 55.5, 107.0, 19.7),
        "ort standard 2000 unigram": (76.7, 60.8, 47.0, 36.1, 29.4, 56.7, 114.6, 20.9),
        "ort standard 1000 unigram": (76.7, 60.8, 47.1, 36.2, 29.7, 56.9, 116.1, 21.1),
        "ort standard 500 unigram": (75.8, 59.7, 46.1, 35.4, 29.5, 56.4, 114.0, 21.0),
        "ort standard 300 unigram": (75.9, 59.7, 45.9, 35.2, 29.3, 56.1, 113.7, 21.0),
    }),
    ("subicap", "test", ("Bleu_1", "Bleu_4", "METEOR", "ROUGE_L", "CIDEr", "SPICE", "Unique", "Length"), {
        "ort standard word greedy": (80.2, 38.1, 28.7, 58.2, 127.3, 22.3, 83.5, 9.4),
        "ort standard 1000 unigram greedy": (79.5, 37.1, 29.8, 58.2, 123.2, 23.0, 89.0, 10.1),
    }),
    ("subicap", "test", _SPICE_PARTS, {
        "ort standard word greedy": (5.8, 10.9, 40.5, 6.6, 5.0, 1.2),
        "ort standard 1000 unigram greedy": (6.2, 12.1, 40.9, 7.0, 4.6, 1.9),
    }),
]  # fmt: skip


def published_scores(
    plan: Plan, arms: Sequence[Arm], store: Store, split: str
) -> dict[Arm, dict[str, float]]:
    """For each arm that the paper has, at its size, on region features and on splits of its exact sizes."""
    paper = (plan.preset or "").partition("-")[0]
    if paper not in SPLIT_SIZES:
        return {}
    sizes, found = SPLIT_SIZES[paper], {}

    @cache
    def images_in(path: str | None) -> int:
        return len(read_split(store, path).ids) if path and store.exists(path) else 0

    def has_size(trial: Trial, part: str) -> bool:
        return images_in(trial.splits.get(part)) == sizes[trial.settings.get("heldout")][part]

    for arm in arms:
        if "features" not in plan.data_of(next(iter(arm.trials.values()))):
            continue
        name = " ".join(str(arm.settings[setting]) for setting in _NAMING if setting in arm.settings)
        scores = {
            key: float(score)
            for source, part, keys, rows in _TABLES
            if (source, part) == (paper, split) and name in rows
            for key, score in zip(keys, rows[name], strict=True)
        }
        scored = {replicate for own in arm.scores.values() for replicate in own}
        # The papers print means over all their splits.
        if scores and arm.settings["size"] == "paper" and {heldout for heldout, _ in scored} == sizes.keys():  # noqa: SIM102
            if all(has_size(arm.trials[each], part) for part in (split, "train") for each in scored):
                found[arm] = scores
    return found
