"""The keys that say which version of a user's data a result came from, and the counts that a plan needs.

They are remembered between commands, so that a plan reads no file that is untouched.
"""

from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any

from trainable.corpus.captions import CaptionedImage
from trainable.corpus.features.extraction import Extraction
from trainable.corpus.features.feature_store import checked_regions
from trainable.corpus.features.photographs import check_photographs
from trainable.corpus.features.regions import SAMPLED_IMAGES, FeatureSource, ImageRegions, are_grid_cells
from trainable.corpus.image_folders import files_below
from trainable.corpus.splits import SPLITS
from trainable.errors import DamagedError, InputError
from trainable.keys import key_of
from trainable.preparation.data_config import DataConfig
from trainable.preparation.description import describe_features, describe_splits
from trainable.preparation.prepared import read_split
from trainable.preparation.user_data import Readings, UserData
from trainable.progress import SILENT, Progress
from trainable.settings.estimates import CorpusShape, shape_of
from trainable.store import Store
from trainable.syntax.concept_pairs import describe
from trainable.syntax.sources import SyntaxSources
from trainable.syntax.spelled_pairs import images_spelling
from trainable.syntax.tag_sets import TagSet
from trainable.text.language import Language, language_of
from trainable.text.tokenizer import tokenizer_revisions
from trainable.workspace.cache import Answer, Stamps, cached_method, remembered
from trainable.workspace.digests import CHANGED, digest_files
from trainable.workspace.paths import SWEEPS, features_path, split_path

FEATURES_REVISION = 1
_USUAL_GRID_SIDE = 7


