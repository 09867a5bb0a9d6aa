"""How library code tells of long work without printing."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")


class Progress:
    """Silent. The command line passes a subclass that draws."""

    def track(self, items: Iterable[Item], label: str, total: int) -> Iterator[Item]:
        """Yield `items`, of which there are `total`, as steps of the work called `label`."""
        yield from items

    def note(self, text: str) -> None:
        """Tell the user one fact, such as how many captions were skipped."""


SILENT = Progress()
