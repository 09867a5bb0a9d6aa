"""What a plan needs of each variant of a sweep's data, and which variants are the same to a cell."""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from search_spaces.file.data_axes import DataChoice
from search_spaces.file.schema import Sweep
from search_spaces.plan.availability import Availability
from search_spaces.plan.expansion import Cell
from trainable.errors import InputError
from trainable.keys import key_of
from trainable.preparation.data_config import DataConfig
from trainable.preparation.evaluation_sets import EvaluationSet
from trainable.preparation.sources import Sources
from trainable.preparation.user_data import Readings
from trainable.progress import Progress
from trainable.store import Store
from trainable.syntax.concept_pairs import describe
from trainable.workspace.cache import cached_method
from trainable.workspace.paths import split_path


@dataclass(frozen=True)
class Facts:
    """Of the data that some cells read."""

    identity: Any  # all that training reads
    evaluations: dict[str, str]  # split or evaluation set -> the name of its outputs
    splits: dict[str, str]  # the same, or `train` -> where the store has it
    scoring: str  # a key of what decides the scores, and not the training


class PlannedData:
    def __init__(self, sources: Sources, store: Store, sweep: Sweep, is_tested: bool) -> None:
        self.sources, self._is_tested = sources, is_tested
        self.sets = {name: EvaluationSet(name, sources) for name in sources.config.evaluations}
        self.due_sets = {name: own for name, own in self.sets.items() if is_tested or not own.is_test}
        self.availability = Availability(sources, store, sweep.metrics, sweep.code.registry, self.sets)

    @cached_method
    def facts(self, heldout: str | None, tag_set: str | None) -> Facts | str:
        """Or why the data cannot serve."""
        if self._corpus_problem:
            return self._corpus_problem
        sources, asked = self.sources, ("val", "test") if self._is_tested else ("val",)
        try:
            identity = sources.training_identity(heldout, tag_set)
            names = {split: sources.evaluation_name(heldout, split) for split in asked}
        except InputError as error:
            return str(error)
        with suppress(InputError):  # an earlier run may have scored it
            names["test"] = sources.evaluation_name(heldout, "test")
        splits = {split: split_path(sources.split_key(heldout, split)) for split in ("train", *names)}
        for name, own in self.sets.items():
            if not own.problem:
                names[name], splits[name] = own.outputs_name, split_path(own.key)
        recall = [describe(sources.pairs(heldout)), str(sources.config.parser)] if heldout else []
        return Facts(identity, names, splits, key_of(names, sources.config.bertscore_model, *recall))

    @cached_method
    def lack_of_boxes(self, model: str) -> str | None:
        try:
            if not self.sources.has_boxes():
                return f"The model {model} needs boxes, and the features have none. Set data.boxes."
        except InputError as error:
            return str(error)
        return None

    @cached_method
    def sets_problem(self, needing_boxes: str | None) -> str | None:
        """It stops a run, but the trials keep their keys, since no training reads a set."""
        for own in self.due_sets.values():
            if problem := own.problem or (needing_boxes and own.lack_of_boxes(needing_boxes)):
                return problem
        return None

    def description(self) -> list[str]:
        return [line for each in (self.sources, *self.sets.values()) for line in each.description()]

    @cached_property
    def _corpus_problem(self) -> str | None:
        """Asked first, so that a broken captions file is read once, and not for each kind of cell."""
        try:
            self.sources.split_key(None, "train")
        except InputError as error:
            return str(error)
        return None


def open_variants(
    configs: Mapping[str, DataConfig], sweep: Sweep, store: Store, progress: Progress, is_tested: bool
) -> dict[str, PlannedData]:
    readings: Readings = {}
    found = {}
    for variant, config in configs.items():
        sides = [
            other.grid_side
            for other in configs.values()
            if (other.backbone, other.images, other.features) == (config.backbone, config.images, None)
        ]
        sources = Sources(config, progress, store, sweep.code.registry.own_tag_sets, sides, readings)
        found[variant] = PlannedData(sources, store, sweep, is_tested)
    return found


def cautions_of_sets(data: Mapping[str, PlannedData]) -> list[str]:
    found = []
    trained_on: dict[Hashable, set[Any]] = {}
    for variant in data.values():
        training = variant.sources.config
        for name, own in variant.sets.items():
            if not own.problem and own.seen_in_training:
                found.append(f"{own.seen_in_training:,} images of the set {name} are also training images.")
            known = trained_on.setdefault((name, own.config.features, training.captions), set())
            known.add(training.features)
            if own.config.features and len(known) > 1:
                found.append(
                    f"The set {name} has the same features for several values of data.features. If those "
                    "come from different models, write a list of grids, and give each its own "
                    f"data.evaluations.{name}.features."
                )
    return found


def merge_alike(
    cells: Sequence[Cell], data: Mapping[str, PlannedData], baseline: Mapping[str, Any]
) -> list[Cell]:
    """Cells whose data differs only in its place, or in what they do not read, are one cell."""
    groups: dict[Hashable, list[Cell]] = {}
    levels: dict[str, set[Any]] = {}
    for cell in cells:
        facts = data[cell.data.variant].facts(cell.settings.heldout, cell.settings.tag_set)
        content = cell.data.variant
        if isinstance(facts, Facts) and {"planning", "tags"}.isdisjoint(cell.searched):
            content = repr((facts.identity, facts.scoring))
        groups.setdefault((cell.identity, content), []).append(cell)
        for name, label in cell.data.labels:
            levels.setdefault(name, set()).add(label)

    def merged(group: list[Cell]) -> Cell:
        kept = max(group, key=lambda cell: sum(baseline.get(name) == own for name, own in cell.data.labels))
        seen = {item for cell in group for item in cell.data.labels}
        # An axis whose every value gives the same cell is one that the cell does not use.
        labels = tuple(
            (name, label)
            for name, label in kept.data.labels
            if len(levels[name]) == 1 or any((name, other) not in seen for other in levels[name])
        )
        combinations = [given for cell in group for given in cell.combinations]
        return replace(kept, data=DataChoice(kept.data.variant, labels), combinations=combinations)

    return [merged(group) if len(group) > 1 else group[0] for group in groups.values()]
