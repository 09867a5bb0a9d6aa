"""BLEU, CIDEr-D and ROUGE-L against pycocoevalcap's own scorers."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from pycocoevalcap.bleu.bleu import Bleu as ToolkitBleu
from pycocoevalcap.cider.cider import Cider as ToolkitCider
from pycocoevalcap.rouge.rouge import Rouge as ToolkitRouge

from trainable.metrics.bleu import Bleu
from trainable.metrics.cider import CiderD
from trainable.metrics.inputs import Evaluation, MetricOptions, Outputs
from trainable.metrics.registry import METRICS

WORDS = ["a", "cat", "dog", "on", "é"]
reference = st.lists(st.sampled_from(WORDS), min_size=1, max_size=12)
candidate = st.lists(st.sampled_from([*WORDS, "unseen", "new"]), max_size=12)
corpora = st.lists(st.tuples(st.lists(reference, min_size=1, max_size=6), candidate), min_size=1, max_size=8)


def for_toolkit(references, candidates):
    sides = references, [[words] for words in candidates]
    return [
        {image: [" ".join(words) for words in texts] for image, texts in enumerate(side)} for side in sides
    ]


def statistics_of(name, references, candidates):
    texts, captions = (list(side.values()) for side in for_toolkit(references, candidates))
    evaluation = Evaluation([str(image) for image in range(len(texts))], texts)
    return METRICS[name].statistics(evaluation, Outputs(captions), MetricOptions())


@settings(max_examples=150)
@given(corpora)
def test_bleu_equals_pycocoevalcaps(corpus):
    references, candidates = zip(*corpus, strict=True)
    expected, _ = ToolkitBleu().compute_score(*for_toolkit(references, candidates), verbose=0)
    scores = METRICS["bleu"].summarize(statistics_of("bleu", references, candidates))
    assert [scores[f"Bleu_{n}"] for n in (1, 2, 3, 4)] == pytest.approx(expected, abs=1e-9)
    assert Bleu(references).corpus(candidates) == pytest.approx(expected[3], abs=1e-9)


@settings(max_examples=150)
@given(corpora)
def test_cider_equals_pycocoevalcaps(corpus):
    references, candidates = zip(*corpus, strict=True)
    _, expected = ToolkitCider().compute_score(*for_toolkit(references, candidates))
    assert CiderD(references).scores(candidates, range(len(corpus))) == pytest.approx(expected, abs=1e-9)
    assert statistics_of("cider", references, candidates)["CIDEr"] == pytest.approx(expected, abs=1e-9)


@settings(max_examples=150)
@given(corpora)
def test_rouge_equals_pycocoevalcaps(corpus):
    references, candidates = zip(*corpus, strict=True)
    _, expected = ToolkitRouge().compute_score(*for_toolkit(references, candidates))
    assert statistics_of("rouge", references, candidates)["ROUGE_L"] == pytest.approx(expected, abs=1e-9)


@given(corpora, st.lists(st.tuples(candidate, st.integers(0, 7)), max_size=6))
def test_a_reward_does_not_depend_on_the_rest_of_its_batch(corpus, batch):
    references = [references for references, _ in corpus]
    assume(batch)
    candidates, images = [words for words, _ in batch], [image % len(corpus) for _, image in batch]
    expected = [
        ToolkitCider().compute_score(*for_toolkit(references, [words] * len(corpus)))[1][image]
        for words, image in zip(candidates, images, strict=True)
    ]
    assert CiderD(references).scores(candidates, images) == pytest.approx(expected, abs=1e-9)


def test_large_counts_and_many_references_are_kept_exactly():
    references = [[["a"] * 300, *([str(number), "b"] for number in range(300))], [["c", "d"]], [["b"]]]
    candidates = [["a"] * 290 + ["299", "b"], ["c"], ["b", "b"]]
    texts = for_toolkit(references, candidates)
    assert CiderD(references).scores(candidates, [0, 1, 2]) == pytest.approx(
        ToolkitCider().compute_score(*texts)[1], abs=1e-9
    )
    assert Bleu(references).corpus(candidates) == pytest.approx(
        ToolkitBleu().compute_score(*texts, verbose=0)[0][3], abs=1e-9
    )


def test_the_reward_takes_any_string_as_a_word():
    words = ["a b", "", "|||", "</s>"]
    reward = CiderD([[words], [["other"]]])
    assert reward.scores([words, ["a", "b"], []], [0, 0, 0]) == pytest.approx([10, 0, 0])
    assert reward.scores([], []).shape == (0,)


def test_references_without_a_word_score_nothing(score):
    for name, key in (("bleu", "Bleu_1"), ("cider", "CIDEr"), ("rouge", "ROUGE_L")):
        assert score(name, [["..."], ["?"]], [["a dog"], [""]])[key] == pytest.approx(0, abs=1e-9)


def test_misuse_raises_instead_of_scoring():
    with pytest.raises(ValueError, match="a reference for each"):
        CiderD([[["a"]], []])
    with pytest.raises(ValueError, match="1 candidates for 2 images"):
        Bleu([[["a"]], [["b"]]]).corpus([["a"]])
    for image in (-1, 1):
        with pytest.raises(IndexError):
            CiderD([[["a"]]]).scores([["a"]], np.array([image]))
