import random

import pytest

from trainable.metrics.inputs import MetricOptions
from trainable.syntax.sources import SyntaxSources


@pytest.fixture
def no_tagger(tmp_path):
    return MetricOptions(SyntaxSources(tmp_path))


def test_measures_of_a_small_corpus(score, no_tagger):
    references = [["A dog runs."], ["A cat sleeps."], ["A bird"], ["The dog"]]
    captions = [["a dog", "ignored words"], ["A dog."], ["a big cat"], [""]]
    training = ["A dog!", "The cat sleeps", "big"]
    assert score("diversity", references, captions, no_tagger, training) == pytest.approx(
        # Of a, dog, the, cat and sleeps, which training and references share, three are generated.
        {"Length": 7 / 4, "Types": 4, "Unique": 2 / 4, "Novel": 1 / 4, "Coverage": 3 / 5}
    )


def test_what_cannot_be_measured_is_left_out(score, no_tagger):
    assert score("diversity", [["a dog"]], [[""]], no_tagger) == {"Length": 0, "Types": 0, "Unique": 0}


def test_type_token_ratios_count_whole_blocks_of_a_thousand(score, no_tagger):
    scores = score("diversity", [["a"]] * 900, [["a black cat"]] * 900, no_tagger)
    assert (scores["TTR1"], scores["TTR2"]) == (0.003, 0.003)  # "cat a" crosses from caption to caption


def test_type_token_ratios_do_not_depend_on_the_order_of_images(score, no_tagger):
    grouped = [[f"a thing{image // 10}"] for image in range(2000)]
    shuffled = random.Random(0).sample(grouped, len(grouped))
    scores = score("diversity", [["a"]] * 2000, grouped, no_tagger)
    assert scores == score("diversity", [["a"]] * 2000, shuffled, no_tagger)
    # In file order a block would hold 51 types; 500 random draws from 200 things hold about 189.
    assert scores["TTR1"] == pytest.approx(0.19, abs=0.01)


def test_local_recall_asks_for_content_words_of_all_five_references(score, tiny_parser):
    references = [
        ["a black cat near a dog"] * 4 + ["a black cat near a bus"],
        ["a red bus"] * 5,
        ["a dog"] * 4 + ["a cat"],
    ]
    captions = [["a cat near a dog"], ["a red bus"], ["a dog"]]
    options = MetricOptions(SyntaxSources(tiny_parser))
    assert score("diversity", references, captions, options)["Local_recall"] == 3 / 4
