import pytest
from hypothesis import given
from hypothesis import strategies as st

from trainable.keys import key_of
from trainable.registry.cells import resolve
from trainable.registry.identity import stage_keys
from trainable.settings.definitions import DEFINITIONS, restore

assignments = st.fixed_dictionaries(
    {},
    optional={
        "model": st.sampled_from(["butd", "butr", "m2", "ort"]),
        "planning": st.sampled_from(["standard", "interleave"]),
        "tags": st.sampled_from(["pos", "dep"]),
        "vocab": st.sampled_from(["word", 300]),
        "segmenter": st.sampled_from(["unigram", "bpe"]),
        "gradnorm.alpha": st.sampled_from([1, 2.5]),
        "self_critical": st.sampled_from(["none", "beam"]),
        "regions.max": st.sampled_from([None, 10]),
        "decode.beam": st.integers(1, 3),
    },
)


def keys(**assigned):
    return stage_keys(resolve({name.replace("__", "."): value for name, value in assigned.items()}), "data")


@given(assignments, assignments)
def test_keys_are_equal_exactly_when_the_used_settings_are(first, second):
    one, other = resolve(first), resolve(dict(reversed(second.items())))
    assert (stage_keys(one, "data") == stage_keys(other, "data")) == (one.used == other.used)


@given(assignments)
def test_stored_settings_resolve_to_the_same_cell(assigned):
    settings = resolve(assigned)
    assert restore(settings.used).model_dump() == settings.model_dump()


def test_spellings_and_spelt_out_defaults_share_a_key():
    assert keys(vocab="1k", planning="Multi-Task", tags="POS", train__lr="1e-4") == keys(
        vocab=1000, planning="multitask"
    )
    assert keys(model="butr", gradnorm__alpha=2) == keys(model="butr", gradnorm__alpha=2.0)
    assert keys(tags="ccg", segmenter="bpe", gradnorm__alpha=9, self_critical__lr=1) == keys()


def test_a_later_stage_leaves_earlier_keys_alone():
    plain, wider, tuned = keys(), keys(decode__beam=3), keys(self_critical="beam")
    assert plain.models == wider.models == tuned.models[:1]
    assert len({plain.trial, wider.trial, tuned.trial}) == 3
    assert stage_keys(resolve({}), "other data").models != plain.models


def test_a_setting_that_is_none_is_not_hashed():
    assert "regions.max" in DEFINITIONS
    assert "regions.max" not in resolve({}).used


def test_only_json_values_can_be_hashed():
    with pytest.raises(TypeError):
        key_of(object())
