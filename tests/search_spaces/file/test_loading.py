from pathlib import Path

import pytest

from search_spaces.file.loading import load_sweep
from search_spaces.file.overrides import parse_filters
from search_spaces.plan.expansion import expand
from trainable.errors import InputError

CLEAN = """\
data: demo
base:
  train.lr: 0.0001
grid:
  planning: [standard, multitask]
  tags: [pos]
  vocab: [word, 1000]
"""


@pytest.fixture
def load(tmp_path):
    def load(text, *overrides):
        (tmp_path / "my sweep.yaml").write_bytes(text.encode())
        return load_sweep(tmp_path / "my sweep.yaml", overrides)

    return load


@pytest.mark.parametrize(
    "typed",
    [
        CLEAN.replace("0.0001", "1e-4"),
        CLEAN.replace("1000", "1k"),
        CLEAN.replace("1000", "'1000'"),
        CLEAN.replace("[pos]", "POS"),
        CLEAN.replace("multitask", "Multi-Task"),
        CLEAN.replace("train.lr: 0.0001", "train: {lr: 1.0E-4}"),
        CLEAN.replace("[word, 1000]", "[word, 1000, 1k]"),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "---\n# a comment\n" + CLEAN + "search:\n",
    ],
)
def test_a_file_as_people_type_it_is_the_same_sweep(load, typed):
    assert load(typed) == load(CLEAN)


