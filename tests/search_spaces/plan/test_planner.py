import json
from collections import Counter
from pathlib import Path

import pytest

from search_spaces.file.loading import load_sweep, preset_names
from search_spaces.plan.expansion import expand
from sweeps.request import Request
from trainable.corpus.demo import write_demo
from trainable.keys import key_of
from trainable.registry.identity import stage_keys

# A change here orphans users' stored results. It must be deliberate, with a bumped revision.
PINNED = {
    "demo": "e7820f2e3220bf00",
    "full-grid": "529be6fbc98e4d56",
    "subicap-segmenters": "d4ead7ec27414174",
    "subicap-table1": "6fb5f6fdebfe02f4",
    "subicap-table3": "c416cfbcda199dd0",
    "syncap-table1": "e750b398830bd929",
    "syncap-table2": "5b21b07ca23d817a",
    "syncap-table3": "ce35b766f803be6a",
}


@pytest.mark.parametrize("preset", preset_names())
def test_the_presets_keys_stay_as_they_are(preset):
    keys = [stage_keys(cell.settings, "data").trial for cell in expand(load_sweep(preset))]
    assert key_of(keys) == PINNED[preset]


@pytest.mark.parametrize(
    "example", sorted((Path(__file__).parents[2] / "examples").glob("*.yaml")), ids=lambda p: p.stem
)
def test_every_example_is_a_valid_sweep(example):
    assert expand(load_sweep(example))


def test_table_1_has_16_variants_on_4_splits_even_without_data(tmp_path):
    plan = Request("syncap-table1", tmp_path, ["seed=0,1"]).planner.plan()
    assert len({trial.key for trial in plan.trials}) == 128
    assert set(Counter((t.settings["heldout"], t.settings["seed"]) for t in plan.trials).values()) == {16}
    assert plan.problems == ("data.captions is not set. Name your captions file, or use `data: demo`.",)


@pytest.fixture
def keys(tmp_path):
    write_demo(tmp_path, 40)
    (tmp_path / "sweep.yaml").write_text(
        "data: {captions: captions.json, features: features.h5, annotations: annotations.conllu}\n"
        "grid: {planning: [standard, interleave], tags: pos}\nmetrics: bleu\n"
    )

    def keys(*overrides, folder=tmp_path):
        plan = Request(folder / "sweep.yaml", tmp_path / "workspace", overrides).planner.plan()
        assert not plan.problems
        return [trial.key for trial in plan.trials]

    return keys


@pytest.mark.parametrize(("split", "is_read"), [("train", True), ("val", True), ("test", False)])
def test_an_edited_caption_changes_the_keys_of_the_trials_that_read_it(keys, tmp_path, split, is_read):
    before, corpus = keys(), json.loads((tmp_path / "captions.json").read_text())
    next(image for image in corpus["images"] if image["split"] == split)["sentences"].pop()
    (tmp_path / "captions.json").write_text(json.dumps(corpus))
    assert [old != new for old, new in zip(before, keys(), strict=True)] == [is_read, is_read]


def test_new_annotations_change_only_the_planned_trials(keys, tmp_path):
    before, file = keys(), tmp_path / "annotations.conllu"
    file.write_text(file.read_text().replace("\tADJ\t", "\tX\t"))
    assert [old != new for old, new in zip(before, keys(), strict=True)] == [False, True]


def test_paths_names_resources_and_metrics_are_not_part_of_a_key(keys, tmp_path):
    before = keys()
    (tmp_path / "moved").mkdir()
    for file in [*tmp_path.glob("*.*")]:
        file.rename(tmp_path / "moved" / file.name)
    assert keys("name=other", "resources.cpus=3", "metrics=cider", folder=tmp_path / "moved") == before
    assert not (tmp_path / "workspace").exists()


def test_a_study_lists_its_budget_and_later_seeds_wait_for_its_choice(tmp_path):
    overrides = ["grid={model: [butd, butr], seed: [3, 4]}", "search.gradnorm.alpha.trials=6"]
    plan = Request("demo", tmp_path, overrides).planner.plan()
    butr = [
        (t.settings["seed"], t.settings["gradnorm.alpha"])
        for t in plan.trials
        if t.settings["model"] == "butr"
    ]
    assert butr == [(3, 1.5), (3, 2.0), (3, 2.5), (3, 4.0), (3, None), (3, None), (4, None)]
    assert (len(plan.studies), len(plan.rows), len(plan.trials)) == (1, 4, 9)


def test_a_cell_that_shares_another_cells_study_still_lists_a_trial_of_its_own(tmp_path):
    overrides = ["grid={model: butr, decode.beam: [1, 5]}", "search.gradnorm.alpha.trials=2"]
    plan = Request("demo", tmp_path, overrides).planner.plan()
    assert [(t.settings["decode.beam"], t.number) for t in plan.trials] == [(1, 0), (1, 1), (5, None)]


def test_cells_that_differ_under_one_of_a_searchs_choices_have_their_own_studies(tmp_path):
    overrides = ["grid={tags: [pos, dep]}", "search.planning=[standard, interleave]"]
    assert len(Request("demo", tmp_path, overrides).planner.plan().studies) == 2


def test_recall_at_5_is_never_computed_from_a_narrower_beam(tmp_path, real_data):
    overrides = ["grid={decode.beam: [2, 5]}", "heldout=1", f"data.parser={real_data}/stanza-ewt-small"]
    narrow, wide = Request("demo", tmp_path, overrides).planner.plan().trials
    assert "at least 5" in narrow.unavailable["recall"] and "recall" not in narrow.signatures
    assert "recall" in wide.signatures


def test_a_study_that_judged_the_earlier_ranking_loss_has_a_new_key(tmp_path):
    overrides = ["grid={model: butr}", "search={ranking.negatives: [all, hardest]}"]
    (study,) = Request("demo", tmp_path, overrides).planner.plan().studies
    assert study.key != key_of("study", study.extremes[0].models, study.space)
