"""Whole sweeps through the Python API, on one private Ray."""

import json
import os
import resource
import shutil
from functools import partial

import pytest

import sweeps
from search_spaces.file.loading import preset_names
from search_spaces.manifests import read_manifests
from sweeps.cluster.session import ray_session
from sweeps.scheduling.watcher import Watcher
from tests.processes import free_port, mlflow_runs
from trainable.store import Store


@pytest.fixture(scope="module", autouse=True)
def private_ray():
    with ray_session(None):
        yield


@pytest.fixture(scope="module")
def presets_workspace(tmp_path_factory):
    return tmp_path_factory.mktemp("presets")


@pytest.fixture
def project(sweep_file, tmp_path):
    """Writes a sweep that has an MLflow experiment of its own."""
    return partial(sweep_file, name=tmp_path.name)


def stamps(pattern):
    files = Store("capsweep-workspace").local_root.glob(pattern)
    return {file: file.stat().st_mtime_ns for file in files}


def is_untouched(before, pattern):
    return before and before.items() <= stamps(pattern).items()


def test_only_what_is_missing_is_done(project):
    first = sweeps.run(project(grid={"vocab": ["word", 50]}))
    assert first.state.tolist() == ["finished"] * 2
    models, captions, records = (
        stamps("models/*/weights.npz"),
        stamps("trials/*/val/*"),
        stamps("trials/*/record.json"),
    )
    assert sweeps.run("sweep.yaml").equals(first)
    assert is_untouched(records, "trials/*/record.json")
    assert not stamps("models/*/checkpoint*")

    grown = sweeps.run(
        project(grid={"vocab": ["word", 50, 60], "decode.beam": [5, 2]}, metrics=["bleu", "cider", "rouge"])
    )
    assert (len(grown), len(stamps("models/*/weights.npz"))) == (6, 3)
    assert is_untouched(models, "models/*/weights.npz") and is_untouched(captions, "trials/*/val/*")
    assert grown.ROUGE_L.notna().all() and grown.ROUGE_L[0] > 0

    assert not stamps("trials/*/test*")
    tested = sweeps.run("sweep.yaml", test=True, only={"vocab": 50, "decode.beam": 5})
    assert len(tested) == len(stamps("trials/*/test*")) == 1
    val, test = (
        json.loads(next(iter(stamps(f"trials/{tested.key[0]}/{split}*/captions.json"))).read_text())[
            "image_ids"
        ]
        for split in ("val", "test")
    )
    assert test and set(val).isdisjoint(test)
    (table,) = stamps("reports/*-test/tables.csv")
    assert len(table.read_text().splitlines()) == 1 + 6


def test_self_critical_training_reports_both_stages_and_reuses_the_first(project):
    sweeps.run(project(grid={"planning": "multitask"}))
    parent = stamps("models/*/weights.npz")
    frame = sweeps.run(project(grid={"planning": "multitask", "self_critical": ["greedy", "beam"]}))
    assert frame.self_critical.fillna("none").tolist() == ["none", "greedy", "beam"]
    assert set(frame.state) == {"finished"}
    assert is_untouched(parent, "models/*/weights.npz") and len(stamps("models/*/weights.npz")) == 3


def test_a_study_tunes_on_the_first_seed_prunes_and_outlives_a_failure(project, tmp_path):
    rates = [5e-3, 1e30, 1e-2, 2e-2, 1e-9]
    search = {"train.lr": {"low": 1e-9, "high": 1e30, "log": True, "first": rates[:3], "trials": 3}}
    frame = sweeps.run(
        project(
            base={"model": "m2", "train.max_epochs": 5, "train.warmup_steps": 3},
            grid={"seed": [0, 1]},
            search=search,
        )
    )
    assert frame.state.tolist() == ["finished", "failed", "finished", "finished"]
    store = Store("capsweep-workspace")
    (plan,) = read_manifests(store)
    best = max((plan.trials[0], plan.trials[2]), key=lambda trial: trial.record.best["score"]).settings[
        "train.lr"
    ]
    assert [(row.settings["seed"], row.settings["train.lr"]) for row in plan.rows] == [(0, best), (1, best)]
    assert "stopped being finite" in plan.trials[1].record.failure

    _, runs = mlflow_runs(os.environ["MLFLOW_TRACKING_URI"], tmp_path.name)
    parents = [run.data.tags.get("mlflow.parentRunId") for run in runs["trial"]]
    assert parents.count(runs["study"][0].info.run_id) == 3 and len(parents) == 4


