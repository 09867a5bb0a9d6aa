"""What every metric is given: the images' references, a system's outputs, and the settings."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar, cast

from trainable.metrics.ngrams import ReferenceNgrams
from trainable.syntax.concept_pairs import ConceptPair
from trainable.text.language import ENGLISH, UNSTATED, Language
from trainable.text.tokenizer import tokenize, tokenize_for_scoring

if TYPE_CHECKING:
    from PIL.Image import Image

    from trainable.syntax.sources import SyntaxSources

Prepared = TypeVar("Prepared")
_TOKENIZER = "ptb-1"  # a change that reaches only some captions goes in `tokenizer_revisions`


@dataclass(frozen=True)
class Evaluation:
    """The scored images. It keeps what metrics prepare from the references, so reuse it across systems."""

    image_ids: list[str]
    references: list[list[str]]  # image -> raw text
    training_captions: list[str] | None = None
    photograph: Callable[[str], "Image"] | None = None  # opens one by its image's id
    language: str = ENGLISH
    shared: dict[Hashable, Any] = field(default_factory=dict, repr=False, compare=False)  # with its subsets
    _prepared: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    def subset(self, images: Sequence[int]) -> "Evaluation":
        """An image may be named several times."""
        ids, references = ([each[image] for image in images] for each in (self.image_ids, self.references))
        return replace(self, image_ids=ids, references=references)  # type: ignore[arg-type]

    def prepared(self, key: Hashable, prepare: Callable[[], Prepared]) -> Prepared:
        """The result of `prepare`, which runs once for each `key`."""
        if key not in self._prepared:
            self._prepared[key] = prepare()
        return cast(Prepared, self._prepared[key])

    @cached_property
    def words(self) -> list[list[list[str]]]:
        """Image -> reference -> words, as a captioner or a parser sees them."""
        return [[tokenize(text, self.language) for text in texts] for texts in self.references]

    @cached_property
    def tokens(self) -> list[list[list[str]]]:
        """Image -> reference -> tokens, as pycocoevalcap sees them."""
        return [[tokenize_for_scoring(text, self.language) for text in texts] for texts in self.references]

    @cached_property
    def ngrams(self) -> ReferenceNgrams:
        return ReferenceNgrams(self.tokens)


@dataclass(frozen=True)
class Outputs:
    """One system's results, image by image in the evaluation's order."""

    captions: list[list[str]]  # n-best, best first
    tags: list[list[str]] | None = None  # of each best caption
    truncated: list[bool] | None = None
    malformed: list[bool] | None = None
    text_ranks: list[int] | None = None  # the best rank of the image's captions, from 0
    image_ranks: list[list[int]] | None = None  # the image's rank for each of its references, from 0
    language: str = ENGLISH  # which is not stored

    def to_json(self, image_ids: list[str]) -> dict[str, Any]:
        return {"image_ids": image_ids} | {stored: getattr(self, name) for name, stored in _STORED_AS.items()}

    @classmethod
    def from_json(cls, stored: dict[str, Any], language: str = ENGLISH) -> "Outputs":
        found: dict[str, Any] = {name: stored.get(key) for name, key in _STORED_AS.items()}
        return cls(**found, language=language)

    @cached_property
    def best(self) -> list[str]:
        """An image without any caption counts as one with an empty caption."""
        return [captions[0] if captions else "" for captions in self.captions]

    @cached_property
    def words(self) -> list[list[str]]:
        return [tokenize(caption, self.language) for caption in self.best]

    @cached_property
    def tokens(self) -> list[list[str]]:
        return [tokenize_for_scoring(caption, self.language) for caption in self.best]


_STORED_AS = {each.name: each.name for each in fields(Outputs) if each.name != "language"} | {"tags": "plans"}


def _released_models() -> "SyntaxSources":
    from trainable.syntax.sources import SyntaxSources  # it brings pyarrow, which listing metrics can spare

    return SyntaxSources()


@dataclass(frozen=True)
class MetricOptions:
    syntax: "SyntaxSources" = field(default_factory=_released_models)
    pairs: tuple[ConceptPair, ...] = ()
    tag_set: str | None = None  # when the outputs carry tags
    ranks: bool = False  # whether the outputs carry retrieval ranks
    bertscore_model: str = "google-bert/bert-base-uncased"  # a hub name or a folder
    photographs: str | None = None  # a digest of those that could be scored, if a metric reads them

    @property
    def language(self) -> Language:
        return self.syntax.language

    @property
    def tokenizer(self) -> str:
        """For signatures."""
        code = [] if self.language.code in (ENGLISH, UNSTATED) else [self.language.code]
        return "-".join([_TOKENIZER, *code, *["characters"] * self.language.is_by_character])
