"""From a sweep's grids to its distinct cells."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from search_spaces.file.data_axes import DataAxes, DataChoice, is_data
from search_spaces.file.schema import Sweep
from search_spaces.plan.sampling import Grid, sampled_grids
from trainable.errors import InputError
from trainable.registry.cells import resolve
from trainable.settings.definitions import GATES, REPLICATE_AXES, Settings

_Unseeded = tuple[frozenset[tuple[str, Any]], ...]  # the settings under each value that a search could choose


@dataclass(eq=False)
class Cell:
    assigned: dict[str, Any]  # as the sweep gives them, before the recipe fills in the rest
    settings: Settings  # a searched one has any of its values
    searched: list[str]  # those of the sweep's searched settings that it can use
    first_seed: int  # of the cells that differ only in seed: the one that a study tunes on
    data: DataChoice
    identity: Hashable  # of its settings
    combinations: list[dict[str, Any]] = field(default_factory=list)  # all those that collapsed into it

    def matches(self, filters: Mapping[str, Sequence[Any]]) -> bool:
        return any(
            all(
                given.get(name, self.settings.used.get(name, _default(name))) in values
                for name, values in filters.items()
            )
            for given in self.combinations
        )


def expand(sweep: Sweep) -> list[Cell]:
    return Expansion(sweep).cells()


class Expansion:
    def __init__(self, sweep: Sweep) -> None:
        self._sweep, self.axes = sweep, DataAxes(sweep.data, sweep.grid)
        # Two combinations are one cell only if they agree under every value that a search could choose.
        self._gates = {name: span.extremes for name, span in sweep.search.items() if name in GATES}
        self._base = {name: value for name, value in sweep.base.items() if name not in sweep.search}
        self.idle_rules = dict.fromkeys(range(len(sweep.exclude)))  # those that have dropped nothing
        self._grids: Sequence[Grid] = [self.axes.labelled(grid) for grid in sweep.grid]
        if sweep.sample:
            self._grids = sampled_grids(self._grids, sweep.sample, self._arm_of, sweep.baseline)
            self.idle_rules = {}  # the draws may have missed what a rule is for

    def cells(self, defaults: Mapping[str, dict[str, Any]] | None = None) -> list[Cell]:
        """In the file's order. A self-critical cell follows its cross-entropy parent, so both are reported.

        `defaults` holds, for some variants of the data, values that replace those of the recipes.
        """
        cells: dict[Hashable, Cell] = {}
        first_seeds: dict[Hashable, int] = {}
        for given, data in (each for grid in self._grids for each in self._combinations(grid)):
            given = defaults.get(data.variant, {}) | given if defaults else given
            levels = {name: self.axes.level(data.variant, name) for name in self.axes.names}
            has_parent = given.get("self_critical", "none") != "none" or "self_critical" in self._gates
            for assigned in [given | {"self_critical": "none"}, given] if has_parent else [given]:
                variants = self._variants(assigned)
                settings = max(variants, key=lambda variant: len(variant.used.keys() & assigned.keys()))
                unseeded = _without(variants, ["seed"])
                if (place := (unseeded, settings.seed, data.variant)) not in cells:
                    searched = [
                        name for name in self._sweep.search if any(each.uses(name) for each in variants)
                    ]
                    first_seed = first_seeds.setdefault((unseeded, data.variant), settings.seed)
                    cells[place] = Cell(assigned, settings, searched, first_seed, data, place[:2])
                cells[place].combinations.append(assigned | levels)
        if not cells:
            raise InputError("exclude drops every cell of the grid.")
        return list(cells.values())

    def _combinations(self, grid: Grid) -> Iterator[tuple[dict[str, Any], DataChoice]]:
        """The settings and the data of each that is not excluded."""
        of_data = [name for name in grid if is_data(name)]
        for values in product(*grid.values()):
            given = self._base | dict(zip(grid, values, strict=True))
            if not any([self._drops(number, given) for number in range(len(self._sweep.exclude))]):  # noqa: C419
                yield given, self.axes.choose(tuple((name, given.pop(name)) for name in of_data))

    def _drops(self, number: int, given: Mapping[str, Any]) -> bool:
        """What is given is looked at first, so that a rule can drop a combination that is no valid cell."""

        def implied(name: str) -> Any:
            if is_data(name):
                data = self.axes.choose(tuple(item for item in given.items() if is_data(item[0])))
                return self.axes.level(data.variant, name)
            settings = {name: value for name, value in given.items() if not is_data(name)}
            return resolve(settings, self._sweep.code.registry).used.get(name, _default(name))

        rule = self._sweep.exclude[number]
        drops = all(given[name] in rule[name] for name in rule if name in given) and all(
            implied(name) in rule[name] for name in rule if name not in given
        )
        if drops:
            self.idle_rules.pop(number, None)
        return drops

    def _variants(self, assigned: dict[str, Any]) -> list[Settings]:
        free = {name: values for name, values in self._gates.items() if name not in assigned}
        return [
            resolve(assigned | dict(zip(free, values, strict=True)), self._sweep.code.registry)
            for values in product(*free.values())
        ]

    def _arm_of(self, grid: Grid) -> Hashable | None:
        for given, data in self._combinations(grid):
            return _without(self._variants(given), REPLICATE_AXES), data.labels
        return None


def _without(variants: Sequence[Settings], names: Sequence[str]) -> _Unseeded:
    return tuple(frozenset((variant.used | dict.fromkeys(names)).items()) for variant in variants)


def _default(name: str) -> Any:
    return "none" if name == "self_critical" else None
