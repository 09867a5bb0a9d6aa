"""The key of each stage: its settings, the digests of only the data it reads, and its parent's key."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from trainable.keys import key_of
from trainable.settings.definitions import Settings, Stage
from trainable.settings.revisions import TEXT_REVISION, revision


@dataclass(frozen=True)
class StageKeys:
    models: tuple[str, ...]  # of the cross-entropy stage, then of the self-critical one if there is one
    trial: str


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
