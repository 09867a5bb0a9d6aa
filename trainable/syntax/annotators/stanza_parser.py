"""Lemmas, parts of speech and dependencies from Stanza, offline, for words that are already tokenised."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

from trainable.errors import InputError
from trainable.syntax.annotators import model_files
from trainable.syntax.annotators.annotator import Annotator, Words
from trainable.syntax.sentence import EMPTY, Sentence
from trainable.text.language import ENGLISH


class Parser(Annotator[Sentence]):
    """Reads a Stanza model folder; None is the folder of Stanza's released models. Loads on first use."""

    def __init__(self, folder: Path | None, language: str = ENGLISH) -> None:
        super().__init__(EMPTY)
        self._folder, self._language = folder, language

    @cached_property
    def _pipeline(self) -> Any:
        model_files.parser_files(self._folder, self._language)
        folder = self._folder or model_files.released_folder()
        return load_pipeline(folder, model_files.PARSER_PROCESSORS, self._language)

    def _predict(self, batch: Sequence[Words]) -> list[Sentence]:
        document = self._pipeline([list(words) for words in batch])
        return [
            Sentence(
                words,
                tuple((word.lemma or word.text).lower() for word in parsed.words),
                tuple(word.upos for word in parsed.words),
                tuple(word.head for word in parsed.words),
                tuple(word.deprel for word in parsed.words),
            )
            for words, parsed in zip(batch, document.sentences, strict=True)
        ]


def load_pipeline(folder: Path, processors: Sequence[str], language: str = ENGLISH) -> Any:
    """On a GPU if there is one. Stanza loads with `weights_only=True`, so a model cannot carry code."""
    import stanza

    try:
        return stanza.Pipeline(
            language,
            dir=str(folder),
            processors=["tokenize", *processors],
            tokenize_pretokenized=True,
            download_method=None,
        )
    except UnpicklingError as error:
        raise InputError(
            f"A model in {folder} is damaged, or holds Python objects besides weights, which are never "
            "loaded. Download or fit it again with this version of Stanza."
        ) from error
    except (OSError, RuntimeError, EOFError, LookupError, ValueError, TypeError, AssertionError) as error:
        raise InputError(
            f"Stanza cannot load the model in {folder} ({type(error).__name__}: {error}). "
            "If it is damaged, download or fit it again."
        ) from error
