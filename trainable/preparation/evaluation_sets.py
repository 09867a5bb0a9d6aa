"""A further set of images that trained models are tried on. No training reads it."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from trainable.corpus.captions import CaptionedImage, image_finder, read_images
from trainable.corpus.image_folders import files_below
from trainable.corpus.image_ids import PHOTOGRAPH_SUFFIXES, by_image_id, is_same_file, some_of
from trainable.corpus.splits import Corpus, listed_names
from trainable.errors import InputError
from trainable.keys import key_of
from trainable.preparation.data_config import DataConfig, EvaluationConfig
from trainable.preparation.description import describe_set
from trainable.preparation.sources import Sources
from trainable.preparation.user_data import stamps_below
from trainable.workspace.cache import Stamps
from trainable.workspace.paths import SET_PREFIX

WHOLE = "train"  # to `Sources`, a set is a corpus whose images are all in this split
_OF_FEATURES = ("features", "feature_ids", "channels", "boxes", "size_order")
_OWN_KEY = re.compile(rf"(?<!\S)data\.(?=(?:{'|'.join(EvaluationConfig.model_fields)})\b)")
_OF_TRAINING = ("demo", "splits", "train_share", "heldout_splits", "evaluations")


class EvaluationSet(Sources):
    """It has a feature store of its own, so its ids may also be ids of the training corpus."""

    def __init__(self, name: str, training: Sources) -> None:
        self.name, self._training, self._own = name, training, training.config.evaluations[name]
        self.is_test, self.is_scored = self._own.test, bool(self._own.captions)
        is_apart = self._own.images or self._own.features
        config = _as_corpus(self._own, training.config, None if is_apart else training._files)
        super().__init__(
            config, training.progress, training._store, (), training._grid_sides, training._readings
        )

    @property
    def key(self) -> str:
        """Of its ids and captions."""
        return self.split_key(None, WHOLE)

    @cached_property
    def outputs_name(self) -> str:
        return SET_PREFIX + key_of(self.key, self.features_identity(None, (WHOLE,)))

    @cached_property
    def problem(self) -> str | None:
        """Why no model of the training data can be tried on it."""
        try:
            self._check()
        except InputError as error:
            return self._worded(error)
        return None

    def lack_of_boxes(self, model: str) -> str | None:
        try:
            if not self.has_boxes():
                return f"The model {model} needs boxes, and this set has none. Set {self._place}.boxes."
        except InputError as error:
            return self._worded(error)
        return None

    def description(self) -> list[str]:
        if self.problem:
            return []
        counts = self._text_fact("counts", lambda: [len(image.captions) for image in self.all_images])
        return [describe_set(self.name, counts, self.is_test)]

    @cached_property
    def seen_in_training(self) -> int:
        """How many of its images are training images too. An id alone proves nothing across corpora."""

        def is_same(image: CaptionedImage, other: CaptionedImage) -> bool:
            own, trained = (
                each._files.features or each.config.image_folders for each in (self, self._training)
            )
            return own == trained or not set(image.captions).isdisjoint(other.captions)

        def count() -> int:
            training = {image.id: image for image in self._training.pool(None, "train")}
            return sum(
                image.id in training and is_same(image, training[image.id]) for image in self.all_images
            )

        with suppress(InputError):  # the plan has the cause
            return self._text_fact(
                ("seen", self._training._question, self._training._text_files.state), count
            )
        return 0

    @property
    def _place(self) -> str:
        return f"data.evaluations.{self.name}"

    @property
    def _question(self) -> Any:
        return [super()._question, self._own.model_dump(mode="json")]

    def _worded(self, error: InputError) -> str:
        """The readers' advice names the keys of `data`, and here the set's own are meant."""
        return f"{self._place}: " + _OWN_KEY.sub(f"{self._place}.", str(error))

    def _check(self) -> None:
        if self._training.backbone and not self.backbone:
            raise InputError(
                f"the models read features that {self.config.backbone} extracts. Name this set's "
                "photographs under images."
            )
        if not self._training.backbone and not self.config.features:
            raise InputError("the models read imported features. Name this set's own under features.")
        if not (self._own.images or self._own.features) and (strangers := self._strangers()):
            raise InputError(
                f"it has no images or features of its own, and these have the ids of other files of data: "
                f"{some_of(strangers)}. Name the set's own under images or features."
            )
        _ = self.outputs_name  # working it out raises if the captions or features cannot be used
        if not self.backbone:
            own = trained = self._feature_shapes()[0][1]
            with suppress(InputError):  # that is no fault of the set
                trained = self._training._feature_shapes()[0][1]
            if own != trained:
                raise InputError(
                    f"its features are {own:,} wide, and those of training {trained:,}. "
                    "Extract both with the same model."
                )

    def _strangers(self) -> list[str]:
        """The files that share only their id with an image of the training corpus."""

        def find() -> list[str]:
            files = {image.id: image.file for image in self._training._images if image.file}
            named = (image for image in self.all_images if image.file and image.id in files)
            return [str(each.file) for each in named if not is_same_file(str(each.file), files[each.id])]

        return self._text_fact(
            ("strangers", self._training._question, self._training._text_files.state), find
        )

    @cached_property
    def _text_files(self) -> Stamps:
        return stamps_below([*self._own.captions, *self._own.list] or self.config.image_folders)

    @cached_property
    def _corpus(self) -> Corpus:
        images = self._read(self._captioned if self.is_scored else self._uncaptioned)
        if split := self._own.split:
            if not any(image.split == split for image in images):
                raise InputError(
                    f"no image is marked as {split}. Remove split, or name the images under list."
                )
            images = [image for image in images if image.split == split]
        return Corpus({"val": [], "test": [], WHOLE: images}, 0, 0)

    def _captioned(self) -> list[CaptionedImage]:
        try:
            images = self._images
        except InputError as error:
            raise InputError(f"{error} A file that only names images goes under list.") from None
        if not self._own.list:
            return images
        find = image_finder(images)
        split = self._own.split or ("test" if self.is_test else "val")  # of a list that has several
        names = [name for path in self._own.list for name in listed_names(path, split, self._own.fields)]
        found = {name: find(name) for name in names}
        if missing := [name for name, image in found.items() if image is None]:
            raise InputError(f"its list has images without captions: {some_of(missing)}.")
        ids = {image.id for image in found.values() if image}
        return [replace(image, split=self._own.split) for image in images if image.id in ids]

    def _uncaptioned(self) -> list[CaptionedImage]:
        if self._own.list:
            listed = read_images(self._own.list, self._own.fields, self.progress)
            return [replace(image, captions=()) for image in listed]
        if not self._own.images:
            raise InputError("nothing names its images. Give captions, a list, or a folder under images.")
        files = by_image_id(_photographs_in(self.config.image_folders))
        if not files:
            raise InputError(f"{some_of([*map(str, self.config.image_folders)])} holds no photographs.")
        if twins := next((names for names in files.values() if len(names) > 1), None):
            raise InputError(f"{some_of(twins)} would have the same id. Keep one, or name them under list.")
        return [CaptionedImage(key, files[key][0], (), None, None) for key in sorted(files)]


def _photographs_in(folders: tuple[Path, ...]) -> Iterator[str]:
    for folder in folders:
        for file in files_below(folder):
            if file.lower().endswith(PHOTOGRAPH_SUFFIXES):
                yield Path(file).relative_to(folder).as_posix()


def _as_corpus(own: EvaluationConfig, training: DataConfig, inherited: DataConfig | None) -> DataConfig:
    """A set without photographs or features of its own finds them among the `inherited` ones."""
    pictures = {name: getattr(inherited or own, name) for name in ("images", *_OF_FEATURES)}
    if training.images and not training.features:  # its features are for the sweep's other variants
        pictures |= dict.fromkeys(_OF_FEATURES)
    unused = {name: getattr(DataConfig(), name) for name in _OF_TRAINING}
    text = {"captions": own.captions, "fields": own.fields, "language": own.language or training.language}
    return training.model_copy(update=text | pictures | unused)
