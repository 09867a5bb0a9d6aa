"""`exclude` and `sample`."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from search_spaces.file.loading import load_sweep
from search_spaces.file.schema import Sweep
from search_spaces.plan.expansion import expand
from sweeps.request import Request
from trainable.errors import InputError

GRID = {"model": ["butd", "m2"], "planning": ["standard", "interleave"], "tags": ["pos", "dep"]}


@pytest.fixture
def file(tmp_path):
    def write(**keys):
        (tmp_path / "s.yaml").write_text(json.dumps({"data": {"demo": {"images": 20}}} | keys, indent=1))
        return tmp_path / "s.yaml"

    return write


def values(cells, *names):
    return [
        tuple((cell.settings.used | dict(cell.data.labels)).get(name) for name in names) for cell in cells
    ]


def test_a_rule_drops_the_combinations_that_have_all_its_values(file):
    grid = {"model": ["butd", "m2", "ort"], "data.train_share": [0.1, 1]}
    path = file(grid=grid, exclude=[{"model": ["M2", "ort"], "data.train_share": 0.1}])
    assert values(expand(load_sweep(path)), *grid) == [("butd", 0.1), ("butd", 1), ("m2", 1), ("ort", 1)]
    assert values(expand(load_sweep(path, ["data.train_share=0.1"])), *grid) == [("butd", 0.1)]


def test_a_cell_stays_while_any_of_its_combinations_does(file):
    cells = expand(load_sweep(file(grid=GRID, exclude=[{"tags": "pos"}, {"model": "m2"}])))
    assert values(cells, "planning", "tags") == [("standard", None), ("interleave", "dep")]


def test_a_rule_sees_defaults_and_can_drop_an_invalid_cell(file):
    grid = [{"vocab": 50}, {"model": "m2", "net.width": [30, 32], "net.heads": 4}]
    exclude = [{"model": "butd", "data.train_share": 1}, {"net.width": 30}]
    assert values(expand(load_sweep(file(grid=grid, exclude=exclude))), "model", "net.width") == [("m2", 32)]


def test_a_rule_that_drops_nothing_is_pointed_out(file, tmp_path):
    path = file(grid=GRID, exclude=[{"model": "ort"}, {"model": "m2"}], metrics="bleu")
    plan = Request(path, tmp_path / "w").planner.plan()
    assert plan.warnings == ["A rule of exclude matches no cell: model=ort."]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"exclude": [{"modle": "m2"}]}, r"line \d+: unknown setting 'modle'"),
        ({"exclude": [{}]}, "empty rule"),
        ({"exclude": ["m2"]}, "should map settings to values"),
        ({"exclude": {"model": ["butd", "m2"]}}, "drops every cell"),
        ({"exclude": {"model": ["butd", "m2"]}, "sample": 2}, "drops every cell"),
        ({"exclude": {"train.lr": 0.1}, "search": {"train.lr": [0.1, 0.2]}}, "is searched"),
        ({"sample": 0}, "sample.arms"),
        ({"sample": {"arms": 2, "sede": 1}}, "unknown key 'sede'"),
    ],
)
def test_bad_rules_and_samples_are_refused(file, keys, message):
    with pytest.raises(InputError, match=message):
        expand(load_sweep(file(grid=GRID, **keys)))


@given(st.integers(1, 7), st.integers(0, 100))
def test_a_sample_has_whole_arms_and_a_larger_one_extends_it(arms, seed):
    def drawn(arms, **replicates):
        sample = {"arms": arms, "seed": seed}
        keys = {"name": "s", "grid": GRID | replicates, "exclude": {"model": "m2", "tags": "dep"}}
        return values(expand(Sweep.model_validate(keys | {"sample": sample})), *GRID)

    alone = drawn(arms)
    assert len(alone) == len(set(alone)) == min(arms, 5)
    assert ("m2", "interleave", "dep") not in alone
    assert set(alone) <= set(drawn(arms + 1))
    assert drawn(arms, seed=[0, 1], heldout=["heldout_1", "heldout_2"]) == [
        a for a in alone for _ in range(4)
    ]


def test_a_huge_grid_is_sampled_by_its_seed_and_the_draw_stays_as_it_is(file):
    names = ["net.width", "net.embedding", "net.attention", "train.batch_size"]
    grid = {name: [*range(2, 202)] for name in names}
    path = file(grid=grid, sample=3)
    first, second = (
        values(expand(load_sweep(path, [f"sample.seed={seed}"])), "net.width") for seed in (0, 1)
    )
    assert first == [(40,), (123,), (195,)]  # another draw would make a finished sweep train again
    assert second != first


def test_a_drawn_arm_brings_its_baseline(file):
    grid = {"planning": ["standard", "interleave"], "vocab": [*range(100, 200)]}
    cells = expand(load_sweep(file(grid=grid, sample=6, baseline={"planning": "standard"})))
    found = values(cells, *grid)
    planned = [vocab for planning, vocab in found if planning == "interleave"]
    assert planned
    assert all(("standard", vocab) in found for vocab in planned)
    assert len(found) <= 6 + len(planned)
