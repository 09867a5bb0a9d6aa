"""Token ids: the special tokens, then words or pieces, then tags."""

import base64
import io
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import chain
from typing import Any

from trainable.errors import InputError
from trainable.text.pretrained import PretrainedPieces

PAD, START, END, UNKNOWN = range(4)
SPECIALS = ("<pad>", "<start>", "<end>", "<unk>")
TAGS_OPENER = "<plan>"
WORD_MARK = "▁"  # SentencePiece's mark of a word's first piece; whole words carry it too


@dataclass(frozen=True)
class Vocabulary:
    units: tuple[str, ...]
    tags: tuple[str, ...] = ()  # outside SentencePiece, where they would distort the learned pieces
    segmenter: bytes | None = None  # SentencePiece's model
    pretrained: PretrainedPieces | None = None

    def __len__(self) -> int:
        return self.first_tag + len(self.tags)

    @property
    def first_tag(self) -> int:
        return len(SPECIALS) + len(self.units)

    @cached_property
    def tag_ids(self) -> dict[str, int]:
        return {tag: index for index, tag in enumerate(self.tags, self.first_tag)}

    @cached_property
    def surfaces(self) -> list[str]:
        """The text that each id adds to a caption. A space begins a word; tags add nothing."""
        units = [unit.replace(WORD_MARK, " ") for unit in self.units]
        return ["", "", "", f" {SPECIALS[UNKNOWN]}", *units, *[""] * len(self.tags)]

    @property
    def pretrained_ids(self) -> list[int]:
        """Each token's id in the model's own tokeniser, or -1 for an added one: a special token or a tag."""
        own = self.pretrained.ids if self.pretrained else [-1] * len(self.units)
        return [*[-1] * len(SPECIALS), *own, *[-1] * len(self.tags)]

    def words(self, tokens: Sequence[int]) -> list[str]:
        """Without the tags, and with the pieces joined."""
        if self.pretrained is None:
            return "".join(map(self.surfaces.__getitem__, tokens)).split()
        units = [token - len(SPECIALS) for token in tokens if len(SPECIALS) <= token < self.first_tag]
        return self.pretrained.text(units).split()

    def segment(self, words: Iterable[str]) -> dict[str, list[int]]:
        """The ids of each distinct word. Pieces never span words, so each is segmented once."""
        distinct = list(dict.fromkeys(words))
        if self.pretrained:
            own = {piece: index for index, piece in enumerate(self.pretrained.ids, len(SPECIALS))}
            return {
                word: [own[piece] for piece in found] if found and own.keys() >= set(found) else [UNKNOWN]
                for word, found in zip(distinct, self.pretrained.segment(distinct), strict=True)
            }
        if self.segmenter is None:
            ids = {unit[1:]: index for index, unit in enumerate(self.units, len(SPECIALS))}
            return {word: [ids.get(word, UNKNOWN)] for word in distinct}
        import sentencepiece

        pieces = sentencepiece.SentencePieceProcessor(model_proto=self.segmenter).encode(distinct)
        # SentencePiece's id 0 is its unknown piece, and a word with one is unknown as a whole.
        return {
            word: [UNKNOWN + piece for piece in found] if found and all(found) else [UNKNOWN]
            for word, found in zip(distinct, pieces, strict=True)
        }

    def to_json(self) -> dict[str, Any]:
        segmenter = None if self.segmenter is None else base64.b64encode(self.segmenter).decode()
        pretrained = {"pretrained": asdict(self.pretrained)} if self.pretrained else {}
        return {"units": self.units, "tags": self.tags, "segmenter": segmenter, **pretrained}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Vocabulary":
        segmenter = stored["segmenter"] and base64.b64decode(stored["segmenter"])
        pretrained = PretrainedPieces(**stored["pretrained"]) if "pretrained" in stored else None
        return cls(tuple(stored["units"]), tuple(stored["tags"]), segmenter, pretrained)


def fit_words(captions: Iterable[Sequence[str]], most: int, min_count: int) -> Vocabulary:
    counts = Counter(chain.from_iterable(captions))
    ranked = sorted(counts, key=lambda word: (-counts[word], word))
    kept = [word for word in ranked if counts[word] >= min_count][:most]
    if not kept:
        raise InputError(f"No training word occurs {min_count} times. Lower words.min_count.")
    return Vocabulary(tuple(WORD_MARK + word for word in kept))


def fit_subwords(captions: Iterable[Sequence[str]], size: int, algorithm: str) -> Vocabulary:
    """`size` counts the unknown piece, as SentencePiece does."""
    import sentencepiece

    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=(" ".join(words) for words in captions),
            model_writer=model,
            model_type=algorithm,
            vocab_size=size,
            character_coverage=1.0,
            normalization_rule_name="identity",  # or joined pieces would differ from the references
            max_sentence_length=1 << 16,
            bos_id=-1,
            eos_id=-1,
            num_threads=1,  # the pieces depend on the number of threads
            minloglevel=3,
        )
    except RuntimeError as error:
        if most := re.search(r"value <= (\d+)", str(error)):
            cause = f"can supply at most {most[1]}"
        elif least := re.search(r"required_chars\. \d+ vs (\d+)", str(error)):
            cause = f"need at least {least[1]}, for their characters alone,"
        else:
            raise InputError(f"vocab: {size}: SentencePiece could not fit the captions: {error}") from None
        raise InputError(f"vocab: {size}: the training captions {cause} {algorithm} pieces.") from None
    fitted = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    return Vocabulary(tuple(fitted.id_to_piece(list(range(1, len(fitted))))), segmenter=model.getvalue())


def fit_pretrained(captions: Iterable[Sequence[str]], tokenizer: Any) -> Vocabulary:
    """Those of a Hugging Face tokeniser's pieces that the captions use."""
    whole = PretrainedPieces.of(tokenizer)
    segmented = whole.segment(list(dict.fromkeys(chain.from_iterable(captions))))
    ids, first = sorted(set(chain.from_iterable(segmented))), {found[0] for found in segmented if found}
    units = (WORD_MARK * (piece in first) + whole.spelling(piece).replace(WORD_MARK, "_") for piece in ids)
    return Vocabulary(tuple(units), pretrained=PretrainedPieces(whole.tokenizer, ids))
