"""Where each tag set comes from: a model, or the user's annotations."""

import sys
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

from trainable.errors import InputError
from trainable.keys import key_of
from trainable.progress import SILENT, Progress
from trainable.store import Store
from trainable.syntax.annotators import model_files
from trainable.syntax.annotators.annotator import Annotator, Words, batches
from trainable.syntax.annotators.ccg import DepccgSupertagger, StanzaSupertagger
from trainable.syntax.annotators.dispatch import LocalWorkers
from trainable.syntax.annotators.stanza_parser import Parser
from trainable.syntax.annotators.workers import PARSE_FIELDS, Model
from trainable.syntax.imported import COLUMNS, files_with, import_annotations
from trainable.syntax.sentence import EMPTY, Sentence
from trainable.syntax.shards import SEPARATOR, Columns, joined, read_shards, write_shard
from trainable.syntax.tag_sets import TAG_SETS, TagSet
from trainable.text.language import ENGLISH, UNSTATED, Language
from trainable.workspace.digests import digest_files
from trainable.workspace.paths import ANNOTATIONS

ANNOTATION_REVISION = 1

Sentences = Sequence[Sequence[str]]
_ONE_WORKER = LocalWorkers(1)
_ENGLISH = Language()
_PARSE = TagSet(name="parse", reads="parse")
_FIELD_OF = {"pos": "upos", "dep": "deprels", "ccg": "ccg"}


