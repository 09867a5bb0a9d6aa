"""The key of each stage: its settings, the digests of only the data it reads, and its parent's key."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from trainable.config import Settings, Stage
from trainable.errors import InputError
from trainable.keys import key_of
from trainable.preparation.sources import Sources
from trainable.revisions import TEXT_REVISION, revision


@dataclass(frozen=True)
class StageKeys:
    models: tuple[str, ...]  # of the cross-entropy stage, then of the self-critical one if there is one
    trial: str


def data_identity(sources: Sources, settings: Settings) -> list[str | None]:
    """What training reads. Raises InputError where the data cannot serve this cell."""
    heldout = settings.heldout
    sources.pairs(heldout)
    identity = [
        *(sources.split_key(heldout, split) for split in ("train", "val")),
        sources.features_identity(heldout, ("train", "val")),
        None if settings.planning == "standard" else sources.tags_identity(settings.tags),
    ]
    if settings.model == "ort" and not sources.has_boxes():
        raise InputError("The model ort needs boxes, and the features have none. Set data.boxes.")
    return identity


def stage_keys(
    settings: Settings, data: Any, current: Callable[[str, int], str] = lambda key, max_epochs: key
) -> StageKeys:
    """`current` may put another key in the place of a model's, if what is stored there is outdated."""

    def own(stage: Stage) -> tuple[int, dict[str, Any]]:
        return revision(stage, settings), settings.of_stage(stage)

    models = [current(key_of(TEXT_REVISION, *own("train"), data), settings.train_max_epochs)]
    if settings.self_critical != "none":
        models.append(current(key_of(*own("self_critical"), models[0]), settings.self_critical_max_epochs))
    return StageKeys(tuple(models), key_of(*own("decode"), models[-1]))


def evaluation_name(sources: Sources, heldout: str | None, split: str) -> str:
    """Names a trial's outputs on a split. Its key covers the validation data, but not the test data."""
    if split == "val":
        return split
    if not sources.pool_size(heldout, split):
        raise InputError("There is no test split. List its images under data.splits.test.")
    return f"{split}-{key_of(sources.split_key(heldout, split), sources.features_identity(heldout, [split]))}"
