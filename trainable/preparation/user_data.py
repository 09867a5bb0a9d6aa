"""A user's captions, splits and features, each read when it is first needed."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from trainable.corpus.captions import CaptionedImage, images_by_name, read_captions
from trainable.corpus.demo import DEMO_REVISION, write_demo
from trainable.corpus.features.backbone import Backbone
from trainable.corpus.features.importing import open_features
from trainable.corpus.features.photographs import find_photographs
from trainable.corpus.features.regions import ImportedFeatures
from trainable.corpus.image_folders import files_below
from trainable.corpus.image_ids import some_of
from trainable.corpus.splits import SPLITS, Corpus, assign_splits, read_published_splits
from trainable.errors import InputError
from trainable.keys import key_of
from trainable.preparation.data_config import DataConfig
from trainable.progress import Progress
from trainable.store import Store, node_cache
from trainable.syntax.concept_pairs import HELDOUT_SETS, ConceptPair, resolve_pairs
from trainable.workspace.cache import Answer, Stamps, cached_method
from trainable.workspace.digests import CHANGED
from trainable.workspace.folders import ensure_folder

Part = tuple[str | None, str]  # a split of the corpus (None) or of a published held-out set
Readings = dict[str, list[CaptionedImage]]  # the captions that a sweep's variants of the data have read


class UserData:
    """Nothing here parses a caption, extracts a feature or writes to the workspace."""

    def __init__(self, config: DataConfig, progress: Progress, readings: Readings | None = None) -> None:
        self.config, self.progress, self.backbone = config, progress, None
        self._readings = {} if readings is None else readings
        if config.images and not config.features:
            self.backbone = Backbone(config.image_folders, config.backbone, config.grid_side)

    def photographs(self, images: Sequence[CaptionedImage]) -> list[Path]:
        """The file of each image, whether or not the features come from it."""
        if not self.config.images:
            raise InputError("data.images is not set. Name the folder of the photographs.")
        return find_photographs(self.config.image_folders, images)

    @cached_property
    def all_images(self) -> list[CaptionedImage]:
        """Every image that any cell could read."""
        return self._union(
            [(heldout, split) for heldout in (None, *self.config.heldout_splits) for split in SPLITS]
        )

    @cached_method
    def pairs(self, heldout: str | None) -> tuple[ConceptPair, ...]:
        if heldout is None:
            return ()
        if heldout not in self.config.pairs and heldout not in HELDOUT_SETS:
            known = ", ".join([*HELDOUT_SETS, *self.config.pairs])
            raise InputError(f"heldout: '{heldout}' is none of {known}. Define it under data.pairs.")
        return resolve_pairs(self.config.pairs.get(heldout, [heldout]), self.config.synonyms)

    def is_derived(self, heldout: str | None) -> bool:
        """Whether the splits come from parsing the captions."""
        return heldout is not None and heldout not in self.config.heldout_splits

    def pool(self, heldout: str | None, split: str) -> list[CaptionedImage]:
        """The images of a split or, for a split made by holding pairs out, those that it is chosen from."""
        if self.is_derived(heldout):
            return self._union(self._parts(heldout, split))
        return (self._corpus.splits if heldout is None else self._published(heldout))[split]

    def share_of(self, training: list[CaptionedImage]) -> list[CaptionedImage]:
        """Those that `train_share` keeps. Ranking by a hash puts each share inside every larger one."""
        if self.config.train_share == 1:
            return training
        ranked = sorted(training, key=lambda image: key_of("share", image.id))
        kept = {image.id for image in ranked[: max(1, round(self.config.train_share * len(ranked)))]}
        return [image for image in training if image.id in kept]

    def _parts(self, heldout: str | None, split: str) -> list[Part]:
        if not self.is_derived(heldout):
            return [(heldout, split)]
        return [(None, "val"), (None, "test")] if split == "test" else [(None, "train")]

    def _union(self, parts: Sequence[Part]) -> list[CaptionedImage]:
        images = {image.id: image for part in parts for image in self.pool(*part)}
        return [images[name] for name in sorted(images)]

    @property
    def _demo_key(self) -> str:
        assert self.config.demo
        return key_of("demo", DEMO_REVISION, self.config.demo.images, self.config.demo.seed)

    @cached_property
    def _files(self) -> DataConfig:
        """With the demo's files filled in, which may first have to be written."""
        if (demo := self.config.demo) is None:
            return self.config
        cache = Store(node_cache() / "corpora", is_cache=True)
        folder = ensure_folder(cache, self._demo_key, lambda new: write_demo(new, demo.images, demo.seed))
        return DataConfig(
            captions=(folder / "captions.json",),
            features=folder / "features.h5",
            annotations=(folder / "annotations.conllu",),
        )

    @cached_property
    def _text_files(self) -> Stamps:
        lists = [path for _, paths in self.config.splits for path in paths]
        return stamps_below([*self._files.captions, *lists, *self.config.heldout_splits.values()])

    def _read(self, reader: Callable[[], Answer]) -> Answer:
        """Keys may have been recalled long before the text that they stand for is needed."""
        stamps, content = self._text_files, reader()
        if stamps.has_changed():
            raise InputError(f"The captions or the lists of images {CHANGED}")
        return content

    @cached_property
    def _images(self) -> list[CaptionedImage]:
        if not self._files.captions:
            raise InputError("data.captions is not set. Name your captions file, or use `data: demo`.")
        files, fields = self._files.captions, self._files.fields

        def read() -> list[CaptionedImage]:
            if (key := key_of(stamps_below(files).state, fields.model_dump())) not in self._readings:
                self._readings[key] = read_captions(files, fields, self.progress)
            return self._readings[key]

        return self._read(read)

    @cached_property
    def _corpus(self) -> Corpus:
        return self._read(lambda: assign_splits(self._images, dict(self.config.splits), self.config.fields))

    @cached_property
    def _imported(self) -> ImportedFeatures:
        if (files := self._files).features is None:
            raise InputError("Neither data.features nor data.images is set. Name one of them.")
        return open_features(
            files.features,
            files.boxes,
            files.image_folders,
            self.all_images,
            ids=files.feature_ids,
            channels=files.channels,
            size_order=files.size_order,
        )

    @cached_method
    def _published(self, heldout: str) -> dict[str, list[CaptionedImage]]:
        path, known = self.config.heldout_splits[heldout], images_by_name(self._images)
        listed = self._read(lambda: read_published_splits(path))
        if missing := [name for names in listed.values() for name in names if name not in known]:
            raise InputError(f"{path} lists images that have no captions: {some_of(missing)}.")
        train, val, test = (set(listed[split]) for split in SPLITS)
        if shared := (train & val) | (train & test) | (val & test):
            raise InputError(f"{path}: the splits overlap in {some_of(sorted(shared))}.")
        if not train or not val:
            raise InputError(f"{path} lists no training images, or no validation images.")
        return {
            split: [replace(known[name], split=split) for name in sorted(listed[split])] for split in SPLITS
        }


def stamps_below(roots: Sequence[Path]) -> Stamps:
    return Stamps(
        lambda: [file for root in roots for file in (files_below(root) if root.is_dir() else [root])]
    )
