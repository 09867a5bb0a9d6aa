"""The sweep file."""

import math
from collections.abc import Callable
from itertools import chain
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, ConfigDict, Field, PrivateAttr, ValidationInfo, model_validator

from search_spaces.file.data_axes import is_data
from trainable.corpus.fields import as_list
from trainable.preparation.data_config import DataConfig, Files, Section
from trainable.registry.reading import Plugins
from trainable.settings.definitions import REPLICATE_AXES, Number

MAX_COMBINATIONS = 50_000
MAX_DATA_VARIANTS = 1000
DEFAULT_METRICS = ("bleu", "rouge", "cider", "meteor", "recall", "retrieval", "diversity", "faults")
PAPER_VALUES: dict[str, tuple[Any, ...]] = {"gradnorm.alpha": (1.5, 2.0, 2.5, 4.0)}

Values = Annotated[tuple[Any, ...], BeforeValidator(as_list)]


class Range(Section):
    """Where Optuna looks for one setting: `low` to `high`, or among `choices`."""

    low: int | float | None = Field(None, description="The least value. An integer setting gets integers.")
    high: int | float | None = Field(None, description="The greatest value.")
    log: bool = Field(False, description="Search on a logarithmic scale.")
    choices: Values = Field((), description="The values to choose among, instead of a range.")
    first: Values = Field((), description="Values to try first. For gradnorm.alpha, the paper's four.")
    trials: int = Field(8, ge=1, le=1000, description="The budget of each cell's study.")

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if self.choices:
            if self.low is not None or self.high is not None or self.log:
                raise ValueError("give either choices, or low and high")
        elif self.low is None or self.high is None or not self.low < self.high:
            raise ValueError("give low and high, with low below high, or give choices")
        elif self.log and self.low <= 0:
            raise ValueError("a logarithmic range needs low above 0")
        if outside := [value for value in self.first if not self.holds(value)]:
            raise ValueError(f"first has {outside[0]!r}, which is outside the range")
        return self

    @property
    def extremes(self) -> tuple[Any, ...]:
        return self.choices or (self.low, self.high)

    @property
    def count(self) -> float:
        """Of its distinct values."""
        is_whole = isinstance(self.low, int) and isinstance(self.high, int)
        return len(self.choices) or (self.extremes[1] - self.extremes[0] + 1 if is_whole else math.inf)

    def holds(self, value: Any) -> bool:
        return value in self.choices if self.choices else bool(self.low <= value <= self.high)


class Sample(Section):
    """Run only some of the grid's arms, each with all its seeds and held-out splits, and its baseline."""

    arms: Annotated[int, Number] = Field(ge=1, description="How many to draw. More extend the same sample.")
    seed: Annotated[int, Number] = Field(0, ge=0, description="Seeds the draw.")

    @model_validator(mode="before")
    @classmethod
    def _by_number(cls, value: Any) -> Any:
        return value if isinstance(value, dict) else {"arms": value}


class Resources(Section):
    cpus: int | None = Field(None, ge=1, description="Cores for each trial. Default: an even share.")
    gpus: float | None = Field(
        None, ge=0, le=1, description="A trial's share of a GPU; 0 for none. Default: by estimated memory."
    )
    max_concurrent: int | None = Field(None, ge=1, description="Trials at once. Default: as many as fit.")


class Sweep(Section):
    """One ablation grid. `loading.load_sweep` reads it from a file and checks its trial settings."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    name: str = Field(min_length=1, max_length=200, description="Default: the file's name.")
    preset: str | None = Field(None, description="Start from this preset; the file's keys replace its keys.")
    plugins: Files = Field((), description="Python files or packages with your own models, metrics and tags.")
    data: DataConfig = Field(DataConfig(), description="The corpus, or `demo`.")
    base: dict[str, Any] = Field({}, description="Trial settings of every cell.")
    grid: Annotated[tuple[dict[str, Values], ...], BeforeValidator(as_list)] = Field(
        ({},),
        min_length=1,
        description="Trial setting or `data.KEY` -> its values. A list of grids is their union.",
    )
    exclude: Annotated[tuple[dict[str, Values], ...], BeforeValidator(as_list)] = Field(
        (), description="Rules, each of which drops the combinations that have all its values."
    )
    sample: Sample | None = Field(None, description="A number of arms to draw from the grid at random.")
    search: dict[str, Range] = Field({}, description="Trial setting -> a range; one study for each cell.")
    baseline: dict[str, Any] = Field({}, description="The arm that the others are compared with.")
    metrics: Annotated[tuple[str, ...], BeforeValidator(as_list)] = Field(
        DEFAULT_METRICS,
        min_length=1,
        description="Each is computed where it applies. The default adds your own.",
    )
    resources: Resources = Field(Resources(), description="Never part of a result's identity.")
    tracking_uri: str | None = Field(
        None, description="An MLflow URI. Default: MLFLOW_TRACKING_URI, or SQLite in the workspace."
    )
    checkpoint_seconds: float = Field(600, gt=0, description="Between checkpoints inside an epoch.")

    _code: Plugins = PrivateAttr(default_factory=Plugins)

    @property
    def code(self) -> Plugins:
        """The plugins, as they were when the file was loaded."""
        return self._code

    @model_validator(mode="after")
    def _has_code(self, info: ValidationInfo) -> Self:
        self._code = (info.context or {}).get("plugins", self._code)
        return self

    @model_validator(mode="after")
    def _is_within_limits(self) -> Self:
        def sizes(counts: Callable[[str], bool]) -> list[int]:
            return [math.prod(len(grid[name]) for name in filter(counts, grid)) for grid in self.grid]

        if any(map(is_data, chain(*self.grid))) and (variants := sum(sizes(is_data))) > MAX_DATA_VARIANTS:
            raise ValueError(f"the data has {variants:,} variants, past the limit of {MAX_DATA_VARIANTS:,}")
        count = sum(sizes(lambda name: True))
        if self.sample:
            arms = self.sample.arms * (2 if self.baseline else 1)
            count = min(count, arms * max(sizes(REPLICATE_AXES.__contains__)))
        count *= max((space.trials for space in self.search.values()), default=1)
        if count > MAX_COMBINATIONS:
            raise ValueError(f"the grid has {count:,} combinations, past the limit of {MAX_COMBINATIONS:,}")
        return self
