"""The input that the checks use. It is made up, in the shape of the real data where that is known."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from trainable.corpus.captions import CaptionedImage
from trainable.syntax.sentence import Sentence
from trainable.text.vocabulary import Vocabulary


def _parsed(words: str, upos: str, heads: str, deprels: str) -> Sentence:
    forms = tuple(words.split())
    return Sentence(forms, forms, tuple(upos.split()), tuple(map(int, heads.split())), tuple(deprels.split()))


SENTENCES = (
    _parsed(
        "a brown dog runs on the grass",
        "DET ADJ NOUN VERB ADP DET NOUN",
        "3 3 4 0 7 7 4",
        "det amod nsubj root case det obl",
    ),
    _parsed(
        "2 children ride a red bicycle",
        "NUM NOUN VERB DET ADJ NOUN",
        "2 3 0 6 6 3",
        "nummod nsubj root det amod obj",
    ),
    _parsed("a man in a t-shirt", "DET NOUN ADP DET NOUN", "2 0 5 5 2", "det root case det nmod"),
    _parsed("snow", "NOUN", "0", "root"),
)


@dataclass(frozen=True)
class Sample:
    feature_width: int
    regions: int = 36
    has_padding: bool = False  # true if the images are known to differ in their number of regions
    vocabulary: Vocabulary | None = None
    images: Callable[[], Sequence[CaptionedImage]] = tuple  # some real ones, for metrics
