import json

import pytest

from trainable.errors import InputError
from trainable.keys import key_of
from trainable.syntax.concept_pairs import CATEGORIES, HELDOUT_SETS, describe, resolve_pairs
from trainable.syntax.sentence import EMPTY

PAIRS = resolve_pairs(list(HELDOUT_SETS))


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("black cat", "black/ADJ/2/amod kittens=kitten/NOUN/0/root", True),
        ("black cat", "cat/NOUN/3/nsubj is=be/AUX/3/cop black/ADJ/0/root", True),
        ("black cat", "white/ADJ/4/amod and/CCONJ/3/cc black/ADJ/1/conj cat/NOUN/0/root", True),
        ("black cat", "cat/NOUN/0/root on/ADP/4/case black/ADJ/4/amod sofa/NOUN/1/nmod", False),
        ("black cat", "black/NOUN/2/compound cat/NOUN/0/root", False),
        ("black cat", "black/ADJ/2/amod cat/VERB/0/root", True),
        ("black cat", "red/ADJ/4/amod white/ADJ/1/conj black/ADJ/2/conj cat/NOUN/0/root", False),
        ("black cat", "cat/NOUN/0/nsubj black/ADJ/1/dep", False),  # the root's head is not the last word
        ("eat horse", "pony/NOUN/2/nsubj grazes=graze/VERB/0/root", True),
        ("eat horse", "horse/NOUN/0/root eating=eat/VERB/1/acl", True),
        ("eat horse", "horse/NOUN/0/root that/PRON/3/nsubj eats=eat/VERB/1/acl:relcl", True),
        ("eat horse", "horse/NOUN/3/nsubj:pass is=be/AUX/3/aux:pass eaten=eat/VERB/0/root", False),
        ("eat horse", "man/NOUN/2/nsubj eats=eat/VERB/0/root horse/NOUN/2/obj", False),
        ("green frog", "green/ADJ/2/amod frog/NOUN/0/root", True),
        ("jump dog", "puppy/NOUN/2/nsubj jumps=jump/VERB/0/root", True),
    ],
)
def test_a_pair_needs_the_modifier_to_apply_to_the_noun(parsed, name, text, expected):
    (pair,) = resolve_pairs([name])
    assert pair.matches(parsed(text)) is expected
    assert not pair.matches(EMPTY)


def test_the_sets_and_the_categories_each_divide_the_24_pairs():
    assert len(set(PAIRS)) == 24
    assert [len(names) for names in HELDOUT_SETS.values()] == [6] * 4
    assert {(pair.category, pair.name) for pair in PAIRS} == {
        (category, name) for category, names in CATEGORIES.items() for name in names
    }


def test_the_sets_are_those_of_the_published_results(real_data):
    for name, pairs in HELDOUT_SETS.items():
        published = json.loads((real_data / "syncap" / name / "butd.expected.json").read_text())
        assert set(pairs) == set(published["recall_at_5"])


def test_spellings_of_one_pair_count_once():
    assert resolve_pairs(["Heldout_1", "black cat", " Black_Cat "]) == PAIRS[:6]


def test_own_synonyms_replace_the_published_ones_and_change_the_description():
    (pair,) = resolve_pairs(["small plane"], {"Plane": ["Glider"]})
    assert pair.nouns == {"plane", "glider"}
    assert "tiny" in pair.modifiers
    assert describe([pair]) != describe(resolve_pairs(["small plane"]))


def test_order_and_unused_synonyms_leave_the_key_alone():
    first = resolve_pairs(["red bus", "black cat"], {"dog": ["mongrel"]})
    assert key_of(describe(first)) == key_of(describe(resolve_pairs(["black cat", "red bus"])))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("heldout1", "Did you mean heldout_1"),
        ("heldout_5", "neither"),
        ("big black cat", "two lemmas"),
        ("", "''"),
    ],
)
def test_what_is_no_pair_is_refused(name, message):
    with pytest.raises(InputError, match=message):
        resolve_pairs([name])


def test_a_synonym_of_two_words_is_refused():
    with pytest.raises(InputError, match="'fire truck' could never match"):
        resolve_pairs(["red truck"], {"truck": ["fire truck"]})
