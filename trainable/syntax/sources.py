"""Where each tag set comes from: a model, or the user's annotations."""

import sys
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Literal

from trainable.errors import InputError
from trainable.keys import key_of
from trainable.progress import SILENT, Progress
from trainable.store import Store
from trainable.syntax.annotators import model_files
from trainable.syntax.annotators.annotator import Annotator, Words, batches
from trainable.syntax.annotators.ccg import DepccgSupertagger, StanzaSupertagger
from trainable.syntax.annotators.dispatch import LocalWorkers
from trainable.syntax.annotators.stanza_parser import Parser
from trainable.syntax.annotators.workers import PARSE_FIELDS
from trainable.syntax.chunks import CHUNK_REVISION, chunk_tags
from trainable.syntax.imported import COLUMNS, files_with, import_annotations
from trainable.syntax.sentence import EMPTY, Sentence
from trainable.syntax.shards import SEPARATOR, Columns, joined, read_shards, write_shard
from trainable.workspace.digests import digest_files
from trainable.workspace.paths import ANNOTATIONS

ANNOTATION_REVISION = 1
TAG_SETS = ("idle", "chunk", "pos", "dep", "ccg")
IDLE_TAG = "IDLE"

Sentences = Sequence[Sequence[str]]
_ONE_WORKER = LocalWorkers(1)
_FIELD_OF = {"pos": "upos", "dep": "deprels", "ccg": "ccg"}


@dataclass(frozen=True)
class SyntaxSources:
    """A corpus's captions take `annotations` where those hold what is asked, and a model's tags otherwise.

    A kind of annotation is a tag set, or "parse" for whole parses.
    """

    parser: Path | None = None  # a Stanza model folder; None for Stanza's released English models
    ccg: Path | Literal["depccg"] | None = None  # a Stanza tagger folder, or depccg
    annotations: tuple[Path, ...] = ()  # CoNLL-U files

    def identity(self, kind: str) -> str:
        """Changes whenever `tags` or `parses` could. Raises InputError if `kind` has no source."""
        files = self._annotation_files(kind)
        return _identity(kind, "conllu", files) if files else self.generated_identity(kind)

    def generated_identity(self, kind: str) -> str:
        """The same for `tag_generated` and `parse_generated`."""
        _check(kind)
        if kind == "idle":
            return _identity(kind, "constant", [])
        if kind != "ccg":
            return _identity(kind, "stanza", model_files.parser_files(self.parser))
        if self.ccg is None:
            raise InputError(
                f"CCG tags have no source. {model_files.GET_TAGGER} Or use depccg: {model_files.GET_DEPCCG} "
                "Then set data.ccg to depccg. A corpus's own captions can also take their tags from CoNLL-U "
                "files with Ccg= features, listed under data.annotations."
            )
        if self.ccg == "depccg":
            return _identity(kind, "depccg", model_files.depccg_files())
        return _identity(kind, "stanza", model_files.tagger_files(self.ccg))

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
        _check(tag_set, TAG_SETS)
        if tag_set == "idle":
            return self.tag_generated(tag_set, sentences)
        if tag_set == "chunk":
            return [chunk_tags(parse) for parse in self.parses(sentences, store, progress, workers, tag_set)]
        rows = self._stored(tag_set, [_FIELD_OF[tag_set]], sentences, store, progress, workers)
        return [list(_split(row[0])) if row else [] for row in rows]

    def parse_generated(self, sentences: Sentences) -> list[Sentence]:
        return _parser(self.parser, self.generated_identity("parse")).annotate(sentences)

    def tag_generated(self, tag_set: str, sentences: Sentences) -> list[list[str]]:
        """Tags from a model in this process, which remembers them. The store is left alone."""
        _check(tag_set, TAG_SETS)
        if tag_set == "idle":
            return [[IDLE_TAG] * len(words) for words in sentences]
        if tag_set == "ccg":
            tagger = _supertagger(self.ccg, self.generated_identity(tag_set))
            return [list(tags) for tags in tagger.annotate(sentences)]
        parses = self.parse_generated(sentences)
        if tag_set == "chunk":
            return [chunk_tags(parse) for parse in parses]
        return [list(getattr(parse, _FIELD_OF[tag_set])) for parse in parses]

    def _annotation_files(self, kind: str) -> list[Path]:
        _check(kind)
        return [] if kind == "idle" else files_with(kind, self.annotations)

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
                label, shards = "Parsing", workers.annotate("parser", self.parser, missing, progress)
            elif isinstance(self.ccg, Path):
                label, shards = "Supertagging", workers.annotate("tagger", self.ccg, missing, progress)
            else:
                label, shards = "Supertagging", workers.annotate("depccg", None, missing, progress)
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


def _check(kind: str, valid: Sequence[str] = (*TAG_SETS, "parse")) -> None:
    if kind not in valid:
        raise InputError(f"{kind!r} is not a tag set. Choose from {', '.join(TAG_SETS)}.")


def _identity(kind: str, source: str, files: Sequence[Path]) -> str:
    rule = CHUNK_REVISION if kind == "chunk" else None
    return key_of(ANNOTATION_REVISION, kind, rule, source, digest_files(files) if files else None)


# The identity is part of these caches' keys, so that a model fitted again in the same folder is loaded again.
@lru_cache(maxsize=2)
def _parser(folder: Path | None, identity: str) -> Parser:
    return Parser(folder)


@lru_cache(maxsize=2)
def _supertagger(source: Path | str, identity: str) -> Annotator[Words]:
    return DepccgSupertagger() if source == "depccg" else StanzaSupertagger(Path(source))