def test_a_pruned_attempt_stops_keeps_no_weights_and_does_not_stand_in_for_a_plain_cell(project):
    search = {"train.lr": {"choices": [1e-2, 2e-2, 1e-9], "first": [1e-2, 2e-2], "trials": 2}}
    file = project(base={"train.max_epochs": 6, "train.metric": "cider"}, search=search)
    sweeps.run(file)
    store = Store("capsweep-workspace")
    (study,) = read_manifests(store)[0].studies
    store.write_json(
        f"studies/{study.key}.json", [*map(vars, study.attempts), {"values": {"train.lr": 1e-9}}]
    )
    frame = sweeps.run(file, overrides=["search.train.lr.trials=3"])
    assert (frame.state.tolist(), frame.epochs.tolist()[2]) == (["finished", "finished", "pruned"], 3)
    assert len(stamps("models/*/*.npz")) == 2
    plain = sweeps.run(file, overrides={"train.lr": 1e-9})
    assert (plain.key[0], plain.state[0], plain.epochs[0]) == (frame.key[2], "finished", 6)


def test_settings_of_each_stage_get_their_own_study_and_preparation(project):
    search = {
        "vocab": {"low": 40, "high": 60, "trials": 2},
        "decode.beam": {"choices": [1, 4], "first": [1, 4], "trials": 2},
    }
    frame = sweeps.run(project(search=search))
    (plan,) = read_manifests(Store("capsweep-workspace"))
    assert [study.stage for study in plan.studies] == ["train", "decode"]
    assert (len(frame), len(stamps("models/*/weights.npz"))) == (4, 2)
    assert plan.rows[0].scores()["Bleu_4"] == frame.Bleu_4[2:].max()


def test_a_full_disk_loses_only_the_work_since_the_last_checkpoint(project):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    class Filling(Watcher):
        def show(self, plan, changed, epochs):
            if 2 in epochs.values():
                resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))

    file = project(base={"train.max_epochs": 4}, tracking_uri=f"http://127.0.0.1:{free_port()}")
    try:
        failed = sweeps.train(file, progress=Filling())
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    (before,) = read_manifests(Store("capsweep-workspace"))[0].trials
    assert failed.state[0] == "failed" and "File too large" in before.record.failure

    # MLflow's server is unreachable throughout, which must not matter either.
    assert sweeps.train(file).Bleu_4[0] == sweeps.train(file, workspace="other").Bleu_4[0]
    (after,) = read_manifests(Store("capsweep-workspace"))[0].trials
    assert after.record.epochs[:2] == before.record.epochs[:2] and len(after.record.epochs) == 4


def test_a_moved_workspace_keeps_its_results_and_clean_takes_only_orphans(project, tmp_path):
    sweeps.run(project(grid={"vocab": ["word", 50], "planning": "interleave"}))
    shutil.move("capsweep-workspace", "moved here")
    (tmp_path / "moved here/models/mine.pt").write_text("a user's own file")
    kept = sweeps.run(project(grid={"vocab": "word", "planning": "interleave"}), workspace="moved here")

    listed = sweeps.clean(workspace="moved here")
    assert sorted(path.split("/")[0] for path in listed.path) == ["models", "prepared", "prepared", "trials"]
    assert sweeps.clean(workspace="moved here", delete=True).equals(listed)
    assert sweeps.clean(workspace="moved here").empty
    assert sweeps.status(workspace="moved here").Bleu_4.tolist() == kept.Bleu_4.tolist()

    stored = json.loads((tmp_path / f"moved here/trials/{kept.key[0]}/val/captions.json").read_text())
    found = sweeps.caption(kept.key[0][:6], stored["image_ids"][0], workspace="moved here")
    assert (found.caption[0], found.plan[0]) == (stored["captions"][0][0], stored["plans"][0])

    sweeps.clean(workspace="moved here", forget=[tmp_path.name], delete=True)
    assert [file.name for file in (tmp_path / "moved here/models").iterdir()] == ["mine.pt"]


@pytest.mark.parametrize("preset", preset_names())
def test_every_preset_runs_to_its_table_on_the_demo_corpus(preset, presets_workspace):
    """`full-grid` there is every combination of model, planning, tag set and {word, subword}."""
    overrides = {"data": "demo", "data.demo.images": 120, "size": "tiny", "train.max_epochs": 1}
    overrides |= {"self_critical.max_epochs": 1, "train.batch_size": 200, "text.max_words": 6}
    overrides["metrics"] = [
        "bleu",
        "cider",
        "faults",
        "retrieval",
        *["recall", "tag_accuracy"] * ("table3" in preset),
    ]
    if preset in ("syncap-table2", "syncap-table3", "full-grid"):
        overrides["search.gradnorm.alpha.trials"] = 1
    frame = sweeps.run(preset, workspace=presets_workspace, overrides=overrides)
    assert set(frame.state) == {"finished"}
    assert frame.CIDEr.notna().all()
    assert len(sweeps.report(preset, workspace=presets_workspace, overrides=overrides)) > 1
    if preset == "full-grid":
        assert len(frame) == 4 * 16 * 2
    if preset == "syncap-table3":
        assert frame["Recall@5"].notna().all()
        assert frame["Text_R@1"].notna().tolist() == (frame.model == "butr").tolist()
        assert frame.Tag_accuracy.notna().tolist() == (frame.planning == "interleave").tolist()