@dataclass(frozen=True)
class SyntaxSources:
    """A corpus's captions take `annotations` where those hold what is asked, and a model's tags otherwise.

    A kind of annotation is a tag set, or "parse" for whole parses.
    """

    parser: Path | None = None  # a Stanza model folder; None for Stanza's released models
    ccg: Path | Literal["depccg"] | None = None  # a Stanza tagger folder, or depccg
    annotations: tuple[Path, ...] = ()  # CoNLL-U files
    own_tag_sets: tuple[TagSet, ...] = ()
    language: Language = _ENGLISH

    @property
    def parser_language(self) -> str:
        return ENGLISH if self.language.code == UNSTATED else self.language.code

    def identity(self, kind: str) -> str:
        """Changes whenever `tags` or `parses` could. Raises InputError if `kind` has no source."""
        return self._identity(kind, self._annotation_files(self._declared(kind).reads))

    def generated_identity(self, kind: str) -> str:
        """The same for `tag_generated` and `parse_generated`."""
        return self._identity(kind, [])

    def _declared(self, kind: str) -> TagSet:
        known = TAG_SETS | {each.name: each for each in self.own_tag_sets}
        if kind not in known and kind != "parse":
            raise InputError(f"{kind!r} is not a tag set. Choose from {', '.join(known)}.")
        return known.get(kind, _PARSE)

    def _identity(self, kind: str, annotations: Sequence[Path]) -> str:
        declared = self._declared(kind)
        source, files = ("conllu", annotations) if annotations else self._model(declared.reads)
        rule = declared.origin.code if declared.origin else declared.revision
        return key_of(ANNOTATION_REVISION, kind, rule, source, digest_files(files) if files else None)

    def _model(self, reads: str) -> tuple[str, Sequence[Path]]:
        if reads == "words":
            return "constant", []
        if not self.language.has_words:
            raise InputError(
                "A parser or tagger needs words, and the captions have no spaces between them. "
                "Put the spaces in with a segmenter for their language."
            )
        if reads != "ccg":
            if self.parser is None and self.language.code == UNSTATED:
                self.language.require_english("Stanza's default parser")
            return "stanza", model_files.parser_files(self.parser, self.parser_language)
        if self.ccg is None:
            raise InputError(
                f"CCG tags have no source. {model_files.GET_TAGGER} Or use depccg: {model_files.GET_DEPCCG} "
                "Then set data.ccg to depccg. A corpus's own captions can also take their tags from CoNLL-U "
                "files with Ccg= features, listed under data.annotations."
            )
        if self.ccg == "depccg":
            self.language.require_english("depccg", model_files.GET_TAGGER)
            return "depccg", model_files.depccg_files()
        return "stanza", model_files.tagger_files(self.ccg)

    def parses(
        self,
        sentences: Sentences,
        store: Store,
        progress: Progress = SILENT,
        workers: LocalWorkers = _ONE_WORKER,
        kind: str = "parse",
    ) -> list[Sentence]:
        rows = self._stored(kind, PARSE_FIELDS, sentences, store, progress, workers)
        return [_sentence(words, *row) if row else EMPTY for words, row in zip(sentences, rows, strict=True)]

    def tags(
        self,
        tag_set: str,
        sentences: Sentences,
        store: Store,
        progress: Progress = SILENT,
        workers: LocalWorkers = _ONE_WORKER,
    ) -> list[list[str]]:
        """One tag for each word. Only sentences that the store has not seen are annotated."""
        declared = self._declared(tag_set)
        if declared.reads == "words":
            return self.tag_generated(tag_set, sentences)
        if declared.reads not in _FIELD_OF:
            return declared.apply(sentences, self.parses(sentences, store, progress, workers, declared.reads))
        rows = self._stored(declared.reads, [_FIELD_OF[declared.reads]], sentences, store, progress, workers)
        return declared.apply(sentences, [list(_split(row[0])) if row else [] for row in rows])

    def parse_generated(self, sentences: Sentences) -> list[Sentence]:
        return _parser(self.parser, self.parser_language, self.generated_identity("parse")).annotate(
            sentences
        )

    def tag_generated(self, tag_set: str, sentences: Sentences) -> list[list[str]]:
        """Tags from a model in this process, which remembers them. The store is left alone."""
        declared = self._declared(tag_set)
        inputs: Sequence[Any] = sentences
        if declared.reads == "ccg":
            inputs = _supertagger(self.ccg, self.generated_identity("ccg")).annotate(sentences)
        elif declared.reads in _FIELD_OF:
            inputs = [getattr(parse, _FIELD_OF[declared.reads]) for parse in self.parse_generated(sentences)]
        elif declared.reads != "words":
            return declared.apply(sentences, self.parse_generated(sentences))
        return declared.apply(sentences, [list(each) for each in inputs])

    def _annotation_files(self, reads: str) -> list[Path]:
        return [] if reads == "words" else files_with(reads, self.annotations)

    def _stored(
        self,
        kind: str,
        fields: Sequence[str],
        sentences: Sentences,
        store: Store,
        progress: Progress,
        workers: LocalWorkers,
    ) -> list[tuple[str, ...] | None]:
        """`fields` of each sentence, None for an empty one, after annotating what the store lacks."""
        files = self._annotation_files(kind)
        # One run of the parser serves every tag set that comes from it.
        identity = self.identity(kind) if files or kind == "ccg" else self.generated_identity("parse")
        folder = f"{ANNOTATIONS}/{identity}"
        keys = [SEPARATOR.join(words) for words in sentences]
        wanted = set(keys) - {""}
        known = read_shards(store, folder, fields, wanted)
        if missing := batches(_split(key) for key in wanted - known.keys()):
            if files:
                label, shards = "Importing annotations", _imported(kind, files, missing)
            elif kind != "ccg":
                label, shards = (
                    "Parsing",
                    workers.annotate(Model("parser", self.parser, self.parser_language), missing, progress),
                )
            elif isinstance(self.ccg, Path):
                label, shards = "Supertagging", workers.annotate(Model("tagger", self.ccg), missing, progress)
            else:
                label, shards = "Supertagging", workers.annotate(Model("depccg"), missing, progress)
            with closing(shards):
                for shard in progress.track(shards, label, len(missing)):
                    write_shard(store, folder, shard)
                    rows = zip(*(shard[field] for field in fields), strict=True)
                    known.update(zip(shard["words"], rows, strict=True))
        return [known[key] if key else None for key in keys]


def _imported(kind: str, files: Sequence[Path], missing: list[list[Words]]) -> Generator[Columns, None, None]:
    found = import_annotations(kind, files, (words for batch in missing for words in batch))
    for batch in missing:
        columns = zip(*(found.pop(words) for words in batch), strict=True)
        yield {"words": [joined(words) for words in batch], **dict(zip(COLUMNS, columns, strict=True))}


def _split(values: str) -> Words:
    return tuple(map(sys.intern, values.split(SEPARATOR)))  # millions of tags, but few distinct ones


def _sentence(words: Sequence[str], lemmas: str, upos: str, heads: str, deprels: str) -> Sentence:
    numbers = tuple(map(int, heads.split(SEPARATOR)))
    return Sentence(tuple(words), _split(lemmas), _split(upos), numbers, _split(deprels))


# The identity is part of these caches' keys, so that a model fitted again in the same folder is loaded again.
@lru_cache(maxsize=2)
def _parser(folder: Path | None, language: str, identity: str) -> Parser:
    return Parser(folder, language)


@lru_cache(maxsize=2)
def _supertagger(source: Path | str, identity: str) -> Annotator[Words]:
    return DepccgSupertagger() if source == "depccg" else StanzaSupertagger(Path(source))
