"""Draws some of the arms of a sweep's grids, without listing them all."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from itertools import islice
from math import prod
from typing import Any

from search_spaces.file.schema import MAX_COMBINATIONS, Sample
from trainable.errors import InputError
from trainable.keys import key_of
from trainable.settings.definitions import REPLICATE_AXES

Grid = Mapping[str, Sequence[Any]]
Places = tuple[int, tuple[int, ...]]  # a grid's number, and the place of a value on each of its arms' axes


def sampled_grids(
    grids: Sequence[Grid],
    sample: Sample,
    arm_of: Callable[[Grid], Hashable | None],
    baseline: Mapping[str, Any],
) -> list[Grid]:
    """A grid for each drawn arm and for its baseline, with all their replicates, in the file's order.

    `arm_of` identifies the arm of such a grid, and gives None for one that is excluded.
    """
    axes = [{name: own for name, own in grid.items() if name not in REPLICATE_AXES} for grid in grids]
    arms: set[Hashable] = set()
    kept: set[Places] = set()

    def narrowed(number: int, values: Mapping[str, Any]) -> Grid:
        return {**grids[number], **{name: [value] for name, value in values.items()}}

    def keep(number: int, values: Mapping[str, Any]) -> None:
        for other, own in enumerate(axes):  # another grid may add seeds to the same arm
            if own.keys() == axes[number].keys() and all(values[name] in own[name] for name in own):
                kept.add((other, tuple(own[name].index(values[name]) for name in own)))

    for number, values in islice(_shuffled(axes, sample.seed), MAX_COMBINATIONS):
        if (arm := arm_of(narrowed(number, values))) is not None and arm not in arms:
            arms.add(arm)
            keep(number, values)
            if partner := _baseline_of(values, number, axes, baseline):
                keep(*partner)
            if len(arms) == sample.arms:
                break
    else:
        if sum(map(_size, axes)) > MAX_COMBINATIONS:
            raise InputError(
                f"sample: {MAX_COMBINATIONS:,} draws found only {len(arms):,} distinct arms that are not "
                "excluded. Narrow the grid, or ask for fewer arms."
            )
    return [
        narrowed(
            number, {name: own[at] for (name, own), at in zip(axes[number].items(), places, strict=True)}
        )
        for number, places in sorted(kept)
    ]


def _shuffled(grids: Sequence[Grid], seed: int) -> Iterator[tuple[int, dict[str, Any]]]:
    """Fisher and Yates's shuffle, which holds only the places that it has touched."""
    sizes, moved = [*map(_size, grids)], dict[int, int]()
    for drawn in range(total := sum(sizes)):
        chosen = drawn + int(key_of("sample", seed, drawn) + key_of(seed, drawn), 16) % (total - drawn)
        index, moved[chosen] = moved.get(chosen, chosen), moved.get(drawn, drawn)
        number, values = 0, {}
        while index >= sizes[number]:
            index, number = index - sizes[number], number + 1
        for name, own in sorted(grids[number].items()):  # so that the order of the axes does not count
            index, place = divmod(index, len(own))
            values[name] = own[place]
        yield number, values


def _baseline_of(
    values: Mapping[str, Any], number: int, grids: Sequence[Grid], baseline: Mapping[str, Any]
) -> tuple[int, dict[str, Any]] | None:
    """The most similar combination that has the baseline's values, from the arm's own grid if possible."""
    wanted = {**values, **baseline}
    for other in (number, *range(len(grids))):
        grid = grids[other]
        named = grid.keys() & baseline.keys()
        if named and all(baseline[name] in grid[name] for name in named):
            return other, {
                name: wanted[name] if name in wanted and wanted[name] in own else own[0]
                for name, own in grid.items()
            }
    return None


def _size(grid: Grid) -> int:
    return prod(map(len, grid.values()))
