"""Finds the photographs that metrics read, and tells which version of them a score came from."""

from collections.abc import Iterator
from pathlib import Path

from trainable.errors import InputError
from trainable.preparation.sources import Sources
from trainable.workspace.cache import cached_method
from trainable.workspace.digests import digest_files


class MetricPhotographs:
    def __init__(self, sources: Sources) -> None:
        self._sources = sources

    @cached_method
    def digest(self, heldout: str | None, *splits: str) -> str:
        files = [path for split in splits for _, path in self.files(heldout, split)]
        return digest_files(files, self._sources.progress)

    def files(self, heldout: str | None, split: str) -> Iterator[tuple[str, Path]]:
        """The id and the file of each image that the split may hold."""
        if not self._sources.config.images:
            raise InputError("A metric reads the photographs. Name their folder under data.images.")
        images = self._sources.pool(heldout, split)
        return zip((image.id for image in images), self._sources.photographs(images), strict=True)
