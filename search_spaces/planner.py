"""Works out a sweep's trials, their keys and their states. It changes nothing."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from math import prod
from typing import Any

from search_spaces.expansion import Cell, expand
from search_spaces.format_1 import EarlyStops
from search_spaces.plan import Plan, Study, Trial, state_of
from search_spaces.schema import Range, Sweep
from trainable.availability import Availability
from trainable.config import GATES, STAGE_OF, STAGES, Settings, Stage
from trainable.errors import InputError
from trainable.identity import data_identity, evaluation_name, stage_keys
from trainable.keys import key_of
from trainable.leases import claimed
from trainable.memo import Memo
from trainable.preparation.prepared import split_path
from trainable.preparation.sources import Sources
from trainable.recipes import resolve
from trainable.records import Record, read_record
from trainable.store import Store

_PREPARED = ("tags", "segmenter", "words.min_count")  # with the gates, those that the data could refuse


class Planner:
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
        self.sweep, self.sources, self.store, self.command = sweep, sources, store, command
        self.origin = origin
        self.splits = ("val", "test") if test else ("val",)
        self.availability = Availability(sources, store, sweep.metrics)
        self._all_cells = _cells(sweep, sources)
        self.filters = filters or {}
        if searched := self.filters.keys() & sweep.search.keys():
            raise InputError(f"--only: {searched.pop()} is searched. Use --set to fix its value.")
        self.cells = [cell for cell in self._all_cells if not filters or cell.matches(filters)]
        if not self.cells:
            raise InputError("--only matches no cell of the sweep. `capsweep plan` lists them.")
        self.forget()

    def forget(self) -> None:
        """Read the store afresh in the next plan."""
        self.claimed = claimed(self.store)
        self.records: dict[str, Record | None] = {}
        self._stored = set(self.store.names("trials"))
        self._early_stops = EarlyStops(self.store)
        self._studies: dict[str, Study] = {}
        # By study: trials at the ends of its ranges, by which data that cannot serve them is refused early.
        self.extremes: dict[str, list[Trial]] = {}
        self._trials: dict[frozenset[Any], Trial] = {}
        # Each step of each study plans again, so a cell that has not moved must cost next to nothing.
        self._memo = Memo()
        # By cell and study: the values asked for so far, and the trials that they give.
        self._attempted: dict[tuple[int, str], tuple[list[dict[str, Any]], list[Trial]]] = {}
        self._problems: dict[str, None] = {}

    def plan(self, whole: bool = False) -> Plan:
        """Of the chosen cells, or the `whole` sweep. A trial is the same object in successive plans."""
        sweep, cells = self.sweep, self._all_cells if whole else self.cells
        axes = [name for grid in sweep.grid for name in grid]
        axes += ["self_critical"] * any(cell.settings.self_critical != "none" for cell in cells)
        plan = Plan(
            name=sweep.name,
            axes=list(dict.fromkeys(axes)),
            searched=list(sweep.search),
            baseline=sweep.baseline,
            metrics=list(sweep.metrics),
            preset=sweep.preset,
            data=sweep.data.model_dump(mode="json", exclude_defaults=True),
            command=self.command,
            origin=self.origin,
            collapsed=sum(len(cell.combinations) - 1 for cell in cells),
            leaks=self._leaks,
        )
        trials: dict[str, Trial] = {}
        studies: dict[str, Study] = {}
        for trial in self._trials.values():
            trial.is_row = False
        for cell in cells:
            row = self._row(cell, trials, studies)
            row.is_row = True
            plan.rows.append(row)
        plan.trials, plan.studies, plan.problems = (
            list(trials.values()),
            list(studies.values()),
            list(self._problems),
        )
        for trial in plan.trials:
            if trial.models:
                if trial.key not in self.records:
                    self.records[trial.key] = (
                        read_record(self.store, trial.key) if trial.key in self._stored else None
                    )
                trial.record = self.records[trial.key]
                trial.state = state_of(trial, self._studies.get(trial.study or ""), self.claimed)
        return plan

    @cached_property
    def _leaks(self) -> dict[str, int]:
        used, counts = {cell.settings.heldout for cell in self._all_cells}, {}
        for name in filter(used.__contains__, self.sweep.data.heldout_splits):
            with suppress(InputError):  # its cells are refused for the same cause
                counts[name] = len(self.sources.spelling(name))
        return {name: count for name, count in counts.items() if count}

    def _row(self, cell: Cell, trials: dict[str, Trial], studies: dict[str, Study]) -> Trial:
        """Also enters what the row needs: for each stage that has searched settings, a study."""
        chosen: dict[str, Any] = {}
        root = None
        for stage, space in self._memo.once(id(cell), partial(self._spaces, cell)).items():
            anchor = cell.assigned | chosen | {"seed": cell.first_seed}
            if stage == "train":
                anchor["self_critical"] = "none"
            study = self._memo.once(
                (id(cell), stage, *chosen.items()), partial(self._study, stage, anchor, space)
            )
            root = root or study.key
            if study.key not in studies:
                studies[study.key] = study
                asked, slot = [attempt.values for attempt in study.attempts], (id(cell), study.key)
                if slot not in self._attempted or self._attempted[slot][0] != asked:
                    self._attempted[slot] = asked, self._attempts(study, anchor, space)
                attempts = self._attempted[slot][1]
                study.trial_keys = [trial.key for trial in attempts]
                for trial in attempts:
                    trials.setdefault(trial.key, trial).search = root
            best = study.best if study.is_done else None
            if best is None:
                row = self._memo.once(
                    (id(cell), "undecided", *chosen.items()), partial(_undecided, cell, chosen)
                )
                row.state = "failed" if study.is_done else "pending"
                if row.settings != study.settings:  # otherwise one of the study's attempts will be the row
                    trials[row.key] = row
                return row
            chosen |= best.values
        row = self._memo.once(
            (id(cell), "row", *chosen.items()),
            lambda: self._trial(resolve(cell.assigned | chosen) if chosen else cell.settings),
        )
        row.search = root or row.search
        return trials.setdefault(row.key, row)

    def _spaces(self, cell: Cell) -> dict[Stage, dict[str, Range]]:
        spaces = {
            stage: {name: self.sweep.search[name] for name in cell.searched if STAGE_OF[name] == stage}
            for stage in STAGES
        }
        return {stage: space for stage, space in spaces.items() if space}

    def _study(self, stage: Stage, anchor: dict[str, Any], space: dict[str, Range]) -> Study:
        corner = {name: span.extremes[0] for name, span in space.items()}
        example = self._trial(resolve(anchor | corner))
        # The budget is not part of the key, so that raising it extends the study.
        ranges = {name: span.model_dump(mode="json", exclude={"trials"}) for name, span in space.items()}
        extremes = [example] + [
            self._trial(resolve(anchor | corner | {name: value}))
            for name, span in space.items()
            if name in (*GATES, *_PREPARED)
            for value in span.extremes
        ]
        # Under another value of a gate, settings that the example drops would count.
        identities = [
            trial.key if stage == "decode" or not trial.models else trial.models
            for trial in (extremes if space.keys() & set(GATES) else [example])
        ]
        key = key_of("study", *identities, ranges)
        if key not in self._studies:
            most = max(span.trials for span in space.values())
            budget = int(min(most, prod(span.count for span in space.values())))
            study = Study(key, stage, example.settings | dict.fromkeys(space), ranges, budget)
            study.read(self.store)
            if (current := self._early_stops.study_key(study)) != key:
                study = replace(study, key=current)
                study.read(self.store)
            self._studies[key] = self._studies[current] = study
            self.extremes[current] = extremes
        return self._studies[key]

    def _attempts(self, study: Study, anchor: dict[str, Any], space: dict[str, Range]) -> list[Trial]:
        attempts = []
        for number in range(study.budget):
            values = {name: span.first[number] for name, span in space.items() if number < len(span.first)}
            if number < len(study.attempts):
                values = study.attempts[number].values
            if len(values) == len(space):
                trial = self._trial(resolve(anchor | values))
            else:
                trial = Trial(key_of("undecided", study.key, number), study.settings | values)
            if trial.study is None:
                trial.study, trial.number = study.key, number
            attempts.append(trial)
        return attempts

    def _trial(self, settings: Settings) -> Trial:
        identity = frozenset(settings.used.items())
        if identity not in self._trials:
            self._trials[identity] = self._new_trial(settings)
        return self._trials[identity]

    def _new_trial(self, settings: Settings) -> Trial:
        signatures, unavailable = self.availability.of(settings)
        try:
            keys = stage_keys(settings, data_identity(self.sources, settings), self._early_stops.model_key)
            evaluations, splits = self._memo.once(
                ("splits", settings.heldout), partial(self._splits, settings.heldout)
            )
        except InputError as error:
            self._problems[str(error)] = None
            return Trial(key_of("without data", settings.used), settings.used, unavailable=unavailable)
        trial = Trial(keys.trial, settings.used, keys.models, evaluations, signatures, unavailable)
        return replace(trial, splits=splits, is_tested="test" in self.splits)

    def _splits(self, heldout: str | None) -> tuple[dict[str, str], dict[str, str]]:
        """Evaluations' names and splits' paths. Sweeps that share a trial may differ in the test split."""
        names = {split: evaluation_name(self.sources, heldout, split) for split in self.splits}
        with suppress(InputError):  # an earlier run may have scored it
            names["test"] = evaluation_name(self.sources, heldout, "test")
        return names, {
            split: split_path(self.sources.split_key(heldout, split)) for split in ("train", *names)
        }


def _cells(sweep: Sweep, sources: Sources) -> list[Cell]:
    """A recipe's cap on regions keeps a detector's best. Of a grid, it would keep only the top rows."""
    cells = expand(sweep)
    caps = [cell.settings.regions_max for cell in cells if "regions.max" not in cell.assigned]
    with suppress(InputError):  # the cells are refused for the same cause
        if any(caps) and sources.has_grid_beyond(min(filter(None, caps))):
            return expand(sweep.model_copy(update={"base": {"regions.max": None} | sweep.base}))
    return cells


def _undecided(cell: Cell, chosen: dict[str, Any]) -> Trial:
    settings = cell.settings.used | dict.fromkeys(cell.searched) | chosen
    return Trial(key_of("undecided", settings), settings)
