"""What is known of a user's data: its content for one command, and small facts between commands."""

from collections.abc import Callable, Hashable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from trainable.corpus.image_folders import files_below
from trainable.errors import InputError
from trainable.keys import key_of
from trainable.memo import Answer, Memo
from trainable.preparation.data_config import DataConfig
from trainable.provenance import code_digest
from trainable.snapshots import Snapshot

_CHANGED = "changed while this command ran. Run it again."


class DataMemory(Memo):
    """`files` gives `config` with the demo's files filled in, which may first have to be written."""

    def __init__(self, config: DataConfig, files: Callable[[], DataConfig]) -> None:
        super().__init__()
        self._config, self._files = config, files
        self._features_facts: list[tuple[Callable[[], Any], Any]] = []

    def read_text(self, what: Hashable, reader: Callable[[], Answer]) -> Answer:
        """Keys may have been recalled long before the text that they stand for is needed."""

        def read() -> Answer:
            snapshot, content = self._text, reader()
            if snapshot.has_changed():
                raise InputError(f"The captions or the lists of images {_CHANGED}")
            return content

        return self.once(what, read)

    def text_fact(self, question: Hashable, answer: Callable[[], Answer]) -> Answer:
        """A JSON value that follows from the captions and the lists of images."""
        return self.once(question, lambda: self._text.remembered([self._context, question], answer))

    def features_fact(self, question: Hashable, answer: Callable[[], Answer]) -> Answer:
        """One that also follows from the features, the boxes or the photographs."""

        def find() -> Answer:
            found = self._features.remembered(
                [self._context, self._text.state, question], answer, self._confirm
            )
            self._features_facts.append((answer, found))
            return found

        return self.once(question, find)

    def check_features(self) -> None:
        if not self._features.is_settled or self._features.has_changed():
            self._confirm()

    def _confirm(self) -> None:
        """A folder may also hold files that no image uses, and those are free to change."""
        if any(answer() != found for answer, found in self._features_facts):
            raise InputError(f"The features or photographs {_CHANGED}")

    @cached_property
    def _context(self) -> str:
        return key_of(code_digest(), self._config.model_dump(mode="json"))

    @cached_property
    def _text(self) -> Snapshot:
        lists = [path for _, paths in self._config.splits for path in paths]
        return Snapshot(lambda: [*self._files().captions, *lists, *self._config.heldout_splits.values()])

    @cached_property
    def _features(self) -> Snapshot:
        def listing() -> Iterator[str | Path]:
            files = self._files()
            for root in filter(None, [files.features, files.boxes, files.images]):
                yield from files_below(root) if root.is_dir() else [root]

        return Snapshot(listing)
