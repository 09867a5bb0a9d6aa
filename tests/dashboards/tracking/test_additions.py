"""What users write in MLflow is theirs."""

import shutil

import pytest

from tests.dashboards.tracking.mirrors import (
    all_runs,
    client_of,
    curve_of,
    files_of,
    make_plan,
    make_report,
    make_trial,
    mirror,
    runs_of,
)
from trainable.store import Store


def annotate(client, run_id, text="mine"):
    client.set_tag(run_id, "mlflow.note.content", f"{text} note")
    client.set_tag(run_id, "verdict", text)
    client.update_run(run_id, name=f"{text} name")
    client.log_param(run_id, "data.version", text)
    for step in (0, 1):
        client.log_metric(run_id, f"test/{text}", step + 0.5, step=step)
    client.log_text(run_id, text, "figures/mine.txt")


def assert_annotated(client, run):
    assert (run.info.run_name, run.data.params.get("data.version")) == ("mine name", "mine")
    assert (run.data.tags.get("mlflow.note.content"), run.data.tags.get("verdict")) == ("mine note", "mine")
    assert [point[:2] for point in curve_of(client, run, "test/mine")] == [(0, 0.5), (1, 1.5)]
    assert files_of(client, run).get("figures/mine.txt") == "mine"


@pytest.mark.parametrize("on_server", [False, True])
def test_additions_outlast_new_points_new_files_and_a_run_written_anew(store, request, on_server):
    uri = request.getfixturevalue("server") if on_server else None
    client, first = client_of(store, uri), make_trial(store, "running", [0.1])
    mirror(store, make_plan(store, [first]), uri, make_report(store, "sweep", "first"))
    for run in all_runs(client):
        annotate(client, run.info.run_id)
    parent = runs_of(client)[first.key].info
    child = client.create_run(parent.experiment_id, tags={"mlflow.parentRunId": parent.run_id}).info.run_id
    for state, curve, figure in (("failed", [0.1, 0.2], "scores.png"), ("finished", [0.1, 0.4], "new.png")):
        trial = make_trial(store, state, curve)
        trial.record.traceback = "Traceback"
        mirror(store, make_plan(store, [trial]), uri, make_report(store, "sweep", state, figure))
        runs = runs_of(client)
        for run in runs.values():
            assert_annotated(client, run)
    run, (summary,) = runs.pop(first.key), runs.values()
    assert [point[1] for point in curve_of(client, run, "greedy/Bleu_4")] == [0.1, 0.4]
    assert files_of(client, run).keys() == {"captions.json", "figures/mine.txt"}
    assert files_of(client, summary).keys() == {"report.html", "figures/new.png", "figures/mine.txt"}
    assert client.get_run(child).data.tags["mlflow.parentRunId"] == run.info.run_id


def test_duplicates_are_merged_with_what_was_added_to_each(store):
    trial, client = make_trial(store), client_of(store)
    plan = make_plan(store, [trial])
    mirror(store, plan)
    first = runs_of(client)[trial.key]
    second = client.create_run(first.info.experiment_id, tags=first.data.tags)
    annotate(client, first.info.run_id, "one")
    annotate(client, second.info.run_id, "two")
    mirror(store, plan)
    run = runs_of(client)[trial.key]
    assert sorted(run.data.tags["mlflow.note.content"].split("\n\n")) == ["one note", "two note"]
    assert {"one", "two", "one name", "two name"} <= set(run.data.tags.values())
    assert {"one", "two"} <= set(run.data.params.values()) & set(files_of(client, run).values())
    assert {"test/one", "test/two", "val/Bleu_4"} <= run.data.metrics.keys()


def test_additions_outlast_a_database_that_is_damaged_or_deleted(store):
    client, path = client_of(store), store.local_root / "mlflow/mlflow.db"
    plan = make_plan(store, [make_trial(store)])
    mirror(store, plan)
    (run,) = all_runs(client)
    annotate(client, run.info.run_id)
    client.set_experiment_tag(run.info.experiment_id, "mlflow.note.content", "About this sweep")
    mirror(store, plan)
    for lose in (lambda: path.write_text("first"), lambda: path.write_text("second"), path.unlink):
        lose()
        mirror(store, plan)
        assert_annotated(client, *all_runs(client))
        assert client.get_experiment_by_name("sweep").tags["mlflow.note.content"] == "About this sweep"
    assert sorted(file.read_text() for file in path.parent.glob("*.damaged*")) == ["first", "second"]


@pytest.mark.parametrize("carry", [shutil.move, shutil.copytree])
def test_additions_and_files_follow_a_workspace_that_is_moved_or_copied(store, tmp_path, carry):
    client, (left, trial) = client_of(store), (make_trial(store, seed=seed) for seed in range(2))
    mirror(store, make_plan(store, [left, trial]))
    for run in all_runs(client):
        annotate(client, run.info.run_id)
    client.set_experiment_tag(run.info.experiment_id, "mlflow.note.content", "About this sweep")
    moved = Store(carry(store.local_root, tmp_path / "100% new? #é"))
    before, later = set(store.local_root.rglob("*")), make_trial(moved, seed=2)
    mirror(moved, make_plan(moved, [trial, later]))

    client = client_of(moved)
    runs = runs_of(client)
    for key in (left.key, trial.key):
        assert_annotated(client, runs[key])
    for key in (left.key, trial.key, later.key):
        assert runs[key].info.artifact_uri.startswith(moved.local_root.as_uri())
        assert "captions.json" in files_of(client, runs[key])
        assert (runs[key].info.status, len(curve_of(client, runs[key], "train/loss"))) == ("FINISHED", 3)
    assert client.get_experiment_by_name("sweep").tags["mlflow.note.content"] == "About this sweep"
    assert set(store.local_root.rglob("*")) == before
