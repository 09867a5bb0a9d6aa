import numpy as np
import pytest

from trainable.errors import InputError
from trainable.metrics.inputs import Evaluation, MetricOptions, Outputs
from trainable.metrics.registry import METRICS
from trainable.syntax.annotators.stanza_parser import Parser
from trainable.syntax.concept_pairs import resolve_pairs
from trainable.syntax.sources import SyntaxSources

RECALL = METRICS["recall"]
REFERENCES = [
    ["A black cat.", "A black kitten near a dog", "a cat"],
    ["A black cat near a red bus", "a dog"],
    ["a black cat"],
    ["a white dog"],
]
CAPTIONS = [
    ["a cat", "", "a black kitten"],
    ["a red bus near a cat", "a cat near a black dog"],
    [*["a cat"] * 5, "a black cat"],
    ["a black cat near a red dog"],
]


@pytest.fixture
def options(tiny_parser):
    return MetricOptions(SyntaxSources(tiny_parser), resolve_pairs(["black_cat", "red_bus", "blue_bus"]))


def statistics_of(options):
    return RECALL.statistics(Evaluation(list("abcd"), REFERENCES), Outputs(CAPTIONS), options)


def test_recall_is_an_unweighted_mean_over_the_pairs_that_have_images(options):
    assert RECALL.summarize(statistics_of(options)) == pytest.approx(
        {
            "Recall@1": (0 + 1) / 2,
            "Recall@5": (1 / 3 + 1) / 2,
            "Recall@6": (2 / 3 + 1) / 2,
            "Recall@5/pair/black_cat": 1 / 3,
            "Recall@5/pair/red_bus": 1,
            "Recall@5/category/colour_animate": 1 / 3,
            "Recall@5/category/colour_inanimate": 1,
            "Recall@5/importance/1": (1 / 3 + 1) / 2,
            "Recall@5/importance/2": 1,
        }
    )


def test_a_resample_without_a_pairs_images_skips_that_pair(options):
    scores = RECALL.resample(statistics_of(options), np.array([[3.0, 0, 1, 0]]))
    assert scores["Recall@5"].tolist() == [0.75]
    assert np.isnan(scores["Recall@5/pair/red_bus"]).all()


def test_pairs_that_no_reference_holds_give_no_score(score, options):
    assert score("recall", [["a dog"]], [["a black cat"]], options) == {}


def test_a_sentence_is_parsed_once_and_only_if_it_can_count(score, options, monkeypatch):
    parsed, predict = [], Parser._predict
    monkeypatch.setattr(Parser, "_predict", lambda self, batch: parsed.extend(batch) or predict(self, batch))
    found, unneeded, unasked = "a black cat near a white bus", "a white bus near a bus", "a bus near a kitten"
    for _ in range(2):
        references = [["a black cat"], ["a black cat"], ["a dog"]]
        assert score("recall", references, [[found, unneeded], [found], [unasked]], options)["Recall@5"] == 1
    assert [text for text in map(" ".join, parsed) if "near" in text] == [found]


def test_the_signature_names_the_pairs_and_needs_a_parser(options, tmp_path):
    other = MetricOptions(options.syntax, resolve_pairs(["heldout_1"]))
    assert RECALL.signature(options) != RECALL.signature(other)
    with pytest.raises(InputError, match="Stanza"):
        RECALL.signature(MetricOptions(SyntaxSources(tmp_path), options.pairs))
