"""The built-in metrics by name, and how the papers print their scores."""

from dataclasses import dataclass

from trainable.metrics import (
    bertscore,
    bleu,
    cider,
    diversity,
    faults,
    meteor,
    pair_recall,
    retrieval,
    rouge,
    spice,
    tag_accuracy,
)
from trainable.metrics.declaration import DeclaredMetric
from trainable.metrics.metric import Metric
from trainable.metrics.retrieval import DEPTHS
from trainable.plugins.declaration import declared_in

_OVERLAP = (bleu, rouge, cider, meteor, spice)
_OTHERS = (pair_recall, bertscore, retrieval, diversity, tag_accuracy, faults)
METRICS = {each.name: each.build() for each in declared_in(DeclaredMetric, *_OVERLAP, *_OTHERS)}


@dataclass(frozen=True)
class Headline:
    metric: str  # its name in METRICS
    label: str  # the papers' column heading
    factor: float = 100  # from our scale to theirs
    higher_is_better: bool | None = True  # None where neither direction is better
    decimals: int | None = 1  # None where the scale is unknown


HEADLINES: dict[str, Headline] = {
    "Recall@5": Headline("recall", "R@5"),
    **{f"Bleu_{n}": Headline("bleu", f"B{n}") for n in range(1, 5)},
    "METEOR": Headline("meteor", "M"),
    "ROUGE_L": Headline("rouge", "R"),
    "CIDEr": Headline("cider", "C"),
    "SPICE": Headline("spice", "S"),
    "BERTScore": Headline("bertscore", "BS"),
    **{f"Text_R@{depth}": Headline("retrieval", f"Text R@{depth}") for depth in DEPTHS},
    **{f"Image_R@{depth}": Headline("retrieval", f"Image R@{depth}") for depth in DEPTHS},
    "Length": Headline("diversity", "ASL", factor=1, higher_is_better=None),
    "Types": Headline("diversity", "Types", factor=1, decimals=0),
    "TTR1": Headline("diversity", "TTR1", factor=1, decimals=2),
    "TTR2": Headline("diversity", "TTR2", factor=1, decimals=2),
    "Novel": Headline("diversity", "%Novel"),
    "Unique": Headline("diversity", "%Unique"),
    "Coverage": Headline("diversity", "Cov", factor=1, decimals=2),
    "Local_recall": Headline("diversity", "Loc5", factor=1, decimals=2),
    "Tag_accuracy": Headline("tag_accuracy", "Tag acc."),
    **{
        fault: Headline("faults", f"%{fault}", higher_is_better=False)
        for fault in ("Empty", "Truncated", "Malformed", "Dangling")
    },
}


def headline_of(key: str) -> Headline:
    """How to show any score. `SPICE/colour` is shown like its headline, and a user's score as it is."""
    name = key.partition("/")[0]
    if name.startswith("Recall@"):
        return Headline("recall", name.replace("Recall", "R"))
    return HEADLINES.get(name) or Headline(name, name, factor=1, higher_is_better=None, decimals=None)


def aggregator(name: str) -> Metric:
    """Enough of a metric to resample its statistics. A user's is a mean, which needs none of its code."""
    return METRICS.get(name) or DeclaredMetric(name=name).build()
