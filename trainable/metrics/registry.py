"""Every metric by name, and how the papers print its scores."""

from dataclasses import dataclass

from trainable.metrics.bertscore import BertScore
from trainable.metrics.bleu import BleuMetric
from trainable.metrics.cider import CiderMetric
from trainable.metrics.diversity import Diversity
from trainable.metrics.faults import Faults
from trainable.metrics.meteor import Meteor
from trainable.metrics.metric import Metric
from trainable.metrics.pair_recall import PairRecall
from trainable.metrics.retrieval import DEPTHS, Retrieval
from trainable.metrics.rouge import Rouge
from trainable.metrics.spice import Spice
from trainable.metrics.tag_accuracy import TagAccuracy

METRICS: dict[str, Metric] = {
    metric.name: metric
    for metric in (
        BleuMetric(),
        Rouge(),
        CiderMetric(),
        Meteor(),
        Spice(),
        PairRecall(),
        BertScore(),
        Retrieval(),
        Diversity(),
        TagAccuracy(),
        Faults(),
    )
}


@dataclass(frozen=True)
class Headline:
    metric: str  # its name in METRICS
    label: str  # the papers' column heading
    factor: float = 100  # from our scale to theirs
    higher_is_better: bool | None = True  # None where neither direction is better
    decimals: int = 1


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
    """How to show any score. `Recall@1` and `SPICE/colour` are shown like their headlines."""
    name = key.partition("/")[0]
    return Headline("recall", name.replace("Recall", "R")) if name.startswith("Recall@") else HEADLINES[name]
