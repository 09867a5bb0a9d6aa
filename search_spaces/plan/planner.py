"""Works out a sweep's trials and their keys. It holds no state: the same `SweepState` gives the same plan."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from math import prod
from typing import Any

from search_spaces.file.data_axes import DataChoice, is_data
from search_spaces.file.schema import Range, Sweep
from search_spaces.plan.expansion import Cell, Expansion
from search_spaces.plan.format_1 import EarlyStops
from search_spaces.plan.labels import label
from search_spaces.plan.planned_data import Facts, PlannedData, cautions_of_sets, merge_alike, open_variants
from search_spaces.plan.state import SweepState
from search_spaces.plan.trials import Plan, Study, Trial
from trainable.errors import InputError
from trainable.keys import key_of
from trainable.progress import SILENT, Progress
from trainable.registry.cells import resolve
from trainable.registry.identity import stage_keys
from trainable.settings.definitions import GATES, STAGES, Settings, Stage, stage_of
from trainable.settings.revisions import REVISED_BY
from trainable.store import Store
from trainable.workspace.cache import cached_method

_DECIDING = (*GATES, *REVISED_BY)
_PREPARED = ("tags", "segmenter", "words.min_count")  # with the gates, those that the data could refuse
_MOST_CHARACTERS = 60
Values = tuple[tuple[str, Any], ...]  # settings and their values, in a form that a cache can hash


@dataclass
class _Listing:
    """A plan's trials and studies, as they are gathered."""

    trials: dict[str, Trial] = field(default_factory=dict)
    studies: dict[str, Study] = field(default_factory=dict)
    roles: dict[str, dict[str, Any]] = field(default_factory=dict)  # what this plan adds to each trial

    def add(self, trial: Trial, search: str | None, **role: Any) -> None:
        self.trials.setdefault(trial.key, trial)
        own = self.roles[trial.key] = role | self.roles.get(trial.key, {})  # the first study to ask keeps it
        if search:
            own["search"] = search


