"""A user's data, read lazily, and the digests that say which version of it a result came from."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from trainable.corpus.backbone import Backbone
from trainable.corpus.captions import CaptionedImage, images_by_name, read_captions
from trainable.corpus.demo import DEMO_REVISION, write_demo
from trainable.corpus.feature_sources import FeatureSource, open_features
from trainable.corpus.image_ids import some_of
from trainable.corpus.splits import SPLITS, Corpus, assign_splits, read_published_splits
from trainable.digests import digest_files
from trainable.errors import InputError
from trainable.keys import key_of
from trainable.preparation.data_config import DataConfig
from trainable.progress import SILENT, Progress
from trainable.store import Store, node_cache
from trainable.syntax.concept_pairs import HELDOUT_SETS, ConceptPair, describe, resolve_pairs
from trainable.syntax.sources import SyntaxSources

FEATURES_REVISION = 1
Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Pool:
    """The images of a split or, for a split made by holding pairs out, those that it is chosen from."""

    images: list[CaptionedImage]
    key: str  # of the split's ids and captions


class Sources:
    """Nothing here parses a caption, extracts a feature or writes to the workspace."""

    def __init__(self, config: DataConfig, progress: Progress = SILENT) -> None:
        self.config, self.progress = config, progress
        self._answers: dict[Hashable, Any] = {}

    @property
    def corpus(self) -> Corpus:
        lists = dict(self.config.splits)
        return self._once("corpus", lambda: assign_splits(self._images, lists))

    @property
    def features(self) -> FeatureSource:
        return self._once("features", self._open_features)

    @cached_property
    def syntax(self) -> SyntaxSources:
        return SyntaxSources(self.config.parser, self.config.ccg, self._files.annotations)

    @cached_property
    def all_images(self) -> list[CaptionedImage]:
        """Every image that any cell could read."""
        names = (None, *self.config.heldout_splits)
        pools = [self.pool(heldout, split) for heldout in names for split in SPLITS]
        images = {image.id: image for pool in pools for image in pool.images}
        return [images[name] for name in sorted(images)]

    def pairs(self, heldout: str | None) -> tuple[ConceptPair, ...]:
        if heldout is None:
            return ()
        if heldout not in self.config.pairs and heldout not in HELDOUT_SETS:
            known = ", ".join([*HELDOUT_SETS, *self.config.pairs])
            raise InputError(f"heldout: '{heldout}' is none of {known}. Define it under data.pairs.")
        names = self.config.pairs.get(heldout, [heldout])
        return self._once(("pairs", heldout), lambda: resolve_pairs(names, self.config.synonyms))

    def is_derived(self, heldout: str | None) -> bool:
        """Whether the splits come from parsing the captions."""
        return heldout is not None and heldout not in self.config.heldout_splits

    def pool(self, heldout: str | None, split: str) -> Pool:
        return self._once(("pool", heldout, split), lambda: self._pool(heldout, split))

    def tags_identity(self, tag_set: str) -> str:
        return self._once(("tags", tag_set), lambda: self.syntax.identity(tag_set))

    def features_identity(self, heldout: str | None, splits: Sequence[str]) -> str:
        """Covers only the files that hold these splits' features."""

        def digest() -> str:
            images = {image.id: image for split in splits for image in self.pool(heldout, split).images}
            return self.digest_features([images[name] for name in sorted(images)])

        return self._once(("features", heldout, *splits), digest)

    def digest_features(self, images: Sequence[CaptionedImage]) -> str:
        if self.config.demo:
            return self.demo_key  # the bytes of an HDF5 file vary with the library that wrote it
        extractor = None
        if self.config.features is None:
            name = self.config.backbone
            extractor = [None if Path(name).is_absolute() else name, self.config.grid_side]
        sizes = [image.size for image in images] if extractor is None else None  # they scale pixel boxes
        digest = digest_files(self.features.files(images), self.progress)
        return key_of(FEATURES_REVISION, extractor, sizes, digest)

    def has_boxes(self) -> bool:
        return self._once("boxes", lambda: self.features.has_boxes())

    @property
    def demo_key(self) -> str:
        assert self.config.demo
        return key_of("demo", DEMO_REVISION, self.config.demo.images, self.config.demo.seed)

    @cached_property
    def _files(self) -> DataConfig:
        demo = self.config.demo
        if demo is None:
            return self.config
        folder = Store(node_cache() / "demo").ensure_folder(
            self.demo_key, lambda folder: write_demo(folder, demo.images, demo.seed)
        )
        return DataConfig(
            captions=(folder / "captions.json",),
            features=folder / "features.h5",
            annotations=(folder / "annotations.conllu",),
        )

    @property
    def _images(self) -> list[CaptionedImage]:
        if not self._files.captions:
            raise InputError("data.captions is not set. Name your captions file, or use `data: demo`.")
        return self._once("captions", lambda: read_captions(self._files.captions))

    def _open_features(self) -> FeatureSource:
        files = self._files
        if files.features:
            return open_features(files.features, files.boxes, files.images)
        if files.images:
            return Backbone(files.images, files.backbone, files.grid_side)
        raise InputError("Neither data.features nor data.images is set. Name one of them.")

    def _pool(self, heldout: str | None, split: str) -> Pool:
        if self.is_derived(heldout):
            pools = [self.pool(None, name) for name in (["val", "test"] if split == "test" else ["train"])]
            rule = [describe(self.pairs(heldout)), self.tags_identity("parse")]
            images = sorted((image for pool in pools for image in pool.images), key=lambda image: image.id)
            return Pool(images, key_of(split, rule, [pool.key for pool in pools]))
        images = self.corpus.splits[split] if heldout is None else self._published(heldout)[split]
        return Pool(images, key_of([(image.id, image.captions) for image in images]))

    def _published(self, heldout: str) -> dict[str, list[CaptionedImage]]:
        def read() -> dict[str, list[CaptionedImage]]:
            path, known = self.config.heldout_splits[heldout], images_by_name(self._images)
            listed = read_published_splits(path)
            if missing := [name for names in listed.values() for name in names if name not in known]:
                raise InputError(f"{path} lists images that have no captions: {some_of(missing)}.")
            train, val, test = (set(listed[split]) for split in SPLITS)
            if shared := (train & val) | (train & test) | (val & test):
                raise InputError(f"{path}: the splits overlap in {some_of(sorted(shared))}.")
            if not train or not val:
                raise InputError(f"{path} lists no training images, or no validation images.")
            return {
                split: [replace(known[name], split=split) for name in sorted(listed[split])]
                for split in SPLITS
            }

        return self._once(("published", heldout), read)

    def _once(self, question: Hashable, answer: Callable[[], Answer]) -> Answer:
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
