"""A user's data, read lazily, and the digests that say which version of it a result came from."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import cached_property
from itertools import islice

from trainable.corpus.backbone import Backbone
from trainable.corpus.captions import CaptionedImage, images_by_name, read_captions
from trainable.corpus.demo import DEMO_REVISION, write_demo
from trainable.corpus.feature_sources import open_features
from trainable.corpus.image_ids import some_of
from trainable.corpus.regions import FeatureSource, ImportedFeatures, are_grid_cells
from trainable.corpus.splits import SPLITS, Corpus, assign_splits, read_published_splits
from trainable.digests import digest_files
from trainable.errors import DamagedError, InputError
from trainable.estimates import CorpusShape, shape_of
from trainable.keys import key_of
from trainable.preparation.data_config import DataConfig
from trainable.preparation.data_memory import DataMemory
from trainable.preparation.prepared import split_path
from trainable.progress import SILENT, Progress
from trainable.store import Store, node_cache
from trainable.stored_folders import ensure_folder
from trainable.syntax.concept_pairs import HELDOUT_SETS, ConceptPair, describe, resolve_pairs
from trainable.syntax.sources import SyntaxSources
from trainable.syntax.spelled_pairs import images_spelling

FEATURES_REVISION = 1
_SAMPLED_IMAGES = 32
Part = tuple[str | None, str]  # a split of the corpus (None) or of a published held-out set


class Sources:
    """Nothing here parses a caption, extracts a feature or writes to the workspace.

    Keys and counts are remembered between commands, so that a plan reads no file that is untouched.
    """

    def __init__(self, config: DataConfig, progress: Progress = SILENT, store: Store | None = None) -> None:
        self.config, self.progress, self._store = config, progress, store
        self._memory = DataMemory(config, lambda: self._files)

    @property
    def features(self) -> FeatureSource:
        return self.backbone or self._imported

    @cached_property
    def backbone(self) -> Backbone | None:
        """None where the features were extracted elsewhere."""
        data = self.config
        return (
            Backbone(data.images, data.backbone, data.grid_side)
            if data.images and not data.features
            else None
        )

    @cached_property
    def syntax(self) -> SyntaxSources:
        return SyntaxSources(self.config.parser, self.config.ccg, self._files.annotations)

    @cached_property
    def all_images(self) -> list[CaptionedImage]:
        """Every image that any cell could read."""
        names = (None, *self.config.heldout_splits)
        return self._union([(heldout, split) for heldout in names for split in SPLITS])

    @property
    def skipped(self) -> list[int]:
        """How many images, and how many captions, are in no split."""
        return self._memory.text_fact(
            "skipped", lambda: [self._corpus.skipped_images, self._corpus.skipped_captions]
        )

    @property
    def shape(self) -> CorpusShape:
        return CorpusShape(
            **self._memory.text_fact("shape", lambda: asdict(shape_of(self.pool(None, "train"))))
        )

    def pairs(self, heldout: str | None) -> tuple[ConceptPair, ...]:
        if heldout is None:
            return ()
        if heldout not in self.config.pairs and heldout not in HELDOUT_SETS:
            known = ", ".join([*HELDOUT_SETS, *self.config.pairs])
            raise InputError(f"heldout: '{heldout}' is none of {known}. Define it under data.pairs.")
        names = self.config.pairs.get(heldout, [heldout])
        return self._memory.once(("pairs", heldout), lambda: resolve_pairs(names, self.config.synonyms))

    def is_derived(self, heldout: str | None) -> bool:
        """Whether the splits come from parsing the captions."""
        return heldout is not None and heldout not in self.config.heldout_splits

    def pool(self, heldout: str | None, split: str) -> list[CaptionedImage]:
        """The images of a split or, for a split made by holding pairs out, those that it is chosen from."""
        if not self.is_derived(heldout):
            return self._given(heldout, split)
        return self._memory.once(("pool", split), lambda: self._union(self._parts(heldout, split)))

    def pool_size(self, heldout: str | None, split: str) -> int:
        return self._memory.text_fact(("size", heldout, split), lambda: len(self.pool(heldout, split)))

    def split_key(self, heldout: str | None, split: str) -> str:
        """Of the split's ids and captions."""

        def derived() -> str:
            keys = [self.split_key(*part) for part in self._parts(heldout, split)]
            by_parse = key_of(split, [describe(self.pairs(heldout)), self.tags_identity("parse")], keys)
            if split != "train" or self._is_stored_without(by_parse, self.spelling(heldout)):
                return by_parse
            return key_of(by_parse, self.spelling(heldout))

        def given() -> str:
            return key_of([(image.id, image.captions) for image in self.pool(heldout, split)])

        question = ("key", heldout, split)
        return (
            self._memory.once(question, derived)
            if self.is_derived(heldout)
            else self._memory.text_fact(question, given)
        )

    def spelling(self, heldout: str | None) -> list[str]:
        """The ids of the images of the training pool whose captions spell one of the set's pairs."""

        def find() -> list[str]:
            captions = {image.id: image.captions for image in self.pool(heldout, "train")}
            return images_spelling(self.pairs(heldout), captions)

        return self._memory.text_fact(("spelling", heldout), find)

    def tags_identity(self, tag_set: str) -> str:
        return self._memory.once(("tags", tag_set), lambda: self.syntax.identity(tag_set))

    def features_identity(self, heldout: str | None, splits: Sequence[str]) -> str:
        """Covers only the files that hold these splits' features."""
        parts = sorted({part for split in splits for part in self._parts(heldout, split)})
        return self._with_backbone(
            self._memory.features_fact(
                ("features", *parts), lambda: self._digest_features(self._union(parts))
            )
        )

    @property
    def features_key(self) -> str:
        """Of all images' features."""

        def key() -> str:
            return key_of(self._digest_features(self.all_images), [image.id for image in self.all_images])

        return self._with_backbone(self._memory.features_fact("features key", key))

    def check_features(self) -> None:
        """After reading them, so that they are never stored under the keys of an earlier version."""
        self._memory.check_features()
        if self.backbone and self._with_backbone("") != key_of("", self.backbone.identity()):
            raise InputError(
                f"The backbone {self.config.backbone} changed while this command ran. Run it again."
            )

    def has_grid_beyond(self, regions: int) -> bool:
        """Whether the features are the cells of a grid, of which an image may have more than `regions`."""

        def find() -> bool:
            sample = list(islice(self.features.read(self.pool(None, "train"), SILENT), _SAMPLED_IMAGES))
            counts = {len(each.features) for each in sample}
            return are_grid_cells(sample) and (len(counts) > 1 or max(counts) > regions)

        if self.config.demo or self.backbone:
            return not self.config.demo
        return self._memory.features_fact(("grid", regions), find)

    def has_boxes(self) -> bool:
        return self._memory.features_fact("boxes", lambda: self.features.has_boxes())

    def _digest_features(self, images: Sequence[CaptionedImage]) -> str:
        if self.config.demo:
            return self.demo_key  # the bytes of an HDF5 file vary with the library that wrote it
        digest = digest_files(self.features.files(images), self.progress)
        if self.backbone:
            return digest
        sizes = [image.size for image in images]  # they scale pixel boxes
        key = key_of(FEATURES_REVISION, None, sizes, digest)
        return key_of(key, aliases) if (aliases := self._imported.aliases(images)) else key

    def _with_backbone(self, key: str) -> str:
        backbone = self.backbone
        return key_of(key, self._memory.once("backbone", backbone.identity)) if backbone else key

    def _is_stored_without(self, split_key: str, ids: Sequence[str]) -> bool:
        """Store format 1 held pairs out by their parse alone. Where that left no leak, its key stays."""
        store, path = self._store, split_path(split_key)
        if not (store and store.first_format == 1 and store.exists(path)):
            return False
        try:
            return self._memory.text_fact(
                ("has no leak", split_key), lambda: set(ids).isdisjoint(store.read_json(path)["ids"])
            )
        except DamagedError:
            return False

    @property
    def demo_key(self) -> str:
        assert self.config.demo
        return key_of("demo", DEMO_REVISION, self.config.demo.images, self.config.demo.seed)

    @cached_property
    def _files(self) -> DataConfig:
        demo = self.config.demo
        if demo is None:
            return self.config
        cache = Store(node_cache() / "corpora", is_cache=True)
        folder = ensure_folder(
            cache, self.demo_key, lambda folder: write_demo(folder, demo.images, demo.seed)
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
        return self._memory.read_text("captions", lambda: read_captions(self._files.captions))

    @property
    def _corpus(self) -> Corpus:
        return self._memory.read_text("corpus", lambda: assign_splits(self._images, dict(self.config.splits)))

    @property
    def _imported(self) -> ImportedFeatures:
        files, features = self._files, self._files.features
        if features is None:
            raise InputError("Neither data.features nor data.images is set. Name one of them.")
        return self._memory.once(
            "features", lambda: open_features(features, files.boxes, files.images, self.all_images)
        )

    def _parts(self, heldout: str | None, split: str) -> list[Part]:
        if not self.is_derived(heldout):
            return [(heldout, split)]
        return [(None, "val"), (None, "test")] if split == "test" else [(None, "train")]

    def _given(self, heldout: str | None, split: str) -> list[CaptionedImage]:
        return (self._corpus.splits if heldout is None else self._published(heldout))[split]

    def _union(self, parts: Sequence[Part]) -> list[CaptionedImage]:
        images = {image.id: image for part in parts for image in self._given(*part)}
        return [images[name] for name in sorted(images)]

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

        return self._memory.read_text(("published", heldout), read)
