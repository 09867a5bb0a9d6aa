"""A change to the training code gives new keys to the cells whose results it changes, and to no others."""

import pytest

from trainable.registry.cells import resolve
from trainable.registry.identity import stage_keys
from trainable.settings.definitions import STAGES
from trainable.settings.revisions import MODEL_REVISIONS, revision


@pytest.mark.parametrize(
    ("assigned", "revised"),
    [
        ({"model": "butd"}, []),
        ({"model": "ort"}, ["self_critical"]),
        ({"model": "ort", "net.dropout": 0}, []),
        ({"model": "m2", "size": "tiny"}, []),
        ({"model": "butd", "size": "small"}, ["self_critical"]),
        ({"model": "butr"}, ["train"]),
        ({"model": "butr", "ranking.negatives": "all"}, []),
        ({"model": "butr", "size": "tiny"}, []),
        ({"model": "butr", "size": "tiny", "ranking.negatives": "hardest"}, ["train"]),
    ],
)
def test_only_decoder_dropout_and_the_hardest_negative_have_a_second_revision(assigned, revised):
    settings = resolve(assigned | {"self_critical": "greedy"})
    assert [stage for stage in STAGES if revision(stage, settings) != 1] == revised


@pytest.mark.parametrize(
    ("size", "baseline", "temperature"),
    [("small", "greedy", 0.5), ("small", "beam", None), ("tiny", "greedy", None), ("paper", "greedy", None)],
)
def test_the_temperature_enters_only_the_keys_of_small_cells_that_sample(size, baseline, temperature):
    settings = resolve({"size": size, "self_critical": baseline})
    assert settings.used.get("self_critical.temperature") == temperature


def test_a_models_revision_reaches_that_model_alone(monkeypatch):
    def keys():
        return [stage_keys(resolve({"model": name}), "data").trial for name in MODEL_REVISIONS]

    before = keys()
    monkeypatch.setitem(MODEL_REVISIONS, "m2", MODEL_REVISIONS["m2"] + 1)
    assert [name for name, key in zip(MODEL_REVISIONS, keys(), strict=True) if key not in before] == ["m2"]
