"""A pretrained decoder's own tokeniser. It is stored whole, so that decoding needs no model hub."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any


@dataclass(frozen=True)
class PretrainedPieces:
    tokenizer: str  # the JSON of Hugging Face's `tokenizers`
    ids: Sequence[int] = ()  # of the pieces that are in use

    @classmethod
    def of(cls, tokenizer: Any) -> "PretrainedPieces":
        """From a tokeniser of `transformers` or of `tokenizers`."""
        backend = getattr(tokenizer, "backend_tokenizer", tokenizer)
        if not hasattr(backend, "to_str"):
            raise TypeError(f"tokenizer must give a Hugging Face tokeniser, not {type(tokenizer).__name__}")
        return cls(backend.to_str())

    def segment(self, words: Sequence[str]) -> list[list[int]]:
        """Each word's pieces as they are inside a sentence. Only some tokenisers add the space themselves."""
        (twice,), (alone, spaced) = self._encoded(["a a"]), self._encoded(["a", " a"])
        space = " " if twice == alone + spaced else ""
        return self._encoded([space + word for word in words])

    def spelling(self, piece: int) -> str:
        return str(self._loaded.id_to_token(piece))

    def text(self, places: Sequence[int]) -> str:
        """Of the pieces at these places in `ids`. A piece may be part of a character."""
        return str(self._loaded.decode([self.ids[place] for place in places]))

    def _encoded(self, texts: list[str]) -> list[list[int]]:
        return [self._loaded.encode(text, add_special_tokens=False).ids for text in texts]

    @cached_property
    def _loaded(self) -> Any:
        from tokenizers import Tokenizer

        loaded = Tokenizer.from_str(self.tokenizer)
        loaded.no_padding()
        loaded.no_truncation()
        return loaded
