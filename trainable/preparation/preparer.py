"""Stores whatever a cell reads and the workspace lacks: splits, tags, vocabulary, token ids, features."""

import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from itertools import chain

from trainable.corpus.captions import CaptionedImage
from trainable.corpus.features.feature_store import open_feature_store, write_features
from trainable.errors import DamagedError, InputError, PluginError
from trainable.keys import key_of
from trainable.models.declaration import Model
from trainable.plugins.importing import blaming
from trainable.preparation.metric_photographs import MetricPhotographs
from trainable.preparation.photograph_archive import check_archive, write_archive
from trainable.preparation.prepared import Inputs, TokenSequences, read_layout, read_split
from trainable.preparation.sources import Sources
from trainable.registry.registry import BUILT_IN, METRIC_SETTINGS, Registry
from trainable.settings.definitions import Settings
from trainable.settings.revisions import TEXT_REVISION
from trainable.store import Store
from trainable.syntax.annotators.dispatch import LocalWorkers
from trainable.syntax.heldout import Pool, first_leak, hold_out, images_per_pair
from trainable.text.planning import Layout
from trainable.text.tokenizer import tokenize
from trainable.text.vocabulary import Vocabulary, fit_pretrained, fit_subwords, fit_words
from trainable.workspace.paths import PHOTOGRAPHS, TEXT, VOCABULARIES, features_path, split_path

_VOCABULARY_SETTINGS = ("vocab", "segmenter", "words.max", "words.min_count")


