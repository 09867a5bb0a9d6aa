"""Answers that are worked out once."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from trainable.errors import InputError

Answer = TypeVar("Answer")


class Memo:
    def __init__(self) -> None:
        self._answers: dict[Hashable, Any] = {}

    def once(self, question: Hashable, answer: Callable[[], Answer]) -> Answer:
        """Remembers refusals too, since every cell of a grid asks again."""
        if question not in self._answers:
            try:
                self._answers[question] = answer()
            except InputError as error:
                self._answers[question] = error
        found = self._answers[question]
        if isinstance(found, InputError):
            raise found.with_traceback(None)
        return found  # type: ignore[no-any-return]