class Sources(UserData):
    """`grid_sides` are those that the sweep's other variants of the data pool the same backbone to."""

    def __init__(
        self,
        config: DataConfig,
        progress: Progress = SILENT,
        store: Store | None = None,
        own_tag_sets: tuple[TagSet, ...] = (),
        grid_sides: Collection[int | None] = (),
        readings: Readings | None = None,
    ) -> None:
        super().__init__(config, progress, readings)
        self._own_tag_sets = own_tag_sets
        self._store, self._grid_sides = store, grid_sides
        self._features_facts: list[tuple[Callable[[], Any], Any]] = []

    @cached_property
    def language(self) -> Language:
        def find() -> dict[str, Any]:
            captions = (caption for image in self.pool(None, "train") for caption in image.captions)
            return asdict(language_of(captions, self.config.language))

        try:
            return Language(**self._text_fact("language", find))
        except InputError:  # the cells are refused for the same cause
            return Language()

    @cached_property
    def syntax(self) -> SyntaxSources:
        config = self.config
        return SyntaxSources(
            config.parser, config.ccg, self._files.annotations, self._own_tag_sets, self.language
        )

    def training_identity(self, heldout: str | None, tag_set: str | None) -> list[str | None]:
        """All that training reads."""
        self.pairs(heldout)
        splits = ("train", "val")
        keys = [
            *(self.split_key(heldout, split) for split in splits),
            self.features_identity(heldout, splits),
        ]
        return [*keys, tag_set and self.tags_identity(tag_set)]

    def evaluation_name(self, heldout: str | None, split: str) -> str:
        """Names a trial's outputs on a split. Its key covers the validation data, but not the test data."""
        if split == "val":
            return split
        if not self._text_fact(("size", heldout, split), lambda: len(self.pool(heldout, split))):
            raise InputError("There is no test split. List its images under data.splits.test.")
        return f"{split}-{key_of(self.split_key(heldout, split), self.features_identity(heldout, (split,)))}"

    @cached_method
    def split_key(self, heldout: str | None, split: str) -> str:
        """Of the split's ids and captions."""
        key, share = self._whole_key(heldout, split), self.config.train_share
        return key_of(key, "share", share) if split == "train" and share < 1 else key

    @cached_method
    def _whole_key(self, heldout: str | None, split: str) -> str:
        if not self.is_derived(heldout):
            return self._text_fact(
                ("key", heldout, split),
                lambda: _key_of_images(self.pool(heldout, split), self.config.language),
            )
        keys = [self._whole_key(*part) for part in self._parts(heldout, split)]
        by_parse = key_of(split, [describe(self.pairs(heldout)), self.tags_identity("parse")], keys)
        if split != "train" or self._had_no_leak(heldout, by_parse):
            return by_parse
        return key_of(by_parse, self.spelling(heldout))

    @cached_method
    def tags_identity(self, tag_set: str) -> str:
        return self.syntax.identity(tag_set)

    @cached_method
    def features_identity(self, heldout: str | None, splits: tuple[str, ...]) -> str:
        """Covers only the files that hold these splits' features."""
        parts = sorted({part for split in splits for part in self._parts(heldout, split)})
        key = self._features_fact(("features", *parts), lambda: self._digest_features(self._union(parts)))
        return self._with_backbone(key)

    @cached_property
    def features_key(self) -> str:
        """Of all images' features."""

        def key() -> str:
            return key_of(self._digest_features(self.all_images), [image.id for image in self.all_images])

        return self._with_backbone(self._features_fact("features key", key))

    def feature_source(self, store: Store) -> FeatureSource:
        """`store` keeps what a backbone extracts."""
        return Extraction(self.backbone, store, self._grid_sides) if self.backbone else self._imported

    def verify_features(self) -> None:
        """Refuse what preparing them would refuse. It reads them all, once, and so is for `plan` alone."""

        def verify() -> bool:
            images = self.all_images
            if not self.backbone:
                found = checked_regions(self._imported.read(images, SILENT), images)
                deque(self.progress.track(found, "Checking features", len(images)), maxlen=0)
            elif self._store:
                Extraction(self.backbone, self._store).check(images, self.progress)
            else:
                check_photographs(self.photographs(images), self.progress)
            self.check_features()
            return True

        if self.config.demo or (self._store and self._store.exists(features_path(self.features_key))):
            return
        if self.backbone:
            self.backbone.check()
        remembered(["verified", self.features_key], verify)

    def check_features(self) -> None:
        """After reading them, so that they are never stored under the keys of an earlier version."""
        if not self._feature_files.is_settled or self._feature_files.has_changed():
            self._confirm_features()
        if self.backbone and self.backbone.identity() != self._backbone_identity:
            raise InputError(f"The backbone {self.config.backbone} {CHANGED}")

    @property
    def skipped(self) -> list[int]:
        """How many images, and how many captions, are in no split."""
        return self._text_fact(
            "skipped", lambda: [self._corpus.skipped_images, self._corpus.skipped_captions]
        )

    @property
    def shape(self) -> CorpusShape:
        def find() -> dict[str, Any]:
            return asdict(shape_of([image.captions for image in self.pool(None, "train")]))

        shape = CorpusShape(**self._text_fact("shape", find))
        shape = replace(shape, captions=max(1, round(shape.captions * self.config.train_share)))
        with suppress(InputError):  # the cells are refused for the same cause
            if shapes := self._feature_shapes():
                return replace(
                    shape, regions=round(fmean(own[0] for own in shapes)), feature_width=shapes[0][1]
                )
        return (
            replace(shape, regions=(self.config.grid_side or _USUAL_GRID_SIDE) ** 2)
            if self.backbone
            else shape
        )

    def description(self) -> list[str]:
        """What was read, as lines to print. What cannot be read has none, since the plan says why."""

        def counts() -> dict[str, list[int]]:
            pools = {split: self.pool(None, split) for split in SPLITS}
            pools["train"] = self.share_of(pools["train"])
            return {split: [len(image.captions) for image in images] for split, images in pools.items()}

        lines = []
        with suppress(InputError):
            question = ("description", self.config.train_share)
            lines.append(self._text_fact(question, lambda: describe_splits(counts())))
            backbone = self.backbone.name if self.backbone else None
            lines.append(describe_features(self._feature_shapes(), backbone, self._holds_boxes()))
        return lines

    @cached_method
    def spelling(self, heldout: str | None) -> list[str]:
        """The ids of the images of the training pool whose captions spell one of the set's pairs."""

        def find() -> list[str]:
            captions = {image.id: image.captions for image in self.pool(heldout, "train")}
            return images_spelling(self.pairs(heldout), captions)

        return self._text_fact(("spelling", heldout), find)

    @cached_method
    def has_boxes(self) -> bool:
        """For a model that reads them. Boxes whose geometry would have to be guessed are refused."""

        def check() -> bool:
            self._imported.check_geometry(self.all_images)
            return True

        return self._holds_boxes() and (bool(self.backbone) or self._features_fact("geometry", check))

    def has_grid_beyond(self, regions: int) -> bool:
        """Whether the features are the cells of a grid, of which an image may have more than `regions`."""

        def find() -> bool:
            sample = self._sample()
            counts = {len(each.features) for each in sample}
            return are_grid_cells(sample) and (len(counts) > 1 or max(counts) > regions)

        if self.config.demo or self.backbone:
            return not self.config.demo
        return self._features_fact(("grid", regions), find)

    def _holds_boxes(self) -> bool:
        return bool(self.backbone) or self._features_fact("boxes", lambda: self._imported.has_boxes())

    def _sample(self) -> list[ImageRegions]:
        training = self.pool(None, "train")
        return list(islice(checked_regions(self._imported.read(training, SILENT), training), SAMPLED_IMAGES))

    @cached_method
    def _feature_shapes(self) -> Sequence[Sequence[int]]:
        """The regions and width of some images. Empty if only running the backbone would tell."""
        if not self.backbone:
            return self._features_fact("shapes", lambda: [list(own.features.shape) for own in self._sample()])
        kept = self._store and remembered(
            ["shape", self._backbone_identity], Extraction(self.backbone, self._store).kept_shape
        )
        shape = kept or self.backbone.expected_shape()
        return [shape] if shape else []

    def _digest_features(self, images: Sequence[CaptionedImage]) -> str:
        if self.config.demo:
            return self._demo_key  # the bytes of an HDF5 file vary with the library that wrote it
        if self.backbone:
            return digest_files(self.backbone.files(images), self.progress)
        source = self._imported
        files, is_first = source.files(images), source.has_channels_first(images)  # before the slow part
        key = key_of(FEATURES_REVISION, None, source.sizes(images), digest_files(files, self.progress))
        key = key_of(key, aliases) if (aliases := source.aliases(images)) else key
        return key_of(key, "channels first") if is_first else key

    @cached_property
    def _backbone_identity(self) -> str | None:
        return self.backbone.identity() if self.backbone else None

    def _with_backbone(self, key: str) -> str:
        return key_of(key, self._backbone_identity) if self.backbone else key

    def _had_no_leak(self, heldout: str | None, split_key: str) -> bool:
        """Store format 1 held pairs out by their parse alone. Where that left no leak, its key stays."""
        store, path, spelling = self._store, split_path(split_key), set(self.spelling(heldout))
        if not store or store.first_format != 1:
            return False
        with suppress(DamagedError):
            return spelling.isdisjoint(read_split(store, path).ids)
        # If a sweep has used the split and its file is lost, the validation images tell which it left out.
        with suppress(DamagedError):
            if any(path.encode() in store.read_bytes(file) for file in store.sizes(SWEEPS)):
                return spelling.issubset(read_split(store, split_path(self.split_key(heldout, "val"))).ids)
        return False

    @property
    def _question(self) -> Any:
        """What a remembered answer is about. The shares of one corpus have their answers in common."""
        return self.config.model_dump(mode="json", exclude={"train_share", "evaluations"})

    def _text_fact(self, question: Any, answer: Callable[[], Answer]) -> Answer:
        """A JSON value that follows from the captions and the lists of images."""
        return remembered([self._question, question], answer, self._text_files)

    def _features_fact(self, question: Any, answer: Callable[[], Answer]) -> Answer:
        """One that also follows from the features, the boxes or the photographs."""
        question = [self._question, self._text_files.state, question]
        found = remembered(question, answer, self._feature_files, self._confirm_features)
        self._features_facts.append((answer, found))
        return found

    def _confirm_features(self) -> None:
        """A folder may also hold files that no image uses, and those are free to change."""
        if any(answer() != found for answer, found in self._features_facts):
            raise InputError(f"The features or photographs {CHANGED}")

    @cached_property
    def _feature_files(self) -> Stamps:
        def listing() -> Iterator[str | Path]:
            files = self._files
            for root in filter(None, [files.features, files.feature_ids, files.boxes, *files.image_folders]):
                yield from files_below(root) if root.is_dir() else [root]

        return Stamps(listing)


def _key_of_images(images: Sequence[CaptionedImage], language: str | None) -> str:
    revisions = tokenizer_revisions((caption for image in images for caption in image.captions), language)
    return key_of([(image.id, image.captions) for image in images], *revisions)
