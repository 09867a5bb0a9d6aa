from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainable.syntax.chunks import chunk_tags
from trainable.syntax.sentence import Sentence


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "a/DET/2/det cat/NOUN/4/nsubj is/AUX/4/aux lying/VERB/0/root "
            "on/ADP/7/case a/DET/7/det bed/NOUN/4/obl",
            "B-NP I-NP B-VP I-VP B-PP B-NP I-NP",
        ),
        (
            "a/DET/5/det black/ADJ/5/amod and/CCONJ/4/cc white/ADJ/2/conj cat/NOUN/0/root",
            "B-NP I-NP I-NP I-NP I-NP",
        ),
        ("cats/NOUN/0/root and/CCONJ/3/cc dogs/NOUN/1/conj", "B-NP O B-NP"),
        ("a/DET/2/det man/NOUN/4/nmod:poss 's/PART/2/case hat/NOUN/0/root", "B-NP I-NP I-NP I-NP"),
        ("ready/ADJ/0/root to/PART/3/mark jump/VERB/1/xcomp", "O B-VP I-VP"),
        ("man/NOUN/0/root in/ADP/3/case red/ADJ/1/nmod", "B-NP B-PP B-NP"),
        ("it/PRON/3/nsubj is/AUX/3/cop black/ADJ/0/root", "B-NP B-VP O"),
    ],
)
def test_heads_take_their_left_modifiers(parsed, text, expected):
    assert chunk_tags(parsed(text)) == expected.split()


@given(st.data(), st.integers(0, 10))
def test_any_parse_gives_one_valid_tag_per_word(data, length):
    def column(values):
        return tuple(data.draw(st.lists(st.sampled_from(values), min_size=length, max_size=length)))

    words = ("w",) * length
    upos = column(["NOUN", "VERB", "ADJ", "ADP"])
    deprels = column(["det", "amod", "aux", "case", "obj"])
    tags = chunk_tags(Sentence(words, words, upos, column(range(length + 1)), deprels))
    assert len(tags) == length
    assert all(before[1:] == tag[1:] for before, tag in pairwise(["O", *tags]) if tag.startswith("I"))
