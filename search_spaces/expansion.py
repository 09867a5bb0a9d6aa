"""From a sweep's grids to its distinct cells."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from search_spaces.schema import Sweep
from trainable.config import Settings
from trainable.recipes import resolve


@dataclass
class Cell:
    assigned: dict[str, Any]  # as the sweep gives them, before the recipe fills in the rest
    settings: Settings  # with the searched ones at their defaults
    first_seed: int  # of the cells that differ only in seed: the one that a study tunes on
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
    """In the file's order. A self-critical cell follows its cross-entropy parent, so both are reported."""
    cells: dict[frozenset[Any], Cell] = {}
    first_seeds: dict[frozenset[Any], int] = {}
    base = {name: value for name, value in sweep.base.items() if name not in sweep.search}
    for grid in sweep.grid:
        for values in product(*grid.values()):
            given = base | dict(zip(grid, values, strict=True))
            has_parent = given.get("self_critical", "none") != "none"
            for assigned in [given | {"self_critical": "none"}, given] if has_parent else [given]:
                settings = resolve(assigned)
                identity = frozenset(settings.used.items())
                if identity not in cells:
                    first_seed = first_seeds.setdefault(identity - {("seed", settings.seed)}, settings.seed)
                    cells[identity] = Cell(assigned, settings, first_seed)
                cells[identity].combinations.append(assigned)
    return list(cells.values())


def _default(name: str) -> Any:
    return "none" if name == "self_critical" else None