class Planner:
    """Each step of each study plans again, so whatever does not depend on the state is cached."""

    def __init__(
        self,
        sweep: Sweep,
        store: Store,
        filters: Mapping[str, Sequence[Any]] | None = None,
        test: bool = False,
        command: str = "",
        origin: str = "",
        progress: Progress = SILENT,
    ) -> None:
        self.sweep, self.store, self.filters = sweep, store, filters or {}
        self.command, self.origin = command, origin
        self.splits = ("val", "test") if test else ("val",)
        self.registry, self._early_stops = sweep.code.registry, EarlyStops(store)
        self._plugins = self.registry.to_json()
        expansion = Expansion(sweep)
        cells = expansion.cells()
        configs = {cell.data.variant: expansion.axes.variants[cell.data.variant] for cell in cells}
        self.data = open_variants(configs, sweep, store, progress, test)
        if defaults := _data_defaults(cells, self.data):
            cells = expansion.cells(defaults)
        self._all_cells = merge_alike(cells, self.data, sweep.baseline) if len(configs) > 1 else cells
        self._idle_rules = [sweep.exclude[number] for number in expansion.idle_rules]
        self._variants = {
            variant: config.model_dump(mode="json", exclude_defaults=True)
            for variant, config in configs.items()
            if variant
        }
        if searched := self.filters.keys() & sweep.search.keys():
            raise InputError(f"--only: {searched.pop()} is searched. Use --set to fix its value.")
        self.cells = [cell for cell in self._all_cells if not filters or cell.matches(filters)]
        if not self.cells:
            raise InputError("--only matches no cell of the sweep. `capsweep plan` lists them.")
        self.chosen_data = {cell.data.variant: self.data[cell.data.variant] for cell in self.cells}

    def description(self) -> list[str]:
        """What was read of each variant of the chosen cells' data."""
        labels = {cell.data.variant: dict(cell.data.labels) for cell in self.cells}
        lines = []
        for variant, data in self.chosen_data.items():
            if (own := data.description()) and len(self.data) > 1 and labels[variant]:
                own = [f"{label(labels[variant], list(labels[variant]))}:", *(f"  {line}" for line in own)]
            lines += own
        return lines

    def plan(self, state: SweepState | None = None, whole: bool = False) -> Plan:
        """Of the chosen cells, or the `whole` sweep. Without a `state`, the store is read."""
        sweep, cells = self.sweep, self._all_cells if whole else self.cells
        state, listing = state or SweepState(self.store), _Listing()
        rows = [self._row(cell, state, listing) for cell in cells]
        trials = {
            key: state.trial(trial, **listing.roles[key], **self.data[trial.variant].availability.of(trial))
            for key, trial in listing.trials.items()
        }
        extremes = [trial for study in listing.studies.values() for trial in study.extremes]
        axes = [name for grid in sweep.grid for name in grid]
        axes += ["self_critical"] * any(cell.settings.self_critical != "none" for cell in cells)
        return Plan(
            name=sweep.name,
            axes=tuple(dict.fromkeys(axes)),
            searched=tuple(sweep.search),
            baseline=sweep.baseline,
            metrics=sweep.metrics,
            preset=sweep.preset,
            data=sweep.data.model_dump(mode="json", exclude_defaults=True),
            command=self.command,
            trials=tuple(trials.values()),
            rows=tuple(trials.get(row.key, row) for row in rows),
            studies=tuple(listing.studies.values()),
            collapsed=sum(len(cell.combinations) - 1 for cell in cells),
            problems=tuple(dict.fromkeys(t.problem for t in (*extremes, *trials.values()) if t.problem)),
            origin=self.origin,
            leaks=self._leaks,
            plugins=self._plugins,
            variants=self._variants,
            cautions=self._cautions,
        )

    @cached_method
    def _trial(self, values: Values, data: DataChoice) -> Trial:
        return self.trial_of(resolve(dict(values), self.registry), data)

    def _row(self, cell: Cell, state: SweepState, listing: _Listing) -> Trial:
        """Also lists what the row needs: for each stage that has searched settings, a study."""
        chosen: Values = ()
        root = None
        for stage in (stage for stage in STAGES if any(stage_of(name) == stage for name in cell.searched)):
            study = state.study(self._study(cell, stage, chosen))
            if (key := self._early_stops.study_key(study)) != study.key:
                study = state.study(replace(study, key=key))
            root = root or study.key
            if study.key not in listing.studies:
                anchor = _anchor(cell, stage, chosen)
                attempts = [self._attempt(study, anchor, cell.data, n) for n in range(study.budget)]
                listing.studies[study.key] = replace(study, trial_keys=tuple(each.key for each in attempts))
                for number, attempt in enumerate(attempts):
                    listing.add(attempt, root, study=study.key, number=number)
            if not study.is_done or study.best is None:
                settings = cell.settings.used | dict.fromkeys(cell.searched) | dict(chosen)
                settings |= dict(cell.data.labels)
                row = Trial(
                    key_of("undecided", settings),
                    settings,
                    is_row=True,
                    splits=study.extremes[0].splits,
                    variant=cell.data.variant,
                )
                row = replace(row, state="failed") if study.is_done else row
                # Cells that differ in a later stage share a study, whose attempts can be only one cell's row.
                if settings != listing.studies[study.key].settings:
                    listing.add(row, None)
                return row
            chosen += tuple(study.best.values.items())
        row = self._trial((*cell.assigned.items(), *chosen), cell.data) if chosen else self._plain_trial(cell)
        listing.add(row, root, is_row=True)
        return row

    @cached_method
    def _study(self, cell: Cell, stage: Stage, chosen: Values) -> Study:
        space: dict[str, Range] = {
            name: self.sweep.search[name] for name in cell.searched if stage_of(name) == stage
        }
        corner = (*_anchor(cell, stage, chosen), *((name, span.extremes[0]) for name, span in space.items()))
        example = self._trial(corner, cell.data)
        extremes = [example] + [
            self._trial((*corner, (name, value)), cell.data)
            for name, span in space.items()
            if name in (*_DECIDING, *_PREPARED)
            for value in span.extremes
        ]
        # Under another value of these, other settings or another revision would count.
        identities = [
            trial.key if stage == "decode" or not trial.models else trial.models
            for trial in (extremes if space.keys() & set(_DECIDING) else [example])
        ]
        # The budget is not part of the key, so that raising it extends the study.
        ranges = {name: span.model_dump(mode="json", exclude={"trials"}) for name, span in space.items()}
        budget = min(max(span.trials for span in space.values()), prod(span.count for span in space.values()))
        key, settings = key_of("study", *identities, ranges), example.settings | dict.fromkeys(space)
        return Study(
            key, stage, settings, ranges, int(budget), extremes=tuple(extremes), variant=example.variant
        )

    def _attempt(self, study: Study, anchor: Values, data: DataChoice, number: int) -> Trial:
        values = {
            name: span["first"][number] for name, span in study.space.items() if number < len(span["first"])
        }
        if number < len(study.attempts):
            values = study.attempts[number].values
        if len(values) < len(study.space):
            return Trial(_undecided_key(study.key, number), study.settings | values, variant=data.variant)
        return self._trial((*anchor, *values.items()), data)

    @cached_method
    def _plain_trial(self, cell: Cell) -> Trial:
        return self.trial_of(cell.settings, cell.data)

    def trial_of(self, settings: Settings, choice: DataChoice) -> Trial:
        """With its keys, and nothing of its state."""
        data, shown = self.data[choice.variant], settings.used | dict(choice.labels)
        needing_boxes = settings.model if self.registry.models[settings.model].needs_boxes else None
        facts = data.facts(settings.heldout, settings.tag_set)
        try:
            if isinstance(facts, str):
                raise InputError(facts)
            if needing_boxes and (lack := data.lack_of_boxes(needing_boxes)):
                raise InputError(lack)
            steering = partial(data.availability.steering, settings.used)
            keys = stage_keys(settings, facts.identity, self._early_stops.model_key, self.registry, steering)
        except InputError as error:
            return Trial(key_of("without data", shown), shown, problem=str(error), variant=choice.variant)
        is_second = self._is_scored_apart(choice.variant, settings.heldout, settings.tag_set)
        return Trial(
            key_of(keys.trial, facts.scoring) if is_second else keys.trial,
            shown,
            keys.models,
            facts.evaluations,
            splits=facts.splits,
            is_tested="test" in self.splits,
            problem=data.sets_problem(needing_boxes),
            variant=choice.variant,
        )

    @cached_method
    def _is_scored_apart(self, variant: str, heldout: str | None, tag_set: str | None) -> bool:
        """Whether an earlier variant trains the same models and scores them on other data.

        Such cells share their weights, but each needs a trial of its own for its row.
        """
        own = self.data[variant].facts(heldout, tag_set)
        assert isinstance(own, Facts)
        every = (data.facts(heldout, tag_set) for data in self.data.values())
        first = next(each for each in every if isinstance(each, Facts) and each.identity == own.identity)
        return first.scoring != own.scoring

    @cached_property
    def _leaks(self) -> dict[str, int]:
        counts: dict[str, int] = {}
        for variant, name in dict.fromkeys((c.data.variant, c.settings.heldout) for c in self._all_cells):
            if name and name in (sources := self.data[variant].sources).config.heldout_splits:
                with suppress(InputError):  # its cells are refused for the same cause
                    counts[name] = max(counts.get(name, 0), len(sources.spelling(name)))
        return {name: count for name, count in counts.items() if count}

    @cached_property
    def _cautions(self) -> list[str]:
        found = [
            "A rule of exclude matches no cell: "
            + " ".join(f"{name}={','.join(map(str, values))}" for name, values in rule.items())
            + "."
            for rule in self._idle_rules
        ]
        used = {name for cell in self._all_cells for name, _ in cell.data.labels}
        found += [
            f"The axis {name} changes nothing: no cell reads it, or its values are copies of the same data."
            for grid in self.sweep.grid
            for name, values in grid.items()
            if is_data(name) and len(values) > 1 and name not in used
        ]
        return list(dict.fromkeys(found + cautions_of_sets(self.data)))


