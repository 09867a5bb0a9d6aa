"""A change to the training code gives new keys to the cells whose results it changes, and to no others."""

from dataclasses import replace

import pytest

from trainable.registry.cells import resolve
from trainable.registry.identity import stage_keys
from trainable.registry.registry import BUILT_IN
from trainable.settings.definitions import STAGES
from trainable.settings.revisions import revision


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
    assert [stage for stage in STAGES if revision(stage, settings, 1) != 1] == revised


@pytest.mark.parametrize(
    ("size", "baseline", "temperature"),
    [("small", "greedy", 0.5), ("small", "beam", None), ("tiny", "greedy", None), ("paper", "greedy", None)],
)
def test_the_temperature_enters_only_the_keys_of_small_cells_that_sample(size, baseline, temperature):
    settings = resolve({"size": size, "self_critical": baseline})
    assert settings.used.get("self_critical.temperature") == temperature


def test_a_models_revision_reaches_that_model_alone(monkeypatch):
    def keys():
        return [stage_keys(resolve({"model": name}), "data").trial for name in BUILT_IN.models]

    before = keys()
    monkeypatch.setitem(BUILT_IN.models, "m2", replace(BUILT_IN.models["m2"], revision=2))
    assert [name for name, key in zip(BUILT_IN.models, keys(), strict=True) if key not in before] == ["m2"]
