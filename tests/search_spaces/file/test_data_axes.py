"""Data keys in the grid, as people write them."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from search_spaces.file.data_axes import DataAxes
from search_spaces.file.loading import load_sweep
from search_spaces.file.overrides import parse_filters
from search_spaces.plan.expansion import Expansion, expand
from trainable.errors import InputError
from trainable.preparation.data_config import DataConfig

DATA = "data: {captions: c.json, images: photos}\n"


@pytest.fixture
def load(tmp_path, monkeypatch):
    (tmp_path / "sweeps").mkdir()
    monkeypatch.chdir(tmp_path)

    def load(text, overrides=(), data=DATA):
        (tmp_path / "sweeps/s.yaml").write_text(data + text)
        return load_sweep(tmp_path / "sweeps/s.yaml", overrides)

    return load


def labels(sweep):
    return [dict(cell.data.labels) for cell in expand(sweep)]


def configs(sweep):
    expansion = Expansion(sweep)
    return [expansion.axes.variants[cell.data.variant] for cell in expansion.cells()]


@pytest.mark.parametrize(
    ("key", "values", "shown"),
    [
        ("backbone", ["microsoft/resnet-50", "./models/dino"], ["microsoft/resnet-50", "dino"]),
        ("grid_side", [2, None], [2, "none"]),
        ("train_share", [0.25, 1], [0.25, 1.0]),
        ("features", ["a/v1/f.h5", "b/v1/f.h5", "/far/away/g.h5"], ["a/v1/f.h5", "b/v1/f.h5", "g.h5"]),
        ("captions", ["a.json", ["a.json", "b.json"]], ["a.json", "a.json+b.json"]),
        ("splits", [{"train": "a", "val": "v"}, {"train": "b", "val": "v"}], ["train:a", "train:b"]),
        ("fields", [{"caption": "alt"}, {"caption": "text"}], ["caption:alt", "caption:text"]),
    ],
)
def test_an_axis_gives_the_data_that_the_section_would_under_short_labels(load, key, values, shown):
    sweep = load(f"grid: {{data.{key}: {json.dumps(values)}}}")
    assert labels(sweep) == [{f"data.{key}": label} for label in shown]
    sections = [{"captions": "c.json", "images": "photos", key: value} for value in values]
    assert configs(sweep) == [load("", data=f"data: {json.dumps(each)}").data for each in sections]


def test_nested_and_dotted_axes_are_the_same_and_keep_their_siblings(load, tmp_path):
    data = "data: {captions: c.json, splits: {val: v.txt}}\n"
    dotted = load("grid: {data.splits.train: [a.txt, b.txt, a.txt]}", data=data)
    assert dotted == load("grid: {data: {splits: {train: [a.txt, b.txt]}}}", data=data)
    assert [(each.splits.train, each.splits.val) for each in configs(dotted)] == [
        ((tmp_path / "sweeps" / name,), (tmp_path / "sweeps/v.txt",)) for name in ("a.txt", "b.txt")
    ]


def test_a_grid_without_the_axis_has_the_sections_value_and_imported_features_have_no_backbone(load):
    assert labels(load("grid: [{data.backbone: x/y, data.train_share: 0.5}, {data.features: f.h5}]")) == [
        {"data.backbone": "x/y", "data.train_share": 0.5, "data.features": "none"},
        {"data.train_share": 1.0, "data.features": "f.h5"},
    ]


@pytest.mark.parametrize(
    ("overrides", "sides"),
    [
        (["data.grid_side=3"], [3]),
        (["data.grid_side=3,null"], [3, None]),
        (["data.grid_side=[3, 5]"], [3, 5]),
        (["grid.data.grid_side=3,5"], [3, 5]),
        ({"data.grid_side": [3, 5]}, [3, 5]),
    ],
)
@pytest.mark.parametrize("text", ["", "grid: {data.grid_side: [1, 2]}"])
def test_set_makes_or_replaces_an_axis(load, text, overrides, sides):
    assert [each.grid_side for each in configs(load(text, overrides))] == sides


def test_on_the_command_line_commas_make_an_axis_and_brackets_one_value(load, tmp_path):
    a, b = tmp_path / "a", tmp_path / "b"
    assert [each.captions for each in configs(load("", ["data.captions=a,b"]))] == [(a,), (b,)]
    assert [each.captions for each in configs(load("", ["data.captions=[a,b]"]))] == [(a, b)]
    (tmp_path / "a,b").touch()
    assert [each.captions for each in configs(load("", ["data.captions=a,b"]))] == [(tmp_path / "a,b",)]
    whole = load("grid: {data.splits: [{train: x}, {train: y}]}", ["data.splits.val=a"])
    assert [each.splits.val for each in configs(whole)] == [(a,), (a,)]


@pytest.mark.parametrize("name", ["feats/b.h5", "sweeps/feats/b.h5", "b.h5"])
def test_a_value_is_named_as_in_the_file_from_here_or_by_its_label(load, tmp_path, name):
    grid = "grid: {data.features: [feats/a.h5, feats/b.h5]}\n"
    sweep = load(f"{grid}baseline: {{data.features: {name}}}")
    assert sweep.baseline == {"data.features": "b.h5"}
    assert parse_filters([f"data.features={name}"], sweep, tmp_path / "sweeps") == {"data.features": ["b.h5"]}
    assert labels(load(f"{grid}exclude: {{data.features: {name}}}")) == [{"data.features": "a.h5"}]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "grid: {data.backbon: [a, b]}",
            "line 2: unknown key 'data.backbon'. The nearest is 'data.backbone'",
        ),
        ("grid: {data.splits.trian: [a, b]}", "The nearest is 'data.splits.train'"),
        ("grid: {data.train_share: [0, 1]}", "line 2: data.train_share cannot be 0"),
        ("grid: {data.train_share: [true]}", "should be a number"),
        ("grid: {data: [demo, demo]}", "list of grids"),
        ("base: {data.train_share: 0.5}", "goes under data"),
        ("search: {data.train_share: {low: 0.1, high: 1}}", "cannot be searched"),
        ("baseline: {data.shares: 1}", "line 2: unknown key 'data.shares'"),
        ("grid: {data.demo.seed: [0, 1]}", "with data.demo.seed=0, the demo corpus brings its own"),
        (f"grid: {{data.demo.seed: {[*range(40)]}, data.grid_side: {[*range(1, 31)]}}}", "1,200 variants"),
        ("grid: {data.evaluations.val.captions: a}", "taken by capsweep"),
    ],
)
def test_a_bad_axis_is_refused_with_its_cause(load, text, message):
    with pytest.raises(InputError, match=message):
        expand(load(text))


@given(st.lists(st.lists(st.sampled_from(["a", "b", "none", "x" * 70]), min_size=1, max_size=4), max_size=6))
def test_different_paths_have_different_short_labels(parts):
    values = [None, *dict.fromkeys("/" + "/".join(each) for each in parts)]
    grid = {"data.features": values}
    shown = DataAxes(DataConfig(), [grid]).labelled(grid)["data.features"]
    assert len(set(shown)) == len(values)
    assert max(map(len, shown)) < 65