def test_paths_start_at_the_file_or_at_home_and_may_hold_spaces(load, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/someone")
    data = load("data:\n  captions: my data/a b.csv\n  images: ~/my photos\n").data
    assert (data.captions, data.images) == ((tmp_path / "my data/a b.csv",), Path("/home/someone/my photos"))
    assert data.backbone == "microsoft/resnet-50"


def test_a_path_on_the_command_line_starts_in_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a, b #1.json").touch()
    data = load_sweep("syncap-table1", ["data.captions=a, b #1.json", "data.features=not here.tsv"]).data
    assert (data.captions, data.features) == ((tmp_path / "a, b #1.json",), tmp_path / "not here.tsv")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            CLEAN.replace("planning", "planing"),
            r"line 5: unknown setting 'planing'. The nearest is 'planning'",
        ),
        (CLEAN.replace("train.lr", "lr"), r"line 3: unknown setting 'lr'. The nearest is 'train.lr'"),
        (CLEAN + "serch: {}\n", r"line 8: unknown key 'serch'. The nearest is 'search'"),
        (CLEAN + "size: tiny\n", r"line 8: unknown key 'size'. A trial setting goes under base or grid"),
        ("data:\n  splits:\n    dev: a\n    tset: b\n", r"line 3: unknown key 'dev'"),
        ("data:\n  caption: a\n", r"line 2: unknown key 'caption'. The nearest is 'captions'"),
        (CLEAN.replace("[pos]", "[pso]"), r"line 6: tags cannot be 'pso': it should be 'idle'"),
        (CLEAN.replace("0.0001", "-1"), r"line 3: train.lr cannot be -1: it should be greater than 0"),
        (CLEAN.replace("0.0001", "true"), r"line 3: train.lr cannot be True"),
        (CLEAN.replace("0.0001", "[1, 2]"), r"line 3: train.lr has several values. Move it under grid"),
        (CLEAN.replace("[pos]", "[]"), r"line 6: tags has no values"),
        (CLEAN + "  vocab: [300]\n", r'line 8: the key "vocab" is repeated'),
        (CLEAN.replace("base:", "base:\n  train: {lr: 1}"), r'line [34]: the key "train.lr" is repeated'),
        (CLEAN.replace("  tags", "\ttags"), r"line 6: not valid YAML"),
        (CLEAN + "metrics: [blue]\n", r"line 8: unknown metric 'blue'. The nearest is 'bleu'"),
        (CLEAN + "search:\n  train.beta2: {low: 0.9, high: 0.5}\n", r"line 9: .*low below high"),
        (CLEAN + "search:\n  seed: {low: 0, high: 5}\n", r"line 9: seed makes replicates"),
        (CLEAN + "search:\n  vocab: {low: 50, high: 90}\n", r"line 9: vocab is under both grid and search"),
        (CLEAN + "name: !!python/object/apply:os.getcwd {}\n", r"line 8: YAML tags are not allowed"),
        ("", "holds no sweep"),
        ("name: " + "[" * 50 + "]" * 50, "past the limit of 20 levels"),
        ("a: &a [1]\nb: [" + "*a, " * 300 + "]", "or 200 aliases"),
        (
            "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9)),
            "expand past 100,000",
        ),
        ("a: &a [*a]", "expand past|unknown key 'a'"),
        ("#" * 200_000, "longer than 100,000 characters"),
        (f"grid:\n  seed: {list(range(400))}\n  vocab: {list(range(50, 450))}\n", "160,000 combinations"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_input_is_refused_with_its_line_and_cause(load, text, message):
    with pytest.raises(InputError, match=message):
        load(text)


def test_unused_axes_collapse_and_a_list_of_grids_is_their_union(load):
    grids = "grid:\n- {planning: [standard, interleave], tags: [pos, dep, ccg]}\n- {model: [butd, m2]}\n"
    cells = expand(load(grids))
    assert [(c.settings.model, c.settings.used.get("tags"), len(c.combinations)) for c in cells] == [
        ("butd", None, 4),
        ("butd", "pos", 1),
        ("butd", "dep", 1),
        ("butd", "ccg", 1),
        ("m2", None, 1),
    ]
    chosen = parse_filters(["tags=DEP,ccg", "model=butd"], load_sweep("demo"), Path())
    assert [cell.matches(chosen) for cell in cells] == [True, False, True, True, False]


def test_a_self_critical_cell_brings_its_parent_with_the_parents_beam(load):
    parent, child = (cell.settings for cell in expand(load("base: {model: ort, self_critical: greedy}")))
    assert (parent.self_critical, parent.decode_beam, child.decode_beam) == ("none", 2, 5)
    assert parent.of_stage("train") == child.of_stage("train")


def test_set_replaces_an_axis_adds_one_or_fixes_a_searched_value(load):
    text = CLEAN + "search:\n  gradnorm.alpha: {low: 1, high: 3}\n"
    assert load(text).search["gradnorm.alpha"].first == (1.5, 2.0, 2.5)
    sweep = load(text, "vocab=300", "seed=0,1", "size=tiny", "data.demo.images=50", "gradnorm.alpha=2")
    assert sweep.grid == (
        {"planning": ("standard", "multitask"), "tags": ("pos",), "vocab": (300,), "seed": (0, 1)},
    )
    assert (sweep.base["size"], sweep.base["gradnorm.alpha"], sweep.search, sweep.data.demo.images) == (
        "tiny",
        2,
        {},
        50,
    )
    assert load(text, "search.gradnorm.alpha.trials=3").search["gradnorm.alpha"].trials == 3


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("sed=1", "unknown key 'sed'. The nearest is 'seed'"),
        ("size=huge", "--set size: size cannot be"),
        ("size", "key=value"),
    ],
)
def test_a_bad_override_is_named(load, override, message):
    with pytest.raises(InputError, match=message):
        load(CLEAN, override)


def test_a_search_that_decides_which_settings_count_removes_no_arm(load):
    cells = expand(load("grid: {segmenter: [unigram, bpe]}\nsearch: {vocab: [word, 50]}"))
    assert [(cell.settings.segmenter, cell.searched) for cell in cells] == [
        ("unigram", ["vocab"]),
        ("bpe", ["vocab"]),
    ]
    assert [cell.searched for cell in expand(load("search: {self_critical: [greedy, beam]}"))] == [
        [],
        ["self_critical"],
    ]


def test_a_fixed_value_replaces_the_axis_of_the_preset(load):
    cells = expand(load("preset: syncap-table2\nbase: {heldout: 1, pooling: mean, gradnorm.alpha: 2}"))
    assert [(cell.settings.planning, cell.searched) for cell in cells] == [
        ("standard", []),
        ("interleave", []),
    ]


def test_a_file_can_start_from_a_preset(load):
    sweep = load("preset: subicap-table1\ndata: {captions: a.json}\nbase: {size: small}\n")
    assert (sweep.name, sweep.base["model"], sweep.base["size"]) == ("my sweep", "ort", "small")
    assert sweep.grid == load_sweep("subicap-table1").grid
