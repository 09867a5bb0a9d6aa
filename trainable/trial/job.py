"""All that a worker is told about a trial."""

from dataclasses import dataclass, field, replace
from typing import Any

from trainable.metrics.inputs import MetricOptions
from trainable.preparation.prepared import Inputs
from trainable.registry.identity import StageKeys


@dataclass(frozen=True)
class SetJob:
    """What is different for a further evaluation set."""

    inputs: Inputs
    signatures: dict[str, str]
    options: MetricOptions


@dataclass(frozen=True)
class Job:
    workspace: str
    settings: dict[str, Any]
    keys: StageKeys
    inputs: Inputs
    evaluations: dict[str, str]  # split -> the name of its outputs
    signatures: dict[str, str]  # metric -> signature
    options: MetricOptions
    model_folders: dict[str, str]  # `parser` or `ccg` -> its copy in the store, for nodes without the user's
    extractor: dict[str, Any] | None
    checkpoint_seconds: float
    search: str | None
    plugins: list[dict[str, Any]]  # those that it uses, from `Registry.to_json`
    token: str = ""  # from `ownership.take_ownership`
    sets: dict[str, SetJob] = field(default_factory=dict)  # those among `evaluations`

    def on(self, split: str) -> "Job":
        """For decoding and scoring one split or set."""
        return replace(self, **vars(self.sets[split])) if split in self.sets else self
