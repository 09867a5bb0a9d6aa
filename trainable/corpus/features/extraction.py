"""Extracts each photograph once, and keeps its features in the workspace under the digest of its content."""

import hashlib
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from trainable.corpus.captions import CaptionedImage
from trainable.corpus.features.backbone import Backbone, cells_as_regions
from trainable.corpus.features.photographs import broken_error, check_photographs
from trainable.corpus.features.regions import ImageRegions, check_values, half_precision
from trainable.errors import DamagedError, InputError
from trainable.keys import KEY_PATTERN, key_of
from trainable.progress import Progress
from trainable.store import Store
from trainable.workspace.digests import CHANGED, file_digests
from trainable.workspace.paths import extracted_folder

# In a folder, each batch is saved. On S3 that would be two slow requests for a moment of a GPU's work.
_REMOTE_SHARD_SECONDS, _REMOTE_SHARD_BYTES = 2.0, 1 << 26
_INDEX_READERS = 8  # on S3, each index is a request
_NOTED_AT_ONCE = 3


class Extraction:
    """One pass through the network also serves `other_sides`, the further grid sides that a sweep needs."""

    def __init__(self, backbone: Backbone, store: Store, other_sides: Collection[int | None] = ()) -> None:
        self._backbone, self._store = backbone, store
        self._sides = list(dict.fromkeys([backbone.grid_side, *other_sides]))

    def read(self, images: Sequence[CaptionedImage], progress: Progress) -> Iterator[ImageRegions]:
        paths = self._backbone.files(images)
        awaited: dict[str, list[tuple[str, Path]]] = {}  # by digest: copies of a photograph are one
        for image, path, digest in zip(images, paths, file_digests(paths, progress), strict=True):
            awaited.setdefault(digest, []).append((image.id, path))
        shards = [_Shards(self._store, self._backbone, side) for side in self._sides]
        for _ in range(2):  # damage comes to light only when a shard is read
            self._extract({digest: copies[0][1] for digest, copies in awaited.items()}, shards, progress)
            stored = progress.track(shards[0].read(set(awaited)), "Gathering features", len(awaited))
            for digest, features in stored:
                yield from (cells_as_regions(name, features, path) for name, path in awaited.pop(digest))
            if not awaited:
                return
        raise self._store.damaged(shards[0].folder, "what was just written cannot be read")

    def check(self, images: Sequence[CaptionedImage], progress: Progress) -> None:
        """Refuse the photographs that `read` would find broken."""
        paths, held = self._backbone.files(images), self._viewed_shards().held()
        digests = file_digests(paths, progress)
        check_photographs(
            [path for path, own in zip(paths, digests, strict=True) if own not in held], progress
        )

    def kept_shape(self) -> list[int] | None:
        """Regions and width, once any photograph has been extracted."""
        shards = self._viewed_shards()
        return next((list(features.shape) for _, features in shards.read(shards.held())), None)

    def _viewed_shards(self) -> "_Shards":
        """For a plan, which writes nothing."""
        return _Shards(self._store, self._backbone, self._backbone.grid_side, repairs=False)

    def _extract(self, wanted: Mapping[str, Path], shards: Sequence["_Shards"], progress: Progress) -> None:
        """Goes on past a broken photograph, so that one run names them all."""
        held = [own.held() for own in shards]
        new = {digest: path for digest, path in wanted.items() if digest not in held[0]}
        progress.note(
            f"{self._backbone.name}: {len(new):,} photographs to extract, "
            f"{len(wanted) - len(new):,} already extracted."
        )
        if not new:
            return
        broken: list[InputError] = []
        grids = progress.track(
            self._backbone.grids(list(new.values()), self._sides), "Extracting features", len(new)
        )
        with ExitStack() as saving:
            for own in shards:
                saving.enter_context(own)
            for number, ((digest, path), found) in enumerate(zip(new.items(), grids, strict=True), 1):
                if isinstance(found, InputError):
                    broken.append(found)
                    if len(broken) <= _NOTED_AT_ONCE:
                        progress.note(f"{found} The others are extracted and kept meanwhile.")
                else:
                    _confirm(path, digest)
                    for own, digests, features in zip(shards, held, found, strict=True):
                        if digest not in digests:
                            check_values(str(path), features)
                            own.add(digest, half_precision(features))
                if number % self._backbone.batch_size == 0:
                    for own in shards:
                        own.end_batch()
        if broken:
            raise broken_error(broken)


