"""The keys, and the stored data, of cells whose data differs."""

import json
import shutil

import h5py
import numpy as np
import pytest

from sweeps.request import Request
from sweeps.scheduling.capacity import planned_problems
from sweeps.scheduling.jobs import Jobs
from trainable.corpus.demo import write_demo
from trainable.preparation.prepared import read_split
from trainable.syntax.annotators.dispatch import LocalWorkers

DATA = {"captions": "a/captions.json", "features": "a/features.h5", "annotations": "a/annotations.conllu"}
OTHER = {"captions": "b/captions.json", "features": "b/features.h5"}


@pytest.fixture
def planner(tmp_path):
    for seed, name in enumerate("ab"):
        (tmp_path / name).mkdir()
        write_demo(tmp_path / name, 60, seed)

    def make(data=None, only=(), test=False, **keys):
        sweep = {"data": DATA | (data or {}), "metrics": "bleu", "base": {"size": "tiny"}} | keys
        (tmp_path / "s.yaml").write_text(json.dumps(sweep))
        return Request(tmp_path / "s.yaml", tmp_path / "w", only=only, test=test).planner

    return make


def keys_of(planner):
    plan = planner.plan()
    assert not plan.problems
    return [row.key for row in plan.rows]


def prepared(planner):
    plan = planner.plan()
    Jobs(planner, LocalWorkers(1)).prepare(plan.trials)
    return plan


def test_a_cell_has_one_key_whether_its_data_is_in_the_section_or_the_grid(planner):
    grid = {"data.features": ["a/features.h5", "b/features.h5"], "data.train_share": [0.5, 1]}
    sections = [
        {"features": f"{name}/features.h5"} | share for name in "ab" for share in ({"train_share": 0.5}, {})
    ]
    alone = [key for section in sections for key in keys_of(planner(section))]
    assert keys_of(planner(grid=grid)) == alone
    assert len(set(alone)) == 4
    assert (
        keys_of(planner(grid=grid, only=["data.features=b/features.h5", "data.train_share=1"])) == alone[3:]
    )


def test_copies_of_the_data_and_unread_data_give_one_cell(planner, tmp_path):
    shutil.copy(tmp_path / "a/features.h5", tmp_path / "copy.h5")
    grid = {"data.features": ["a/features.h5", "copy.h5", "b/features.h5"], "data.ccg": ["x", "y"]}
    plan = planner(grid=grid, baseline={"data.features": "copy.h5"}).plan()
    assert [plan.label(row) for row in plan.rows] == ["data.features=copy.h5", "data.features=b/features.h5"]
    assert plan.collapsed == 4
    assert [warning.partition(":")[0] for warning in plan.warnings] == ["The axis data.ccg changes nothing"]


def test_cells_that_differ_only_in_their_test_list_share_a_model_and_each_has_a_row(planner, tmp_path):
    ids = [image.id for image in planner().data[""].sources.pool(None, "test")]
    (tmp_path / "one.txt").write_text("\n".join(ids[:2]))
    (tmp_path / "two.txt").write_text("\n".join(ids[2:]))
    one, two = planner(grid={"data.splits.test": ["one.txt", "two.txt"]}, test=True).plan().rows
    assert one.models == two.models
    assert [one.key] == keys_of(planner()) != [two.key]
    assert one.evaluations["test"] != two.evaluations["test"]


def test_each_variant_has_its_own_study_and_its_own_problem(planner):
    grid = {"data.features": ["a/features.h5", "b/features.h5", "lost.h5"]}
    plan = planner(grid=grid, search={"train.lr": {"choices": [0.1, 0.2], "first": [0.1]}}).plan()
    assert len({study.key for study in plan.studies}) == len({study.variant for study in plan.studies}) == 3
    assert ["lost.h5 does not exist" in problem for problem in plan.problems] == [True]


@pytest.mark.parametrize("heldout", [None, "own"])
def test_shares_are_nested_and_have_one_validation_split_and_one_feature_store(planner, tmp_path, heldout):
    grid = {"data.train_share": [0.001, 0.25, 0.5, 1], "heldout": heldout}
    own = planner({"pairs": {"own": ["black_cat", "red_bus", "small_dog", "white_horse"]}}, grid=grid)
    rows = prepared(own).rows
    least, quarter, half, whole = (set(read_split(own.store, row.splits["train"]).ids) for row in rows)
    assert least < quarter < half < whole
    assert [len(least), len(quarter), len(half)] == [1, round(len(whole) / 4), round(len(whole) / 2)]
    assert len({row.splits["val"] for row in rows}) == len(list(tmp_path.glob("w/prepared/features/*"))) == 1


def test_what_was_read_is_described_for_each_chosen_variant(planner):
    own = planner(
        {"evaluations": {"other": OTHER}}, ["data.train_share=0.5"], grid={"data.train_share": [0.5, 1]}
    )
    training = len(planner().data[""].sources.pool(None, "train"))
    heading, images, features, further = own.description()
    assert heading == "data.train_share=0.5:"
    assert images.startswith(f"  Images: {training // 2} train")
    assert features.startswith("  Features: ")
    assert further == "  Evaluation set other: 60 images (5 captions each)."


def test_a_set_changes_no_key_and_its_outputs_follow_its_content(planner):
    def outputs(own):
        (row,) = planner({"evaluations": {"other": own}}).plan().rows
        assert [row.key] == keys_of(planner())
        return row.evaluations["other"]

    changes = [{}, {"features": "a/features.h5"}, {"captions": "a/captions.json"}, {"split": "test"}]
    assert len({outputs(OTHER | change) for change in changes}) == 4


def test_a_set_that_is_marked_as_a_test_waits_for_the_request(planner):
    data = {"evaluations": {"open": OTHER, "closed": OTHER | {"split": "test", "test": True}}}
    assert list(planner(data).plan().rows[0].due) == ["val", "open"]
    assert list(planner(data, test=True).plan().rows[0].due) == ["val", "test", "open", "closed"]


@pytest.mark.parametrize(
    ("own", "message"),
    [
        (OTHER | {"features": "narrow.h5"}, "other: its features are 3 wide"),
        ({"captions": "b/captions.json", "images": "b"}, "the models read imported features"),
        ({"features": "b/features.h5"}, "nothing names its images"),
        (OTHER | {"list": "list.txt"}, "without captions: unknown"),
        (OTHER | {"captions": "lost.json"}, "lost.json"),
        (OTHER | {"features": "lost.h5"}, "Check data.evaluations.other.features"),
    ],
)
def test_a_set_that_cannot_serve_stops_the_run_and_hides_no_result(planner, tmp_path, own, message):
    (tmp_path / "list.txt").write_text("unknown.jpg\n")
    with h5py.File(tmp_path / "narrow.h5", "w") as file:
        file.update({image.id: np.ones((2, 3)) for image in planner().data[""].sources.all_images})
    broken = planner({"evaluations": {"other": own}})
    plan = broken.plan()
    (problem,), _ = planned_problems(broken, plan)
    assert message in problem
    assert [row.key for row in plan.rows] == keys_of(planner())


def test_a_set_that_may_mislead_is_pointed_out(planner):
    assert not planner({"evaluations": {"other": OTHER}}).plan().warnings  # although the ids are the same
    (seen,) = planner({"evaluations": {"all": {"captions": "a/captions.json"}}}).plan().warnings
    assert seen.endswith("images of the set all are also training images.")
    grid = {"data.features": ["a/features.h5", "b/features.h5"]}
    shared = planner({"evaluations": {"other": OTHER}}, grid=grid).plan().warnings[-1]
    assert "the same features for several values of data.features" in shared
