"""What parsers and supertaggers share: batching, and memory of what they have seen."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Generic, TypeVar

from trainable.errors import InputError
from trainable.syntax.annotators.isolation import isolated

Words = tuple[str, ...]
Result = TypeVar("Result")

BATCH_SENTENCES = 1000
MAX_WORDS = 250  # counted after tokenising; parsing takes cubic time


def batches(sentences: Iterable[Words]) -> list[list[Words]]:
    """The distinct sentences, shortest first, so that a batch holds next to no padding.

    The order of `sentences` does not count, and leaving whole batches out leaves the others as they are.
    """
    ordered = sorted(set(sentences), key=lambda words: (len(words), words))
    if ordered and len(ordered[-1]) > MAX_WORDS:
        raise InputError(
            f"The caption '{' '.join(ordered[-1][:8])} ...' has {len(ordered[-1]):,} words, and at most "
            f"{MAX_WORDS} can be tagged. Shorten or remove it."
        )
    return [ordered[start : start + BATCH_SENTENCES] for start in range(0, len(ordered), BATCH_SENTENCES)]


class Annotator(ABC, Generic[Result]):
    def __init__(self, for_empty: Result) -> None:
        self._known: dict[Words, Result] = {(): for_empty}

    def annotate(self, sentences: Sequence[Sequence[str]]) -> list[Result]:
        """One result for each sentence. The model sees each distinct sentence once in this object's life."""
        wanted = [tuple(words) for words in sentences]
        for batch in batches(words for words in wanted if words not in self._known):
            self._known.update(zip(batch, self.annotate_batch(batch), strict=True))
        return [self._known[words] for words in wanted]

    def annotate_batch(self, batch: Sequence[Words]) -> list[Result]:
        """Results for sentences that are not empty, without remembering them."""
        with isolated():
            return self._predict(batch)

    @abstractmethod
    def _predict(self, batch: Sequence[Words]) -> list[Result]: ...
