import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainable.metrics import retrieval
from trainable.metrics.retrieval import retrieval_ranks


@given(st.integers(0, 1000), st.integers(1, 6), st.integers(1, 40))
def test_ranks_equal_a_count_of_the_wrong_answers_that_score_as_high(seed, images, at_once):
    generator = np.random.default_rng(seed)
    owner = generator.permutation(np.repeat(np.arange(images), generator.integers(1, 4, images)))
    image_vectors, caption_vectors = (generator.integers(-2, 3, (rows, 3)) for rows in (images, len(owner)))
    scores = image_vectors @ caption_vectors.T
    text = [int((row[owner != i] >= row[owner == i].max()).sum()) for i, row in enumerate(scores)]
    image = [[int((c >= c[i]).sum()) - 1 for c in scores.T[owner == i]] for i in range(images)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(retrieval, "_SCORES_AT_ONCE", at_once)
        assert retrieval_ranks(image_vectors, caption_vectors, owner) == (text, image)


@pytest.mark.parametrize("vector", [np.zeros(9), np.full(9, np.nan), np.random.default_rng(0).random(1024)])
def test_a_collapsed_model_ranks_last(vector):
    ranks = retrieval_ranks(np.tile(vector, (37, 1)), np.tile(vector, (74, 1)), np.arange(74) // 2)
    assert ranks == ([72] * 37, [[36, 36]] * 37)


def test_text_recall_counts_images_and_image_recall_counts_captions(score):
    ranks = {"text_ranks": [0, 4, 5, 10], "image_ranks": [[0, 0, 9], [1], [10, 4], [20, 0]]}
    assert score("retrieval", [["a"]] * 4, [["a"]] * 4, **ranks) == {
        "Text_R@1": 1 / 4,
        "Text_R@5": 2 / 4,
        "Text_R@10": 3 / 4,
        "Image_R@1": 3 / 8,
        "Image_R@5": 5 / 8,
        "Image_R@10": 6 / 8,
    }
