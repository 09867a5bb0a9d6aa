"""Finds the trials whose scores say nothing of their method: those that collapsed or were cut off."""

import statistics
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any

from search_spaces.plan.trials import Trial
from trainable.store import Store
from trainable.text.language import by_character
from trainable.workspace.cache import Stamps, remembered
from trainable.workspace.paths import captions_path
from trainable.workspace.records import LEAST_SCORE, Epoch, Record, best_epoch

COLLAPSED, CUT_OFF, UNCHECKED = KINDS = ("collapsed", "cut off", "unchecked")  # the gravest first

_FEWEST_IMAGES = 5  # fewer could share a caption, or rank badly, by chance
_COMMONEST, _COMMON_SHARE = 3, 0.8
_CHANCE_RANK = 0.25  # of the images. Guessing gives a median rank of 0.5, and a working model under 0.05.
_LEAST_RISE = 0.03  # of the score


@dataclass(frozen=True)
class Flaw:
    kind: str  # one of KINDS
    cause: str
    remedy: str


_RETRAIN = "Raise train.max_epochs and train.patience, or change train.lr."
_SHORT = Flaw(COLLAPSED, "most captions are empty or one word long", _RETRAIN)
_SAME = Flaw(COLLAPSED, "nearly all images get the same few captions", _RETRAIN)
_AT_CHANCE = Flaw(
    COLLAPSED,
    "retrieval is little better than chance",
    "Set ranking.negatives to all, or raise train.max_epochs.",
)
_AT_ZERO = Flaw(COLLAPSED, "the validation score is still zero", _RETRAIN)


def flaws_of(trial: Trial, store: Store, split: str) -> list[Flaw]:
    """Of a trial that was scored on `split`."""
    record = trial.record
    if not record or trial.evaluations.get(split) not in record.scores:
        return []
    flaws = _flaws_in_captions(store, record, captions_path(trial.key, trial.evaluations[split]))
    if record.best and record.best["Bleu_4"] < LEAST_SCORE:
        flaws.append(_AT_ZERO)
    # A self-critical stage inherits whatever its cross-entropy stage had left to learn.
    for stage, history in record.history.items():
        setting = f"{stage}.max_epochs"
        if was_cut_off(history, limit := trial.settings[setting], trial.settings["train.patience"]):
            cause = f"the validation score was still rising at {setting}={limit}"
            flaws.append(Flaw(CUT_OFF, cause, f"Raise the limit, as with --set {setting}={3 * limit}."))
    return flaws


def was_cut_off(history: list[Epoch], max_epochs: int, patience: int) -> bool:
    """Whether a stage reached its limit with its last quarter, on average, well above every earlier epoch.

    On a plateau the last epoch is often the best by luck, but a mean seldom beats a maximum.
    """
    if not history or history[-1]["epoch"] < max_epochs:
        return False
    if max_epochs - best_epoch(history)["epoch"] >= patience:
        return False  # it would have stopped there under any limit
    scores = [epoch["score"] for epoch in history]
    window = -(-max_epochs // 4)
    before = max(scores[:-window], default=0.0)
    return statistics.fmean(scores[-window:]) > before + max(_LEAST_RISE * abs(before), LEAST_SCORE)


def _flaws_in_captions(store: Store, record: Record, path: str) -> list[Flaw]:
    """Remembered, since parsing the file each time would be most of a repeated report's cost."""

    def answer() -> list[dict[str, str]]:
        if not (outputs := store.read_json(path)):
            raise store.damaged(path)
        return [vars(flaw) for flaw in _signs_of_collapse(outputs)]

    question = [store.location, path, record.started, record.decode_seconds]
    try:
        stored = remembered(question, answer, Stamps(lambda: [store.local_root / path]))
    except ValueError:
        return [Flaw(UNCHECKED, f"{path} is missing or damaged", "Delete it, and run the sweep again.")]
    return [Flaw(**flaw) for flaw in stored]


def _signs_of_collapse(outputs: Mapping[str, Any]) -> Iterator[Flaw]:
    captions = [found[0] if found else "" for found in outputs["captions"]]
    images = len(captions)
    commonest = Counter(captions).most_common(min(_COMMONEST, 1 + images // 20))
    if sum(len(by_character(caption).split()) < 2 for caption in captions) > images / 2:
        yield _SHORT
    elif images >= _FEWEST_IMAGES and sum(count for _, count in commonest) >= _COMMON_SHARE * images:
        yield _SAME
    ranks = list(chain.from_iterable(outputs.get("image_ranks") or ()))
    if ranks and images >= _FEWEST_IMAGES and statistics.median(ranks) >= _CHANCE_RANK * images:
        yield _AT_CHANCE
