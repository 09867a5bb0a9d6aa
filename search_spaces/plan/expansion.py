"""From a sweep's grids to its distinct cells."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from search_spaces.file.schema import Sweep
from trainable.registry.cells import resolve
from trainable.settings.definitions import GATES, Settings


@dataclass(eq=False)
class Cell:
    assigned: dict[str, Any]  # as the sweep gives them, before the recipe fills in the rest
    settings: Settings  # a searched one has any of its values
    searched: list[str]  # those of the sweep's searched settings that it can use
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
    cells: dict[Hashable, Cell] = {}
    first_seeds: dict[Hashable, int] = {}
    # Two combinations are one cell only if they are the same under every value that a search could choose.
    gates = {name: span.extremes for name, span in sweep.search.items() if name in GATES}
    base = {name: value for name, value in sweep.base.items() if name not in sweep.search}
    for grid in sweep.grid:
        for values in product(*grid.values()):
            given = base | dict(zip(grid, values, strict=True))
            has_parent = given.get("self_critical", "none") != "none" or "self_critical" in gates
            for assigned in [given | {"self_critical": "none"}, given] if has_parent else [given]:
                free = {name: values for name, values in gates.items() if name not in assigned}
                variants = [
                    resolve(assigned | dict(zip(free, values, strict=True)), sweep.code.registry)
                    for values in product(*free.values())
                ]
                settings = max(variants, key=lambda variant: len(variant.used.keys() & assigned.keys()))
                unseeded = tuple(frozenset((variant.used | {"seed": None}).items()) for variant in variants)
                if (identity := (unseeded, settings.seed)) not in cells:
                    searched = [
                        name for name in sweep.search if any(variant.uses(name) for variant in variants)
                    ]
                    cells[identity] = Cell(
                        assigned, settings, searched, first_seeds.setdefault(unseeded, settings.seed)
                    )
                cells[identity].combinations.append(assigned)
    return list(cells.values())


def _default(name: str) -> Any:
    return "none" if name == "self_critical" else None
