"""A project as the first release left it. `write_workspace.py` made the archive with that release."""

import json
import re
import tarfile
from pathlib import Path

import pandas as pd
import pytest

import sweeps
from search_spaces.manifests import read_manifests
from sweeps.request import Request
from tests.releases.write_workspace import SWEEPS
from trainable.keys import key_of
from trainable.preparation.prepared import read_split
from trainable.store import Store

WORKSPACE = Path("capsweep-workspace")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name("format-1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://127.0.0.1:1")


def released(name):
    return pd.read_json(f"{name}-status.json", dtype=False, precise_float=True)


def weights():
    return {file: file.stat().st_mtime_ns for file in WORKSPACE.glob("models/*/weights.npz")}


@pytest.mark.parametrize("name", SWEEPS)
def test_every_result_still_opens(name):
    before, now = released(name), sweeps.status(name)
    assert (now.key.tolist(), now.state.tolist()) == (before.key.tolist(), before.state.tolist())
    assert now.CIDEr.tolist() == pytest.approx(before.CIDEr.tolist(), nan_ok=True, abs=1e-9)
    assert sweeps.report(name).CIDEr.notna().all()
    key = now.key[now.is_row].iloc[-1]
    stored = json.loads((WORKSPACE / f"trials/{key}/val/captions.json").read_text())
    found = sweeps.caption(key, stored["image_ids"][0])
    assert len(found) == len(stored["captions"][0])
    assert sweeps.clean().empty


@pytest.mark.parametrize("source", ["first", "first.yaml"])
def test_a_report_that_a_second_test_split_had_spoilt_is_right_again(source):
    right, now = pd.read_json("first-test.json"), sweeps.report(source, test=True, folder="report")
    for column in ("CIDEr", "CIDEr_difference"):
        assert now[column].tolist() == pytest.approx(right[column].tolist(), nan_ok=True, abs=1e-4)
    shown = re.findall(r'"id":"(\d+)"', Path("report/report.html").read_text())
    assert sorted(shown) == sorted(Path("first.txt").read_text().split())


def test_running_again_trains_and_scores_nothing_that_was_right():
    before, records = weights(), {file: file.read_text() for file in WORKSPACE.glob("trials/*/record.json")}
    tested = sweeps.report("whole", test=True)
    assert tested.CIDEr.notna().all() and tested.self_critical.tolist() == ["none", "greedy"]
    for name in ("whole", "pairs", "first", "second"):
        frame = sweeps.run(f"{name}.yaml", test=name != "pairs")
        assert frame.key.tolist() == sweeps.status(name).key.tolist() == released(name).key.tolist()
    assert weights() == before and all(file.read_text() == text for file, text in records.items())
    assert sweeps.report("whole", test=True).equals(tested)


@pytest.mark.parametrize(
    ("name", "is_kept"),
    [("stalled", [False]), ("dropout", [True, False]), ("cropped", [True, False]), ("leaking", [False])],
)
def test_only_wrong_results_get_new_keys_and_they_can_still_be_seen(name, is_kept, notes):
    before = released(name)
    plan = Request(f"{name}.yaml", WORKSPACE, progress=notes).results()
    assert [trial.key == key for trial, key in zip(plan.trials, before.key, strict=True)] == is_kept
    reference = notes.notes[-1].split()[-1]

    sweeps.train(f"{name}.yaml", only={"model": "m2"} if name == "cropped" else {})
    sweeps.clean(delete=True)
    assert sweeps.status(reference).CIDEr.tolist() == pytest.approx(before.CIDEr.tolist(), abs=1e-9)
    now = sweeps.status(name)
    assert now.key.tolist() == [trial.key for trial in plan.trials] and set(now.state) == {"finished"}
    if name == "stalled":
        assert (before.epochs[0], now.epochs[0]) == (2, 3)
    sweeps.clean(forget=[reference], delete=True)
    assert sweeps.status(f"{name}.yaml").equals(now)


def test_a_lost_held_out_split_is_rebuilt_under_its_old_key():
    before, (trial,) = weights(), Request("pairs.yaml", WORKSPACE).planner.plan().trials
    (WORKSPACE / trial.splits["train"]).unlink()
    read_split.cache_clear()
    assert sweeps.train("pairs.yaml").key[0] == trial.key
    assert weights() == before and (WORKSPACE / trial.splits["train"]).exists()


def edit_manifest(name, change):
    (file,) = WORKSPACE.glob(f"sweeps/{key_of(name)}-*")
    manifest = json.loads(file.read_text())
    change(manifest["plan"])
    file.unlink()
    file.with_name(f"{key_of(name)}-{key_of(manifest['plan']['origin'])}.json").write_text(
        json.dumps(manifest)
    )


def test_test_scores_that_two_sweeps_could_own_are_shown_for_neither():
    def forget_test(plan):  # as a later run without --test did
        for trial in plan["trials"]:
            del trial["evaluations"]["test"]

    edit_manifest("first", forget_test)
    assert sweeps.report("first", test=True).CIDEr.notna().all()
    edit_manifest("second", forget_test)
    assert sweeps.report("first", test=True).CIDEr.isna().all()
    assert sweeps.report("first.yaml", test=True).CIDEr.notna().all()


def test_in_a_project_that_never_moved_the_name_means_the_new_results():
    file = Path("stalled.yaml").resolve()
    edit_manifest("stalled", lambda plan: plan.update(origin=Request(file, WORKSPACE).planner.origin))
    assert (
        sweeps.train(file).key.tolist()
        == sweeps.status("stalled").key.tolist()
        != released("stalled").key.tolist()
    )
    assert len(read_manifests(Store(WORKSPACE), "stalled")) == 2


def test_a_manifest_of_the_same_file_gives_way_to_the_new_one():
    edit_manifest("pairs", lambda plan: plan.update(origin=Request("pairs.yaml", WORKSPACE).planner.origin))
    sweeps.train("pairs.yaml")
    (new,) = WORKSPACE.glob(f"sweeps/{key_of('pairs')}-*")
    assert json.loads(new.read_text())["plan"]["format"] == 2
    assert json.loads((WORKSPACE / "store.json").read_text()) == {"format": 2, "first_format": 1}


def test_features_without_a_checksum_are_imported_again_before_new_training():
    features = WORKSPACE / Request("pairs.yaml", WORKSPACE).planner.plan().trials[0].record.inputs["features"]
    content = bytearray(features.read_bytes())
    content[2**16 : 2**16 + 8000] = bytes(8000)
    features.write_bytes(content)
    losses = []
    for workspace in (WORKSPACE, "new"):
        sweeps.train("pairs.yaml", overrides={"seed": 7}, workspace=workspace)
        losses.append(
            Request("pairs.yaml", workspace, {"seed": 7}).results().trials[0].record.epochs[-1]["loss"]
        )
    assert losses[0] == losses[1]