def _anchor(cell: Cell, stage: Stage, chosen: Values) -> Values:
    """What all attempts of a study share. Of two values for one setting, the later counts."""
    first_stage = [("self_critical", "none")] * (stage == "train")
    return (*cell.assigned.items(), *chosen, ("seed", cell.first_seed), *first_stage)


@cache
def _undecided_key(study: str, number: int) -> str:
    return key_of("undecided", study, number)


def _data_defaults(cells: Sequence[Cell], data: Mapping[str, PlannedData]) -> dict[str, dict[str, Any]]:
    """For the variants of the data that some usual defaults do not suit: the values that replace them."""
    found: dict[str, dict[str, Any]] = {variant: {"regions.max": None} for variant in _uncapped(cells, data)}
    for variant, own in data.items():
        if not own.sources.language.has_words:  # then each character counts as a word
            found.setdefault(variant, {})["text.max_words"] = _MOST_CHARACTERS
    return found


def _uncapped(cells: Sequence[Cell], data: Mapping[str, PlannedData]) -> set[str]:
    """A recipe's cap on regions keeps a detector's best. Of a grid, it would keep only the top rows."""
    caps: dict[str, list[int]] = {}
    for cell in cells:
        if cell.settings.regions_max and "regions.max" not in cell.assigned:
            caps.setdefault(cell.data.variant, []).append(cell.settings.regions_max)
    found = set()
    for variant, own in caps.items():
        with suppress(InputError):  # the cells are refused for the same cause
            if data[variant].sources.has_grid_beyond(min(own)):
                found.add(variant)
    return found
