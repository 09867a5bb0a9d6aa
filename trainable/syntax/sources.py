"""Where each tag set comes from, and the one door to all of them."""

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
from trainable.syntax.annotators.workers import PARSE_FIELDS, Model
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
    """A corpus's captions take `annotations` where those have the layer, and a model's tags otherwise.

    A need is a tag set, or "parse" for whole parses.
    """

    parser: Path | None = None  # a Stanza model folder; None for Stanza's released English models
    ccg: Path | Literal["depccg"] | None = None  # a Stanza tagger folder, or depccg
    annotations: tuple[Path, ...] = ()  # CoNLL-U files

    def identity(self, need: str) -> str:
        """Changes whenever `tags` or `parses` could. Raises InputError if `need` has no source."""
        files = self._annotation_files(need)
        return _identity(need, "conllu", files) if files else self.generated_identity(need)

    def generated_identity(self, need: str) -> str:
        """The same for `tag_generated` and `parse_generated`."""
        _check(need)
        if need == "idle":
            return _identity(need, "constant", [])
        if need != "ccg":
            return _identity(need, "stanza", model_files.parser_files(self.parser))
        if self.ccg is None:
            raise InputError(
                f"CCG tags have no source. {model_files.GET_TAGGER} Or use depccg: {model_files.GET_DEPCCG} "
                "Then set data.ccg to depccg. A corpus's own captions can also take their tags from CoNLL-U "
                "files with Ccg= features, listed under data.annotations."
            )
        if self.ccg == "depccg":
            return _identity(need, "depccg", model_files.depccg_files())
        return _identity(need, "stanza", model_files.tagger_files(self.ccg))

    def parses(
        self,
        sentences: Sentences,
        store: Store,
        progress: Progress = SILENT,
        workers: LocalWorkers = _ONE_WORKER,
    ) -> list[Sentence]:
        return self._parses("parse", sentences, store, progress, workers)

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
            return [chunk_tags(parse) for parse in self._parses(tag_set, sentences, store, progress, workers)]
        rows = self._stored(tag_set, [_FIELD_OF[tag_set]], sentences, store, progress, workers)
        return [list(_split(row[0])) if row else [] for row in rows]

    def parse_generated(self, sentences: Sentences) -> list[Sentence]:
        return _parser(self.parser, self.generated_identity("parse")).parse(sentences)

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

    def _annotation_files(self, need: str) -> list[Path]:
        _check(need)
        return [] if need == "idle" else files_with(need, self.annotations)

    def _parses(
        self, need: str, sentences: Sentences, store: Store, progress: Progress, workers: LocalWorkers
    ) -> list[Sentence]:
        rows = self._stored(need, PARSE_FIELDS, sentences, store, progress, workers)
        return [_sentence(words, *row) if row else EMPTY for words, row in zip(sentences, rows, strict=True)]

    def _stored(
        self,
        need: str,
        fields: Sequence[str],
        sentences: Sentences,
        store: Store,
        progress: Progress,
        workers: LocalWorkers,
    ) -> list[tuple[str, ...] | None]:
        """`fields` of each sentence, None for an empty one, after annotating what the store lacks."""
        files = self._annotation_files(need)
        # One run of the parser serves every tag set that comes from it.
        identity = self.identity(need) if files or need == "ccg" else self.generated_identity("parse")
        folder = f"{ANNOTATIONS}/{identity}"
        keys = [SEPARATOR.join(words) for words in sentences]
        wanted = set(keys) - {""}
        known = read_shards(store, folder, fields, wanted)
        if missing := batches(_split(key) for key in wanted - known.keys()):
            shards = (
                _imported(need, files, missing)
                if files
                else self._predicted(need, missing, progress, workers)
            )
            label = "Importing annotations" if files else "Supertagging" if need == "ccg" else "Parsing"
            with closing(shards):
                for shard in progress.track(shards, label, len(missing)):
                    write_shard(store, folder, shard)
                    rows = zip(*(shard[field] for field in fields), strict=True)
                    known.update(zip(shard["words"], rows, strict=True))
        return [known[key] if key else None for key in keys]

    def _predicted(
        self, need: str, missing: list[list[Words]], progress: Progress, workers: LocalWorkers
    ) -> Generator[Columns, None, None]:
        model: Model = "parser" if need != "ccg" else "depccg" if self.ccg == "depccg" else "tagger"
        tagger_folder = self.ccg if isinstance(self.ccg, Path) else None
        return workers.annotate(model, self.parser if model == "parser" else tagger_folder, missing, progress)


def _imported(need: str, files: Sequence[Path], missing: list[list[Words]]) -> Generator[Columns, None, None]:
    found = import_annotations(need, files, (words for batch in missing for words in batch))
    for batch in missing:
        columns = zip(*(found.pop(words) for words in batch), strict=True)
        yield {"words": [joined(words) for words in batch], **dict(zip(COLUMNS, columns, strict=True))}


def _split(values: str) -> Words:
    return tuple(map(sys.intern, values.split(SEPARATOR)))  # millions of tags, but few distinct ones


def _sentence(words: Sequence[str], lemmas: str, upos: str, heads: str, deprels: str) -> Sentence:
    numbers = tuple(map(int, heads.split(SEPARATOR)))
    return Sentence(tuple(words), _split(lemmas), _split(upos), numbers, _split(deprels))


def _check(need: str, valid: Sequence[str] = (*TAG_SETS, "parse")) -> None:
    if need not in valid:
        raise InputError(f"{need!r} is not a tag set. Choose from {', '.join(TAG_SETS)}.")


def _identity(need: str, source: str, files: Sequence[Path]) -> str:
    rule = CHUNK_REVISION if need == "chunk" else None
    return key_of(ANNOTATION_REVISION, need, rule, source, digest_files(files) if files else None)


# The identity is part of these caches' keys, so that a model fitted again in the same folder is loaded again.
@lru_cache(maxsize=2)
def _parser(folder: Path | None, identity: str) -> Parser:
    return Parser(folder)


@lru_cache(maxsize=2)
def _supertagger(source: Path | str, identity: str) -> Annotator[Words]:
    return DepccgSupertagger() if source == "depccg" else StanzaSupertagger(Path(source))
