"""Stores what decoding and scoring read of a further evaluation set."""

from contextlib import suppress
from dataclasses import replace

from trainable.errors import InputError
from trainable.keys import key_of
from trainable.preparation.evaluation_sets import WHOLE, EvaluationSet
from trainable.preparation.photograph_archive import write_archive
from trainable.preparation.prepared import Inputs
from trainable.preparation.preparer import Preparer
from trainable.workspace.paths import PHOTOGRAPHS, split_path


class SetPreparer(Preparer):
    _sources: EvaluationSet

    def beside(self, trained: Inputs) -> Inputs:
        """What a trial with these inputs reads for the set."""
        name, archive = self._sources.name, self._archive_path
        return replace(
            trained,
            features=self._features_path,
            splits={"train": trained.splits["train"], name: split_path(self._sources.key)},
            sequences={},
            photographs={name: archive} if archive else {},
        )

    def prepare_set(self) -> None:
        if self._lacks(path := split_path(self._sources.key)):
            self._write_split(None, WHOLE, path)
        if (archive := self._archive_path) and self._lacks(archive):
            with self._store.writing(archive) as file:
                write_archive(file, self._photographs.files(None, WHOLE))
        self.prepare_features()

    @property
    def _archive_path(self) -> str | None:
        if self._scores_photographs and self._sources.is_scored:
            with suppress(InputError):  # the plan has left the metric out
                return f"{PHOTOGRAPHS}/{key_of(self._sources.key, self._photographs.digest(None, WHOLE))}.zip"
        return None