class Preparer:
    def __init__(
        self,
        sources: Sources,
        store: Store,
        workers: LocalWorkers,
        registry: Registry = BUILT_IN,
        metrics: Sequence[str] = (),
    ) -> None:
        """`metrics` are those that will score the cells."""
        self._sources, self._store, self._workers, self._registry = sources, store, workers, registry
        self._photographs = MetricPhotographs(sources)
        self._scores_photographs = any(registry.metrics[name].needs_photographs for name in metrics)
        self._progress = sources.progress
        self._known: set[str] = set()
        self._words = lru_cache(maxsize=3)(partial(_read_words, store, sources))
        self._parsed_pools: dict[str, Pool] = {}

    def locate(self, settings: Settings, splits: Sequence[str]) -> Inputs:
        """Where the cell's data goes, for training and for scoring `splits`."""
        keys = {split: self._sources.split_key(settings.heldout, split) for split in ("train", *splits)}
        tags = settings.tag_set and self._sources.tags_identity(settings.tag_set)
        limits = [settings.text_max_words, settings.text_truncate]
        text = f"{TEXT}/{key_of(self._vocabulary_key(settings), settings.planning, tags, limits)}"
        # A ranker also reads the references of the splits that it is scored on.
        encoded = keys if self._registry.models[settings.model].ranks else ["train"]
        return Inputs(
            features=self._features_path,
            layout=f"{text}/layout.json",
            splits={split: split_path(key) for split, key in keys.items()},
            sequences={split: f"{text}/{split}-{keys[split]}.npz" for split in encoded},
            photographs={
                split: f"{PHOTOGRAPHS}/{key_of(keys[split], digest)}.zip"
                for split, digest in self._photograph_digests(settings, splits).items()
            },
        )

    def prepare(self, cells: Sequence[Settings], splits: Sequence[str]) -> None:
        """The quick steps of all cells come first, so that bad input is refused before the slow ones."""
        self.prepare_text(cells, splits)
        if cells:
            self.prepare_features()

    def prepare_text(self, cells: Sequence[Settings], splits: Sequence[str], is_alone: bool = True) -> None:
        """Among several cells, one whose plugin fails is skipped. It fails when prepared again alone."""
        located = ((cell, self.locate(cell, splits)) for cell in cells)
        distinct = list({tuple(inputs.paths): (cell, inputs) for cell, inputs in located}.values())
        distinct.sort(key=lambda pair: pair[1].splits["train"])
        skipped = [PluginError] * (len(cells) > 1 or not is_alone)
        for cell, inputs in distinct:
            for split, path in inputs.splits.items():
                if self._lacks(path):
                    self._write_split(cell.heldout, split, path)
            if self._lacks(inputs.layout):
                with suppress(*skipped):
                    self._vocabulary(cell, inputs)
        wanting = [
            (cell, inputs)
            for cell, inputs in distinct
            if any(
                map(self._lacks, [inputs.layout, *inputs.sequences.values(), *inputs.photographs.values()])
            )
        ]
        for cell, inputs in self._progress.track(wanting, "Encoding captions", len(wanting)):
            with suppress(*skipped):
                for split, path in inputs.sequences.items():
                    if self._lacks(path) or self._lacks(inputs.layout):
                        self._write_sequences(cell, inputs, split)
            for split, path in inputs.photographs.items():
                if self._lacks(path):
                    self._write_photographs(cell, inputs, split)

    def prepare_features(self) -> None:
        if self._lacks(self._features_path):
            with self._store.writing(self._features_path) as file:
                source = self._sources.feature_source(self._store)
                write_features(file, source, self._sources.all_images, self._progress)
                self._sources.check_features()
            self._known.add(self._features_path)

    @property
    def _features_path(self) -> str:
        return features_path(self._sources.features_key)

    def _lacks(self, path: str) -> bool:
        if path not in self._known and self._is_whole(path):
            self._known.add(path)
        return path not in self._known

    def _is_whole(self, path: str) -> bool:
        if not path.endswith((".h5", ".zip")):
            return self._store.is_whole(path)
        try:
            return bool(self._store.load(path, open_feature_store if path.endswith(".h5") else check_archive))
        except DamagedError:
            return False

    def _photograph_digests(self, settings: Settings, splits: Sequence[str]) -> dict[str, str]:
        read = list(splits) if self._scores_photographs else []
        for name, split in METRIC_SETTINGS.items():
            if name in settings.used and self._registry.metrics[settings.used[name]].needs_photographs:
                read.append(split)
        with suppress(InputError):  # the plan has left the metric out, or refused the cell
            return {split: self._photographs.digest(settings.heldout, split) for split in read}
        return {}

    def _write_photographs(self, settings: Settings, inputs: Inputs, split: str) -> None:
        ids = set(read_split(self._store, inputs.splits[split]).ids)
        with self._store.writing(inputs.photographs[split]) as file:
            write_archive(
                file, (each for each in self._photographs.files(settings.heldout, split) if each[0] in ids)
            )
        self._known.add(inputs.photographs[split])

    def _write_split(self, heldout: str | None, split: str, path: str) -> None:
        images = self._sources.pool(heldout, split)
        if heldout is not None and self._sources.is_derived(heldout):
            images = self._held_out(heldout, split, images)
        elif heldout is not None:
            self._progress.note(f"{heldout}: {len(images):,} {split} images, as published.")
        if split == "train":  # after holding out, so that every share has the same validation images
            images = self._sources.share_of(images)
        content = {"ids": [image.id for image in images], "captions": [image.captions for image in images]}
        self._store.write_json(path, content)

    def _held_out(self, heldout: str, split: str, images: list[CaptionedImage]) -> list[CaptionedImage]:
        pairs, training = self._sources.pairs(heldout), self._parsed(heldout, "train")
        tested = self._parsed(heldout, split) if split == "test" else {}
        splits = hold_out(pairs, training, tested, self._sources.spelling(heldout))
        chosen = splits[split]
        if not chosen:
            raise InputError(f"{heldout}: no validation or test image has one of its pairs to test on.")
        kept, fact = set(chosen), ""
        images = [image for image in images if image.id in kept]
        if split == "train":
            if leak := first_leak(pairs, (caption for image in images for caption in image.captions)):
                raise RuntimeError(f"A held-out pair reached training: {leak}")
            if missed := len(training) - len(chosen) - len(splits["val"]):
                fact = f", without {missed:,} that spell a pair which the parser did not find"
        elif split == "val":
            counts = images_per_pair(pairs, {image: training[image] for image in chosen})
            fact = f" ({', '.join(f'{name} {count:,}' for name, count in counts.items())})"
        self._progress.note(f"{heldout}: {len(chosen):,} {split} images{fact}.")
        return images

    def _parsed(self, heldout: str, split: str) -> Pool:
        if split not in self._parsed_pools:  # every derived set has the same pools
            images = self._sources.pool(heldout, split)
            words = _tokenized((caption for image in images for caption in image.captions), self._sources)
            parses = iter(self._sources.syntax.parses(words, self._store, self._progress, self._workers))
            self._parsed_pools[split] = {image.id: [next(parses) for _ in image.captions] for image in images}
        return self._parsed_pools[split]

    def _vocabulary_key(self, settings: Settings) -> str:
        chosen = [settings.used.get(name) for name in _VOCABULARY_SETTINGS]
        if (model := self._registry.models[settings.model]).tokenizer is not None:
            chosen = [model.origin and model.origin.code, model.tokenizer_arguments(settings)]
        return key_of(TEXT_REVISION, self._sources.split_key(settings.heldout, "train"), chosen)

    def _vocabulary(self, settings: Settings, inputs: Inputs) -> Vocabulary:
        path = f"{VOCABULARIES}/{self._vocabulary_key(settings)}.json"
        if self._lacks(path):
            words, _ = self._words(inputs.splits["train"])
            vocabulary = fit_vocabulary(self._registry.models[settings.model], settings, words)
            self._store.write_json(path, vocabulary.to_json())
        return Vocabulary.from_json(self._store.read_json(path, must_exist=True))

    def _write_sequences(self, settings: Settings, inputs: Inputs, split: str) -> None:
        words, images = self._words(inputs.splits[split])
        tags = None
        if settings.planning != "standard":
            tags = self._sources.syntax.tags(settings.tags, words, self._store, self._progress, self._workers)
        limit = settings.text_max_words
        if settings.text_truncate:  # after tagging, so that the parser sees whole sentences
            words, tags = [caption[:limit] for caption in words], tags and [own[:limit] for own in tags]
        if self._lacks(inputs.layout):
            assert split == "train"
            fitted = Layout.fit(
                settings.planning,
                self._vocabulary(settings, inputs),
                words,
                tags or (),
                limit,
                self._sources.language.has_words,
            )
            self._store.write_json(inputs.layout, fitted.to_json())
        written = read_layout(self._store, inputs.layout).write(words, tags)
        if split == "train":
            kept = [found if caption else [] for caption, found in zip(words, written, strict=True)]
        else:
            kept = [found[:1] for found in written]
        owners = [image for image, found in zip(images, kept, strict=True) for _ in found]
        sequences = TokenSequences.of([sequence for found in kept for sequence in found], owners)
        self._store.write_arrays(inputs.sequences[split], vars(sequences))


def fit_vocabulary(model: Model, settings: Settings, captions: Sequence[Sequence[str]]) -> Vocabulary:
    if model.tokenizer is not None:
        with blaming(model.place):
            return fit_pretrained(captions, model.load().tokenizer(**model.tokenizer_arguments(settings)))
    if settings.vocab == "word":
        return fit_words(captions, settings.words_max, settings.words_min_count)
    return fit_subwords(captions, settings.vocab, settings.segmenter)


def _read_words(store: Store, sources: Sources, path: str) -> tuple[list[list[str]], list[int]]:
    """A split's captions, and the image of each."""
    captions = read_split(store, path).captions
    images = [image for image, of_image in enumerate(captions) for _ in of_image]
    return _tokenized(chain.from_iterable(captions), sources), images


def _tokenized(captions: Iterable[str], sources: Sources) -> list[list[str]]:
    language = sources.language.code
    return [list(map(sys.intern, tokenize(text, language))) for text in captions]  # few words are distinct