def _confirm(path: Path, digest: str) -> None:
    """Features that were kept under an earlier content's digest would be wrong in every later run."""
    with suppress(OSError), path.open("rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() == digest:
            return
    raise InputError(f"The photograph {path} {CHANGED}")


class _Shards:
    """KEY.npz holds some photographs' digests and features. KEY.json lists the digests, to be read alone.

    Files are only added, and each is named after its digests, so drivers need not take turns.
    """

    def __init__(self, store: Store, backbone: Backbone, grid_side: int | None, repairs: bool = True) -> None:
        self._store, self._backbone, self._repairs = store, backbone.pooled_to(grid_side), repairs
        self._identity = self._backbone.identity()
        self.folder = extracted_folder(self._identity)
        self._unsaved: dict[str, NDArray[np.float16]] = {}
        self._saved_at = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._save()

    def held(self) -> set[str]:
        return {digest for digests in self._indexes().values() for digest in digests}

    def read(self, wanted: set[str]) -> Iterator[tuple[str, NDArray[np.float16]]]:
        """Each of `wanted` that is held whole, which is taken out of the set."""
        for key, digests in self._indexes().items():
            if not wanted.isdisjoint(digests) and (arrays := self._arrays(key)):
                for digest, features in zip(digests, arrays["features"], strict=True):
                    if digest in wanted:
                        wanted.remove(digest)
                        yield digest, features

    def add(self, digest: str, features: NDArray[np.float16]) -> None:
        self._unsaved[digest] = features

    def end_batch(self) -> None:
        is_full = sum(features.nbytes for features in self._unsaved.values()) >= _REMOTE_SHARD_BYTES
        if not self._store.is_remote or is_full or time.monotonic() - self._saved_at >= _REMOTE_SHARD_SECONDS:
            self._save()

    def _save(self) -> None:
        unsaved, self._unsaved = self._unsaved, {}
        if not unsaved:
            return
        if self._backbone.identity() != self._identity:
            raise InputError(f"The backbone {self._backbone.name} {CHANGED}")
        digests = list(unsaved)
        stem = f"{self.folder}/{key_of(digests)}"
        arrays = {"digests": np.array(digests, "S"), "features": np.stack(list(unsaved.values()))}
        self._store.write_arrays(f"{stem}.npz", arrays)
        self._store.write_json(f"{stem}.json", digests)
        self._saved_at = time.monotonic()

    def _indexes(self) -> dict[str, list[str]]:
        stems = (name.removesuffix(".npz") for name in self._store.names(self.folder))
        keys = list(filter(KEY_PATTERN.fullmatch, stems))
        with ThreadPoolExecutor(_INDEX_READERS) as threads:
            return dict(zip(keys, threads.map(self._index, keys), strict=True))

    def _index(self, key: str) -> list[str]:
        with suppress(ValueError):  # damage, or a number that no key can hold
            listed: list[str] = self._store.read_json(f"{self.folder}/{key}.json", must_exist=True)
            if key_of(listed) == key:
                return listed
        if (arrays := self._arrays(key)) is None:
            return []
        if self._repairs:
            self._store.write_json(f"{self.folder}/{key}.json", _digests_of(arrays))
        return _digests_of(arrays)

    def _arrays(self, key: str) -> dict[str, NDArray[Any]] | None:
        """A damaged shard is deleted, and its photographs then count as new."""
        with suppress(DamagedError, KeyError):
            arrays = self._store.read_arrays(f"{self.folder}/{key}.npz")
            if key_of(digests := _digests_of(arrays)) == key and len(arrays["features"]) == len(digests):
                return arrays
        for suffix in ("npz", "json") * self._repairs:
            self._store.delete(f"{self.folder}/{key}.{suffix}")
        return None


def _digests_of(arrays: Mapping[str, NDArray[Any]]) -> list[str]:
    return [digest.decode() for digest in arrays["digests"]]
