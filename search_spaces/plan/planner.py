"""Works out a sweep's trials and their keys. It holds no state: the same `SweepState` gives the same plan."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from math import prod
from typing import Any

from search_spaces.file.schema import Range, Sweep
from search_spaces.plan.availability import Availability
from search_spaces.plan.expansion import Cell, expand
from search_spaces.plan.format_1 import EarlyStops
from search_spaces.plan.state import SweepState
from search_spaces.plan.trials import Plan, Study, Trial
from trainable.errors import InputError
from trainable.keys import key_of
from trainable.preparation.sources import Sources
from trainable.registry.cells import resolve
from trainable.registry.identity import stage_keys
from trainable.settings.definitions import GATES, STAGES, Settings, Stage, stage_of
from trainable.settings.revisions import REVISED_BY
from trainable.store import Store
from trainable.workspace.cache import cached_method
from trainable.workspace.paths import split_path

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
        sources: Sources,
        store: Store,
        filters: Mapping[str, Sequence[Any]] | None = None,
        test: bool = False,
        command: str = "",
        origin: str = "",
    ) -> None:
        self.sweep, self.sources, self.store, self.filters = sweep, sources, store, filters or {}
        self.command, self.origin = command, origin
        self.splits = ("val", "test") if test else ("val",)
        self.registry, self._early_stops = sweep.code.registry, EarlyStops(store)
        self._plugins = self.registry.to_json()
        self.availability = Availability(sources, store, sweep.metrics, self.registry)
        self._all_cells = _cells(sweep, sources)
        if searched := self.filters.keys() & sweep.search.keys():
            raise InputError(f"--only: {searched.pop()} is searched. Use --set to fix its value.")
        self.cells = [cell for cell in self._all_cells if not filters or cell.matches(filters)]
        if not self.cells:
            raise InputError("--only matches no cell of the sweep. `capsweep plan` lists them.")

    def plan(self, state: SweepState | None = None, whole: bool = False) -> Plan:
        """Of the chosen cells, or the `whole` sweep. Without a `state`, the store is read."""
        sweep, cells = self.sweep, self._all_cells if whole else self.cells
        state, listing = state or SweepState(self.store), _Listing()
        rows = [self._row(cell, state, listing) for cell in cells]
        trials = {
            key: state.trial(trial, **listing.roles[key], **self.availability.of(trial))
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
        )

    @cached_method
    def _trial(self, values: Values) -> Trial:
        return self.trial_of(resolve(dict(values), self.registry))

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
                attempts = [
                    self._attempt(study, _anchor(cell, stage, chosen), n) for n in range(study.budget)
                ]
                listing.studies[study.key] = replace(study, trial_keys=tuple(each.key for each in attempts))
                for number, attempt in enumerate(attempts):
                    listing.add(attempt, root, study=study.key, number=number)
            if not study.is_done or study.best is None:
                settings = cell.settings.used | dict.fromkeys(cell.searched) | dict(chosen)
                row = Trial(key_of("undecided", settings), settings, is_row=True)
                row = replace(row, state="failed") if study.is_done else row
                # Cells that differ in a later stage share a study, whose attempts can be only one cell's row.
                if settings != listing.studies[study.key].settings:
                    listing.add(row, None)
                return row
            chosen += tuple(study.best.values.items())
        row = self._trial((*cell.assigned.items(), *chosen)) if chosen else self._plain_trial(cell)
        listing.add(row, root, is_row=True)
        return row

    @cached_method
    def _study(self, cell: Cell, stage: Stage, chosen: Values) -> Study:
        space: dict[str, Range] = {
            name: self.sweep.search[name] for name in cell.searched if stage_of(name) == stage
        }
        corner = (*_anchor(cell, stage, chosen), *((name, span.extremes[0]) for name, span in space.items()))
        example = self._trial(corner)
        extremes = [example] + [
            self._trial((*corner, (name, value)))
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
        return Study(key, stage, settings, ranges, int(budget), extremes=tuple(extremes))

    def _attempt(self, study: Study, anchor: Values, number: int) -> Trial:
        values = {
            name: span["first"][number] for name, span in study.space.items() if number < len(span["first"])
        }
        if number < len(study.attempts):
            values = study.attempts[number].values
        if len(values) < len(study.space):
            return Trial(_undecided_key(study.key, number), study.settings | values)
        return self._trial((*anchor, *values.items()))

    @cached_method
    def _plain_trial(self, cell: Cell) -> Trial:
        return self.trial_of(cell.settings)

    def trial_of(self, settings: Settings) -> Trial:
        """With its keys, and nothing of its state."""
        needs_boxes = self.registry.models[settings.model].needs_boxes
        data = self._data(settings.heldout, settings.tag_set, settings.model if needs_boxes else None)
        try:
            if isinstance(data, str):
                raise InputError(data)
            (identity, evaluations, splits), is_tested = data, "test" in self.splits
            steering = partial(self.availability.steering, settings.used)
            keys = stage_keys(settings, identity, self._early_stops.model_key, self.registry, steering)
        except InputError as error:
            return Trial(key_of("without data", settings.used), settings.used, problem=str(error))
        return Trial(keys.trial, settings.used, keys.models, evaluations, splits=splits, is_tested=is_tested)

    @cached_method
    def _data(
        self, heldout: str | None, tag_set: str | None, needing_boxes: str | None
    ) -> tuple[Any, dict[str, str], dict[str, str]] | str:
        """What training reads, the evaluations' names and the splits' paths; or why the data cannot serve."""
        if self._corpus_problem:
            return self._corpus_problem
        sources = self.sources
        try:
            identity = sources.training_identity(heldout, tag_set)
            if needing_boxes and not sources.has_boxes():
                return f"The model {needing_boxes} needs boxes, and the features have none. Set data.boxes."
            names = {split: sources.evaluation_name(heldout, split) for split in self.splits}
        except InputError as error:
            return str(error)
        with suppress(InputError):  # an earlier run may have scored it
            names["test"] = sources.evaluation_name(heldout, "test")
        return (
            identity,
            names,
            {split: split_path(sources.split_key(heldout, split)) for split in ("train", *names)},
        )

    @cached_property
    def _corpus_problem(self) -> str | None:
        """Asked first, so that a broken captions file is read once, and not for each kind of cell."""
        try:
            self.sources.split_key(None, "train")
        except InputError as error:
            return str(error)
        return None

    @cached_property
    def _leaks(self) -> dict[str, int]:
        used, counts = {cell.settings.heldout for cell in self._all_cells}, {}
        for name in filter(used.__contains__, self.sweep.data.heldout_splits):
            with suppress(InputError):  # its cells are refused for the same cause
                counts[name] = len(self.sources.spelling(name))
        return {name: count for name, count in counts.items() if count}


def _anchor(cell: Cell, stage: Stage, chosen: Values) -> Values:
    """What all attempts of a study share. Of two values for one setting, the later counts."""
    first_stage = [("self_critical", "none")] * (stage == "train")
    return (*cell.assigned.items(), *chosen, ("seed", cell.first_seed), *first_stage)


@cache
def _undecided_key(study: str, number: int) -> str:
    return key_of("undecided", study, number)


def _cells(sweep: Sweep, sources: Sources) -> list[Cell]:
    """A recipe's cap on regions keeps a detector's best. Of a grid, it would keep only the top rows."""
    if not sources.language.has_words:  # then each character counts as a word
        sweep = sweep.model_copy(update={"base": {"text.max_words": _MOST_CHARACTERS} | sweep.base})
    cells = expand(sweep)
    caps = [cell.settings.regions_max for cell in cells if "regions.max" not in cell.assigned]
    with suppress(InputError):  # the cells are refused for the same cause
        if any(caps) and sources.has_grid_beyond(min(filter(None, caps))):
            return expand(sweep.model_copy(update={"base": {"regions.max": None} | sweep.base}))
    return cells
