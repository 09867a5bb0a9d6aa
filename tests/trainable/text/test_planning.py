import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainable.errors import InputError
from trainable.text.planning import Layout
from trainable.text.vocabulary import END, SPECIALS, START, fit_subwords, fit_words

PLANNINGS = ["standard", "interleave", "sequential", "multitask"]
WORDS = ["a", "dog", "dogs", "climbing", "climbs", "'s", "café", "t-shirt", "猫", "3/4"]
CORPUS = [WORDS, WORDS[::-1], WORDS[2:7]] * 5
TAGS = ["NOUN", "S[dcl]\\NP", "dog"]
VOCABULARIES = {
    "word": fit_words(CORPUS, 100, 1),
    "unigram": fit_subwords(CORPUS, 27, "unigram"),
    "bpe": fit_subwords(CORPUS, 32, "bpe"),
}
tagged_captions = st.lists(st.tuples(st.sampled_from(WORDS), st.sampled_from(TAGS)), min_size=1, max_size=8)


def layout_of(planning, kind="word", max_words=8, captions=CORPUS):
    return Layout.fit(
        planning, VOCABULARIES[kind], captions, [] if planning == "standard" else [TAGS], max_words
    )


def spelled(layout, tokens):
    names = [*SPECIALS, *layout.vocabulary.units, *layout.vocabulary.tags]
    return " ".join(names[token] for token in tokens)


@pytest.mark.parametrize(
    ("planning", "wanted"),
    [
        ("standard", ["<start> ▁a ▁dog <end>"]),
        ("interleave", ["<start> dog ▁a NOUN ▁dog <end>"]),
        ("sequential", ["<plan> dog NOUN <start> ▁a ▁dog <end>"]),
        ("multitask", ["<start> ▁a ▁dog <end>", "<plan> dog NOUN <end>"]),
    ],
)
def test_each_planning_writes_the_papers_sequences(planning, wanted):
    layout = layout_of(planning)
    (sequences,) = layout.write([["a", "dog"]], [["dog", "NOUN"]])
    assert [spelled(layout, tokens) for tokens in sequences] == wanted
    assert sequences[0][0] == layout.opening


@pytest.mark.parametrize("planning", PLANNINGS)
@pytest.mark.parametrize("kind", VOCABULARIES)
@given(tagged_captions)
def test_reading_undoes_writing_within_the_token_limit(planning, kind, tagged):
    words, tags = map(list, zip(*tagged, strict=True))
    layout = layout_of(planning, kind, captions=[words])
    layout = Layout.from_json(json.loads(json.dumps(layout.to_json())))
    generated = layout.write([words], [tags])[0][0][1:]
    caption = layout.read(generated)
    assert list(caption.words) == words
    assert list(caption.tags) == (tags if layout.generates_tags else [])
    assert not caption.truncated and not caption.malformed
    assert len(generated) <= layout.max_steps
    assert set(generated).isdisjoint(layout.banned)


def test_a_word_of_several_pieces_has_one_tag_before_its_first_piece():
    layout = layout_of("interleave", "bpe")
    first, tag, *pieces, last = spelled(layout, layout.write([["climbing"]], [["NOUN"]])[0][0]).split()
    assert (first, tag, "".join(pieces), last) == ("<start>", "NOUN", "▁climbing", "<end>")
    assert len(pieces) > 1


def test_an_unknown_word_takes_its_tag_with_it_and_an_unseen_tag_is_unknown():
    layout = layout_of("interleave")
    tokens = layout.write([["zebra", "dog"]], [["NOUN", "VERB"]])[0][0]
    assert spelled(layout, tokens) == "<start> <unk> <unk> <unk> ▁dog <end>"


def test_broken_outputs_are_read_and_counted():
    layout = layout_of("interleave", max_words=2)
    tag, word = layout.vocabulary.first_tag, len(SPECIALS)
    assert layout.read([tag, word, word, END]).malformed
    assert layout.read([tag, word, tag]).truncated
    assert layout.read([tag, tag]).words == ()
    too_long = layout.read([tag, word] * 3 + [END])
    assert too_long.truncated and len(too_long.words) == len(too_long.tags) == 2
    sequential = layout_of("sequential")
    assert sequential.read([sequential.vocabulary.first_tag, START, word, word, END]).malformed


def test_words_are_kept_by_count_then_spelling():
    captions = [["b", "a", "c", "c", "d"], ["b", "a", "c"]]
    assert fit_words(captions, 2, 1).units == ("▁c", "▁a")
    assert fit_words(captions, 10, 2).units == ("▁c", "▁a", "▁b")


@pytest.mark.parametrize(("size", "cause"), [(5000, r"can supply at most \d+"), (5, r"need at least \d+")])
@pytest.mark.parametrize("algorithm", ["unigram", "bpe"])
def test_a_size_that_the_corpus_cannot_supply_is_refused_with_the_bound(size, cause, algorithm):
    with pytest.raises(InputError, match=f"vocab: {size}: the training captions {cause}"):
        fit_subwords(CORPUS, size, algorithm)
