"""The key of each stage: its settings, the digests of only the data it reads, and its parent's key."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from trainable.keys import key_of
from trainable.registry.registry import BUILT_IN, Registry
from trainable.settings.definitions import Settings, Stage
from trainable.settings.revisions import TEXT_REVISION, revision


@dataclass(frozen=True)
class StageKeys:
    models: tuple[str, ...]  # of the cross-entropy stage, then of the self-critical one if there is one
    trial: str


def stage_keys(
    settings: Settings,
    data: Any,
    current: Callable[[str, int], str] = lambda key, max_epochs: key,
    registry: Registry = BUILT_IN,
    metrics: Callable[[Stage], Sequence[Any]] = lambda stage: (),
) -> StageKeys:
    """`current` may put another key in the place of a model's, if what is stored there is outdated.

    `metrics` gives the identities of those that a stage is steered by, other than BLEU and CIDEr.
    """
    model = registry.models[settings.model]

    def own(stage: Stage) -> list[Any]:
        values = settings.of_stage(stage)
        if values.get("self_critical.reward") == "cider":  # which is what no value means
            del values["self_critical.reward"]
        code = [model.origin.code] if model.origin and stage == "train" else []
        return [revision(stage, settings, model.revision), values, *code, *metrics(stage)]

    models = [current(key_of(TEXT_REVISION, *own("train"), data), settings.train_max_epochs)]
    if settings.self_critical != "none":
        models.append(current(key_of(*own("self_critical"), models[0]), settings.self_critical_max_epochs))
    return StageKeys(tuple(models), key_of(*own("decode"), models[-1]))
