import pytest

from trainable.errors import InputError
from trainable.syntax.concept_pairs import resolve_pairs
from trainable.syntax.heldout import first_leak, hold_out, images_per_pair

PAIRS = resolve_pairs(["black cat", "red bus"])


@pytest.fixture
def pool(parsed):
    def said(text):
        return parsed("{}/ADJ/2/amod {}/NOUN/0/root".format(*text.split()))

    return {
        "a": [said("white cat"), said("black kitten")],
        "b": [said("black bus"), said("red cat")],
        "c": [said("red bus"), said("red minibus"), said("black cat")],
        "d": [],
    }


def test_one_caption_with_a_pair_takes_its_image_out_of_training(pool):
    splits = hold_out(PAIRS, pool, {"x": pool["b"], "y": pool["a"]}, [])
    assert splits == {"train": ["b", "d"], "val": ["a", "c"], "test": ["y"]}


def test_images_are_counted_once_per_pair(pool):
    assert images_per_pair(PAIRS, pool) == {"black_cat": 2, "red_bus": 1}


def test_an_image_that_only_spells_a_pair_is_in_no_split(pool):
    assert hold_out(PAIRS, pool, {}, ["a", "b"]) == {"train": ["d"], "val": ["a", "c"], "test": []}


def test_the_check_needs_no_parser_and_quotes_the_caption():
    assert first_leak(PAIRS, ["A red cat.", "Two Black kittens play.", "A bus"]) == "two black kittens play."
    assert first_leak(PAIRS, ["a tired bus", "it is black", "cat on a red", "bus"]) is None


@pytest.mark.parametrize(
    ("images", "message"), [("bd", "nothing to validate on"), ("ac", "nothing to train on")]
)
def test_an_empty_side_is_refused(pool, images, message):
    with pytest.raises(InputError, match=message):
        hold_out(PAIRS, {image: pool[image] for image in images}, {}, [])
