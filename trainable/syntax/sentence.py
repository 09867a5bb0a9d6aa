"""A parsed caption."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Sentence:
    """Universal Dependencies annotations, one of each for every word."""

    words: tuple[str, ...]
    lemmas: tuple[str, ...]
    upos: tuple[str, ...]
    heads: tuple[int, ...]  # counted from 1; the root has 0
    deprels: tuple[str, ...]

    @property
    def text(self) -> str:
        return " ".join(self.words)


EMPTY = Sentence((), (), (), (), ())
