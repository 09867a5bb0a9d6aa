"""The images on which a sweep's arms disagree most, with what each arm says of them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from dashboards.analysis.arms import Arm
from dashboards.analysis.bootstrap import read_statistics
from dashboards.analysis.health import UNCHECKED
from dashboards.report.pictures import pictures_of
from dashboards.table import Table
from trainable.preparation.prepared import read_split
from trainable.text.language import by_character
from trainable.workspace.paths import captions_path

# Together they keep a report small enough to send by mail.
MOST_IMAGES, MOST_CAPTIONS = 150, 15_000


@dataclass(frozen=True)
class _Outputs:
    arm: int
    variant: str  # of the data
    captions: list[str]
    tags: list[str] | None  # joined by spaces, which take a tenth of the memory of lists
    cider: Sequence[float] | None


def disagreement(captions: Sequence[str]) -> float:
    """The chance that a word of one arm's caption is not in another arm's."""
    uses = Counter(chain.from_iterable(set(by_character(caption).split()) for caption in captions)).values()
    if len(captions) < 2 or not uses:
        return 0.0
    return 1 - sum(count * (count - 1) for count in uses) / (sum(uses) * (len(captions) - 1))


def browse(table: Table) -> dict[str, Any]:
    """JSON for the report's script. Each arm shows its first finished seed on each split."""
    ranked, total = [], 0
    for heldout in dict.fromkeys(heldout for arm in table.arms for heldout, _ in arm.trials):
        by_split: dict[str, list[_Outputs]] = {}  # arms may have been scored on different images
        for number, arm in enumerate(table.arms):
            if found := _read(table, number, arm, heldout):
                by_split.setdefault(found[0], []).append(found[1])
        for path, outputs in by_split.items():
            split = read_split(table.store, path)
            total += len(split.ids)
            for place, captions in enumerate(zip(*(own.captions for own in outputs), strict=True)):
                ranked.append((disagreement(captions), place, heldout, split, outputs))
    ranked.sort(key=lambda entry: -entry[0])
    del ranked[min(MOST_IMAGES, max(20, MOST_CAPTIONS // len(table.arms))) :]
    shown: dict[str, list[str]] = {}
    for _, place, _, split, outputs in ranked:
        shown.setdefault(outputs[0].variant, []).append(split.ids[place])
    pictures = {
        variant: pictures_of(table.plan.variants.get(variant, table.plan.data), ids)
        for variant, ids in shown.items()
    }
    images = [
        {
            "id": split.ids[place],
            "heldout": heldout,
            "disagreement": round(score, 3),
            "picture": pictures[outputs[0].variant].get(split.ids[place]),
            "references": split.captions[place],
            "captions": [_caption(own, place) for own in outputs],
        }
        for score, place, heldout, split, outputs in ranked
    ]
    arms = [{"label": arm.label, "isBaseline": table.is_baseline(arm)} for arm in table.arms]
    return {"arms": arms, "images": images, "total": total}


def _read(table: Table, number: int, arm: Arm, heldout: str | None) -> tuple[str, _Outputs] | None:
    if any(flaw.kind == UNCHECKED for flaw in arm.flaws):
        return None  # the finding names the file
    for (own, _), trial in arm.trials.items():
        if own != heldout or trial.state != "finished":
            continue
        path, evaluation = trial.splits.get(table.split), trial.evaluations.get(table.split)
        if not (path and evaluation and table.store.exists(path)):
            continue
        if stored := table.store.read_json(captions_path(trial.key, evaluation)):
            statistics = read_statistics(table.store, trial, table.split, "cider")
            return path, _Outputs(
                number,
                trial.variant,
                [captions[0] if captions else "" for captions in stored["captions"]],
                [*map(" ".join, stored["plans"])] if stored.get("plans") else None,
                statistics["CIDEr"].tolist() if statistics else None,
            )
    return None


def _caption(outputs: _Outputs, place: int) -> list[Any]:
    """Arm, caption, tags and CIDEr."""
    tags = outputs.tags[place] if outputs.tags else None
    cider = round(100 * outputs.cider[place]) if outputs.cider else None
    return [outputs.arm, outputs.captions[place], tags, cider]
