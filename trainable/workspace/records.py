"""What the store holds about a trial."""

from dataclasses import dataclass, field
from typing import Any, Literal

from trainable.credentials import without_credentials
from trainable.keys import key_of
from trainable.store import Store
from trainable.workspace.paths import record_path

State = Literal["pending", "running", "finished", "pruned", "failed"]
# One validated epoch: epoch, step, time, seconds, loss, lr, Bleu_4, CIDEr, any other score that selects,
# `score` (the selecting one, negated if lower is better), `last` (1 if training ended there) and, under
# GradNorm, each task's loss and weight.
Epoch = dict[str, float]
# Where no 4-gram matches, BLEU is not 0 but a residue of its guards against zero, which is smaller than this.
LEAST_SCORE = 1e-4


@dataclass
class Record:
    key: str
    settings: dict[str, Any]
    state: State = "running"
    history: dict[str, list[Epoch]] = field(default_factory=dict)  # by stage, in order
    scores: dict[str, dict[str, dict[str, float]]] = field(default_factory=dict)  # evaluation -> signature
    unscored: dict[str, str] = field(default_factory=dict)  # signature -> why the metric failed
    failure: str | None = None
    traceback: str | None = None
    parameters: int | None = None
    vocabulary_size: int | None = None
    environment: dict[str, str] = field(default_factory=dict)  # device, precision, versions, commit
    decode_seconds: float = 0.0
    models: list[str] = field(default_factory=list)  # the keys of its training stages
    searches: list[str] = field(default_factory=list)  # the studies that it came from, which keep it
    inputs: dict[str, Any] = field(default_factory=dict)  # `prepared.Inputs`
    extractor: dict[str, Any] | None = None  # the backbone's name and grid side, for new photographs
    outputs_of: str | None = None  # the `training_key` of the weights that wrote its captions
    plugins: list[dict[str, Any]] = field(default_factory=list)  # the user's code that made its results
    started: float = 0.0
    ended: float | None = None

    def __post_init__(self) -> None:
        """An error's text may quote the workspace's URI, and a record is shown in every report."""
        self.failure, self.traceback = (
            text and without_credentials(text) for text in (self.failure, self.traceback)
        )
        self.unscored = {name: without_credentials(text) for name, text in self.unscored.items()}

    @property
    def epochs(self) -> list[Epoch]:
        """Those of the latest stage."""
        return next(reversed(self.history.values()), [])

    @property
    def best(self) -> Epoch | None:
        return best_epoch(self.epochs) if self.epochs else None

    @property
    def device_seconds(self) -> float:
        return self.decode_seconds + sum(
            epoch["seconds"] for stage in self.history.values() for epoch in stage
        )

    def write(self, store: Store) -> None:
        store.write_json(record_path(self.key), vars(self))


def training_key(history: list[Epoch]) -> str:
    """Tells two trainings of one model apart. A GPU does not train the same weights twice."""
    return key_of([[epoch.get("loss"), epoch["score"]] for epoch in history])


def best_epoch(history: list[Epoch]) -> Epoch:
    """The first with the highest score, since only a strict improvement counts."""
    return max(history, key=lambda epoch: epoch["score"])


def read_record(store: Store, key: str) -> Record | None:
    try:
        return Record(**store.read_json(record_path(key)))
    except (ValueError, TypeError):
        return None  # a lost record is written again from the trial's model and captions
