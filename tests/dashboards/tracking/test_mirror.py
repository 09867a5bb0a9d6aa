"""The mirror, against the real MLflow: on SQLite, and through a server on loopback."""

import json
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from dashboards.tracking.mirror import Mirror
from dashboards.tracking.tracker import QUIET
from dashboards.tracking.ui import serve
from search_spaces.plan.trials import Attempt, Study, Trial
from tests.dashboards.tracking.mirrors import (
    START,
    all_runs,
    client_of,
    curve_of,
    epochs,
    files_of,
    make_plan,
    make_report,
    make_trial,
    mirror,
    runs_of,
)
from tests.processes import free_port, mlflow_server, wait_for
from trainable.workspace.leases import claim
from trainable.workspace.paths import captions_path

CATCH_UP = """
import sys
from dashboards.tracking.mirror import Mirror
from search_spaces.manifests import read_manifests
from trainable.store import Store
def forbid_the_network(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        print(event, arguments)
        raise OSError
sys.addaudithook(forbid_the_network)
store = Store(sys.argv[1])
mirror = Mirror(store, None)
for plan in read_manifests(store):
    mirror.submit(plan)
print(mirror.close(), "mlflow" in sys.modules)
"""


def test_a_run_holds_its_trials_settings_curves_scores_and_captions(store, tmp_path):
    trial, other = make_trial(store), make_trial(store, planning="interleave", tags="pos")
    trial.record.scores["test-abc"] = {"bleu|1": {"Bleu_4": 0.25}}
    trial.evaluations["test"] = "test-abc"
    provisional = Trial("provisional", trial.settings, state="failed")
    waiting = Trial("waiting", trial.settings | {"planning": "multitask"}, ("model",))
    mirror(store, make_plan(store, [trial, other, provisional, waiting]))

    client = client_of(store)
    runs = runs_of(client)
    names = {key: run.info.run_name for key, run in runs.items()}
    assert names == {trial.key: "standard", other.key: "interleave pos"}
    run = runs[trial.key]
    assert (run.info.status, run.info.start_time, run.info.end_time) == (
        "FINISHED", START * 1000, (START + 100) * 1000,
    )  # fmt: skip
    assert run.data.params == {
        "model": "butd", "planning": "standard", "seed": "0", "train.lr": "0.001",
        "axis.model": "butd", "axis.planning": "standard", "axis.tags": "none", "axis.seed": "[0]",
    }  # fmt: skip
    assert run.data.metrics == {
        "train/loss": 2.0, "greedy/Bleu_4": 0.2, "greedy/CIDEr": 0.4,
        "best/Bleu_4": 0.3, "best/CIDEr": 0.6, "best/epoch": 2,
        "val/Bleu_4": 0.35, "val/Recall_at_5": 0.5, "test/Bleu_4": 0.25,
        "cost/parameters": 1234, "cost/seconds": 3 * (START % 7),
    }  # fmt: skip
    assert curve_of(client, run, "greedy/Bleu_4") == [(1, 0.1, 1), (2, 0.3, 2), (3, 0.2, 3)]
    table = client.download_artifacts(run.info.run_id, "captions.json", str(tmp_path))
    assert json.loads(Path(table).read_text()) == {
        "columns": ["image", "caption", "plan", "references"],
        "data": [["1", "a dog", "DET NOUN", "A dog. | Dog!"], ["2", "", "", "A cat."]],
    }


def test_self_critical_training_continues_the_curves(store):
    trial = make_trial(store)
    trial.record.history["self_critical"] = epochs([0.3, 0.25, 0.4], START + 10, first=0)
    mirror(store, make_plan(store, [trial]))
    client = client_of(store)
    run = runs_of(client)[trial.key]
    assert [point[1] for point in curve_of(client, run, "greedy/Bleu_4")] == [0.1, 0.3, 0.2, 0.25, 0.4]
    assert [point[1] for point in curve_of(client, run, "best/epoch")] == [1, 2, 2, 2, 5]
    assert curve_of(client, run, "self_critical/loss") == [(4, 4.0, 11), (5, 3.0, 12)]


def test_an_epoch_trained_again_adds_no_point_and_the_run_is_resumed(store):
    trial = make_trial(store, "running", [0.1, 0.3])
    plan, live, client = make_plan(store, [trial]), Mirror(store, None), client_of(store)
    live.submit(plan)
    first = wait_for(lambda: [run for run in runs_of(client).values() if run.data.metrics])[0]
    assert first.info.status == "RUNNING"
    assert live.close()
    assert runs_of(client)[trial.key].info.status == "KILLED"

    resumed = Mirror(store, None)
    resumed.submit(plan, [make_trial(store, "running", [0.1])])
    wait_for(lambda: runs_of(client)[trial.key].info.status == "RUNNING")
    resumed.submit(plan, [make_trial(store, start=START + 50)])
    assert resumed.close()
    run = runs_of(client)[trial.key]
    assert (run.info.run_id, run.info.status) == (first.info.run_id, "FINISHED")
    assert run.info.end_time == (START + 150) * 1000
    assert curve_of(client, run, "greedy/Bleu_4") == [(1, 0.1, 1), (2, 0.3, 2), (3, 0.2, 53)]


@pytest.mark.parametrize("curve", [[0.1, 0.4, 0.2], [0.1]])
def test_a_run_that_contradicts_the_store_is_replaced(store, curve):
    mirror(store, make_plan(store, [make_trial(store, "running", [0.1, 0.3])]))
    trial = make_trial(store, curve=curve)
    mirror(store, make_plan(store, [trial]))
    client = client_of(store)
    assert [point[1] for point in curve_of(client, runs_of(client)[trial.key], "greedy/Bleu_4")] == curve


@pytest.mark.parametrize("call", ["create_run", "log_batch", "set_terminated"])
def test_a_write_whose_answer_is_lost_is_not_repeated(store, monkeypatch, call):
    client, trial = client_of(store), make_trial(store)
    real = getattr(type(client), call)

    def lose_the_answer(*arguments, **options):
        monkeypatch.setattr(type(client), call, real)
        real(*arguments, **options)
        raise ConnectionError

    monkeypatch.setattr(type(client), call, lose_the_answer)
    mirror(store, make_plan(store, [trial]))
    run = runs_of(client)[trial.key]
    assert getattr(type(client), call) is real
    assert (run.info.status, len(curve_of(client, run, "train/loss"))) == ("FINISHED", 3)


def test_a_driver_killed_while_mirroring_leaves_nothing_twice_or_running(store):
    trials = [make_trial(store, seed=seed) for seed in range(25)]
    plan, client = make_plan(store, trials), client_of(store)
    with subprocess.Popen([sys.executable, "-c", CATCH_UP, store.location]) as driver:
        wait_for(lambda: runs_of(client))
        driver.kill()
    mirror(store, plan)
    runs = runs_of(client)
    assert runs.keys() == {trial.key for trial in trials}
    assert {(run.info.status, len(curve_of(client, run, "train/loss"))) for run in runs.values()} == {
        ("FINISHED", 3)
    }


def test_an_abandoned_run_is_ended_unless_another_driver_has_its_trial(store):
    abandoned, driven, own = (make_trial(store, "running", seed=seed) for seed in range(3))
    mirror(store, make_plan(store, [abandoned, driven]))
    client = client_of(store)
    for run in runs_of(client).values():
        client.update_run(run.info.run_id, "RUNNING")
    with claim(store, driven.models):
        mirror(store, make_plan(store, [own]))
    statuses = {key: run.info.status for key, run in runs_of(client).items()}
    assert statuses == {abandoned.key: "KILLED", driven.key: "RUNNING", own.key: "KILLED"}


def test_a_failure_shows_its_cause_without_credentials_until_it_is_mended(store):
    trial = make_trial(store, "failed", [0.1])
    trial.record.failure = trial.record.traceback = "OSError: s3://KEY:SECRET@bucket/a is gone"
    mirror(store, make_plan(store, [trial], command="capsweep run --workspace s3://KEY:SECRET@bucket"))
    client = client_of(store)
    run = runs_of(client)[trial.key]
    assert (run.info.status, run.data.tags["capsweep.failure"]) == (
        "FAILED",
        "OSError: s3://bucket/a is gone",
    )
    assert [file.path for file in client.list_artifacts(run.info.run_id)] == ["traceback.txt"]
    files = [file for file in (store.local_root / "mlflow").rglob("*") if file.is_file()]
    assert not any(b"SECRET" in file.read_bytes() for file in files)

    mirror(store, make_plan(store, [make_trial(store)]))
    run = runs_of(client)[trial.key]
    assert (run.info.status, "capsweep.failure" in run.data.tags) == ("FINISHED", False)
    assert [file.path for file in client.list_artifacts(run.info.run_id)] == ["captions.json"]


def test_a_study_is_the_parent_of_its_trials(store):
    values = [{"gradnorm.alpha": alpha} for alpha in (1.5, 2.0, 2.5)]
    curves, states = [[0.1, 0.2], [0.4, 0.3], [0.05]], ["finished", "finished", "pruned"]
    trials = [
        replace(make_trial(store, state, curve, **value), study="study", number=number)
        for number, (value, curve, state) in enumerate(zip(values, curves, states, strict=True))
    ]
    attempts = list(map(Attempt, values, states, curves))
    settings, space = trials[0].settings | {"gradnorm.alpha": None}, {"gradnorm.alpha": {"low": 1, "high": 4}}
    settings["train.metric"] = "bleu"
    study = Study("study", "train", settings, space, 3, attempts[:1], [trial.key for trial in trials])
    plan, client = make_plan(store, trials, studies=[study], searched=["gradnorm.alpha"]), client_of(store)
    mirror(store, replace(plan, trials=trials[:1]))
    assert runs_of(client)["study"].info.status == "KILLED"
    assert "val/Bleu_4" not in runs_of(client)["study"].data.metrics

    plan = replace(plan, studies=[replace(study, attempts=attempts)])
    trials[1].record.scores["val"]["bleu|1"]["Bleu_4"] = 0.45
    mirror(store, plan)
    runs = runs_of(client)
    parent = runs.pop("study")
    assert (parent.info.status, parent.data.tags["capsweep.best"]) == ("FINISHED", "gradnorm.alpha=2.0")
    assert [point[:2] for point in curve_of(client, parent, "study/objective")] == [
        (0, 0.2),
        (1, 0.4),
        (2, 0.05),
    ]
    assert (parent.data.metrics["study/best_gradnorm.alpha"], parent.data.metrics["val/Bleu_4"]) == (
        2.0,
        0.45,
    )
    assert {run.data.tags["mlflow.parentRunId"] for run in runs.values()} == {parent.info.run_id}
    assert {run.info.run_name: run.data.tags["capsweep.state"] for run in runs.values()} == {
        "alpha=1.5": "finished", "alpha=2": "finished", "alpha=2.5": "pruned",
    }  # fmt: skip


def test_a_summary_follows_its_report_and_is_rebuilt_with_the_database(store):
    plan, client, seen = make_plan(store, []), client_of(store), []
    for text, figure in (("first", "a.png"), ("second", "a.png"), ("third", "b.png")):
        mirror(store, plan, report=make_report(store, "sweep", text, figure))
        (run,) = all_runs(client)
        assert files_of(client, run) == {"report.html": text, f"figures/{figure}": text}
        seen.append(run.info.run_id)
    assert seen[0] == seen[1]

    shutil.rmtree(store.local_root / "mlflow")
    mirror(store, plan)
    assert [files_of(client, run)["report.html"] for run in all_runs(client)] == ["third"]


def test_each_variant_and_split_has_its_own_summary(store):
    plain, variant, other_file = (
        make_plan(store, [], command=name) for name in ("run", "run --set", "run b")
    )
    reports = [(plain, "sweep"), (plain, "sweep-test"), (variant, "sweep-abc"), (other_file, "sweep")]
    for number, (plan, folder) in enumerate(reports):
        mirror(store, plan, report=make_report(store, folder, str(number)))
    mirror(store, plain, report=make_report(store, "sweep.new-test", "1"))
    reports[1], client = (plain, "sweep.new-test"), client_of(store)
    assert len(all_runs(client)) == 4
    assert {files_of(client, run)["report.html"]: run.info.run_name for run in all_runs(client)} == {
        str(number): f"summary {folder}" for number, (_, folder) in enumerate(reports)
    }


def test_runs_hold_their_data_and_are_named_by_what_differs_in_it(store):
    client, data = client_of(store), {"captions": ["/data/a.json", "/data/b.json"], "images": "/data/x/jpg"}
    trials = [replace(make_trial(store), key=key) for key in "abc"]
    mirror(store, make_plan(store, trials[:1], data=data))
    assert runs_of(client)["a"].info.run_name == "butd"
    # The sweep file is edited, so no manifest lists the earlier trials.
    mirror(store, make_plan(store, trials[1:2], data=data | {"backbone": "google/siglip"}))
    mirror(store, make_plan(store, trials[2:], data=data | {"images": "/data/y/jpg"}))
    runs = runs_of(client)
    assert {key: run.info.run_name for key, run in runs.items()} == {
        "a": "butd [backbone=microsoft/resnet-50 images=x/jpg]",
        "b": "butd [backbone=google/siglip images=x/jpg]",
        "c": "butd [backbone=microsoft/resnet-50 images=y/jpg]",
    }
    assert {name: value for name, value in runs["b"].data.params.items() if name.startswith("data.")} == {
        "data.captions": "/data/a.json, /data/b.json",
        "data.images": "/data/x/jpg",
        "data.backbone": "google/siglip",
    }


def test_a_run_shows_only_this_sweeps_test_scores_beside_their_split(store):
    trial, client = make_trial(store), client_of(store)
    trial.record.scores |= {"test-a": {"bleu|1": {"Bleu_4": 0.1}}, "test-b": {"bleu|1": {"Bleu_4": 0.2}}}
    for split, score in (("a", 0.1), ("untested", None), ("b", 0.2)):
        trial.evaluations["test"] = f"test-{split}"
        mirror(store, make_plan(store, [trial], data={"splits": {"test": [split]}}))
        data = runs_of(client)[trial.key].data
        assert (data.metrics.get("test/Bleu_4"), data.params["data.splits.test"]) == (score, split)


@pytest.mark.parametrize("damaged", ["captions", "split"])
def test_a_damaged_file_costs_only_the_sample_until_it_is_mended(store, damaged):
    trial, client = make_trial(store), client_of(store)
    path = (
        store.local_root
        / {"captions": captions_path(trial.key, "val"), "split": "prepared/val.json"}[damaged]
    )
    plan, content = make_plan(store, [trial]), path.read_bytes()
    path.write_bytes(content[:20])
    mirror(store, plan)
    run = runs_of(client)[trial.key]
    assert (run.info.status, run.data.metrics["val/Bleu_4"], files_of(client, run)) == ("FINISHED", 0.35, {})
    path.write_bytes(content)
    mirror(store, plan)
    assert list(files_of(client, run)) == ["captions.json"]


def test_drivers_that_start_together_share_one_database_and_one_run_for_each_trial(store):
    shutil.rmtree(store.local_root / "mlflow")
    trials = [make_trial(store, seed=seed) for seed in range(3)]
    plans = [make_plan(store, trials, name) for name in ("sweep", "sweep", "Default")]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda plan: mirror(store, plan), plans))
    for name in ("sweep", "Default"):
        runs = runs_of(client_of(store), name)
        assert {key: run.data.params["seed"] for key, run in runs.items()} == {
            trial.key: str(seed) for seed, trial in enumerate(trials)
        }


def test_commands_that_share_a_sweeps_name_get_distinct_run_names(store):
    first = make_plan(store, [make_trial(store)])
    second = make_plan(store, [make_trial(store, **{"train.lr": 0.5})], command="capsweep run --set")
    for plan in (first, second):
        mirror(store, plan)
    assert {run.info.run_name for run in runs_of(client_of(store)).values()} == {
        "train.lr=0.001",
        "train.lr=0.5",
    }


@pytest.mark.parametrize("loss", ["run", "experiment", "folder", "artifacts", "older copy", "damage"])
def test_whatever_is_lost_comes_back_from_the_store(store, loss):
    trials, folder = [make_trial(store, seed=seed) for seed in range(2)], store.local_root / "mlflow"
    plan = make_plan(store, trials)
    mirror(store, replace(plan, trials=trials[:1]))
    older = (folder / "mlflow.db").read_bytes()
    mirror(store, plan)
    client = client_of(store)
    info = runs_of(client)[trials[1].key].info
    {
        "run": lambda: client.delete_run(info.run_id),
        "experiment": lambda: client.delete_experiment(info.experiment_id),
        "folder": lambda: shutil.rmtree(folder),
        "artifacts": lambda: shutil.rmtree(folder / "artifacts"),
        "older copy": lambda: (folder / "mlflow.db").write_bytes(older),
        "damage": lambda: (folder / "mlflow.db").write_bytes(older[:20_000]),
    }[loss]()
    mirror(store, plan)
    runs = runs_of(client)
    assert runs.keys() == {trial.key for trial in trials}
    for run in runs.values():
        assert len(curve_of(client, run, "train/loss")) == 3
        assert [file.path for file in client.list_artifacts(run.info.run_id)] == ["captions.json"]


def catch_up(store):
    done = subprocess.run([sys.executable, "-c", CATCH_UP, store.location], capture_output=True, text=True)
    return done.stdout + done.stderr


def test_mirroring_is_silent_and_offline_and_what_is_mirrored_needs_no_import(store, monkeypatch):
    for name in ("CI", "PYTEST_CURRENT_TEST", *QUIET):  # each would silence MLflow by itself
        monkeypatch.delenv(name, raising=False)
    make_plan(store, [make_trial(store), make_trial(store, "running", seed=1)])
    assert catch_up(store) == "True True\n"
    mirror(store, make_plan(store, [make_trial(store)], "another"))
    assert catch_up(store) == "True False\n"


def test_a_creation_of_the_database_that_is_killed_leaves_none_behind(store, tmp_path, monkeypatch):
    shutil.rmtree(store.local_root / "mlflow")
    plan = make_plan(store, [make_trial(store)])
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with subprocess.Popen([sys.executable, "-c", CATCH_UP, store.location]) as driver:
        wait_for(lambda: any(file.stat().st_size > 100_000 for file in tmp_path.glob("tmp*/*.db")))
        driver.kill()
    assert not (store.local_root / "mlflow/mlflow.db").exists()
    mirror(store, plan)
    assert len(runs_of(client_of(store))) == 1


def test_the_environment_can_name_another_database(store, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/team/runs.db")
    shutil.rmtree(store.local_root / "mlflow")
    mirror(store, make_plan(store, [make_trial(store)]))
    assert len(runs_of(client_of(store, f"sqlite:///{tmp_path}/team/runs.db"))) == 1
    assert len(list((tmp_path / "team/runs.artifacts").rglob("captions.json"))) == 1
    assert not (store.local_root / "mlflow").exists()


@pytest.mark.parametrize("uri", ["mlruns", "localhost:5000", "ftp://ann:SECRET@localhost/runs"])
def test_a_uri_that_mlflow_refuses_is_reported_and_nothing_is_raised(store, notes, uri):
    live = Mirror(store, uri, notes)
    live.submit(make_plan(store, [make_trial(store)]))
    assert not live.close()
    assert notes.notes[-1].startswith(f"MLflow at {uri.replace('ann:SECRET@', '')} is behind: ")
    assert "SECRET" not in "".join(notes.notes)


def test_telemetry_is_off_even_where_the_environment_asks_for_it(store, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "false")
    Mirror(store, None)
    from mlflow.environment_variables import MLFLOW_DISABLE_TELEMETRY

    assert MLFLOW_DISABLE_TELEMETRY.get() is True


def test_a_server_that_goes_away_catches_up_when_it_returns(
    store, notes, tmp_path, monkeypatch, empty_database
):
    monkeypatch.setattr("dashboards.tracking.tracker.PAGE_SIZE", 2)
    monkeypatch.setattr("dashboards.tracking.mirror.LONGEST_PAUSE_SECONDS", 0.3)
    port = free_port()
    uri = f"http://127.0.0.1:{port}"
    shutil.copy(empty_database, tmp_path / "server.db")
    trials = [make_trial(store, "running", [0.1], seed=seed) for seed in range(5)]
    plan, client = make_plan(store, trials), client_of(store, uri)
    live = Mirror(store, uri.replace("://", "://ann:SECRET@"), notes)
    with mlflow_server(tmp_path, port):
        live.submit(plan)
        wait_for(lambda: sum(bool(run.data.metrics) for run in runs_of(client).values()) == 5)
        live.submit(plan, [make_trial(store, "running", [0.1, 0.3], seed=0)])
        wait_for(lambda: runs_of(client)[trials[0].key].data.metrics["best/epoch"] == 2)
        before = {key: run.info.run_id for key, run in runs_of(client).items()}
    live.submit(plan, [make_trial(store, seed=seed) for seed in range(5)])
    wait_for(lambda: notes.notes)
    with mlflow_server(tmp_path, port):
        wait_for(lambda: {run.info.status for run in runs_of(client).values()} == {"FINISHED"})
        assert live.close()
        runs = runs_of(client)
        assert {key: run.info.run_id for key, run in runs.items()} == before
        for run in runs.values():
            assert curve_of(client, run, "greedy/Bleu_4") == [(1, 0.1, 1), (2, 0.3, 2), (3, 0.2, 3)]
            assert [file.path for file in client.list_artifacts(run.info.run_id)] == ["captions.json"]
        assert notes.notes == [
            f"MLflow at {uri} cannot be updated: it does not answer. "
            "Training goes on, and MLflow catches up later."
        ]

        links, experiment = [], run.info.experiment_id
        client.delete_experiment(experiment)
        serve(store, uri.replace("://", "://ann:SECRET@"), None, port, links.append)
        assert [link.partition("?")[0] for link in links] == [f"{uri}/#/experiments/{experiment}/runs"]
        assert runs_of(client).keys() == before.keys()


@pytest.mark.parametrize("is_listening", [False, True])
def test_close_gives_up_on_a_server_that_refuses_or_never_answers(store, notes, monkeypatch, is_listening):
    monkeypatch.setattr("dashboards.tracking.mirror.SERVER_WAIT_SECONDS", 0.3)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if is_listening:
            silent.listen()
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        live = Mirror(store, f"http://ann:SECRET@{address}", notes)
        live.submit(make_plan(store, [make_trial(store)]))
        assert not live.close()
    assert notes.notes == [
        f"MLflow at http://{address} is behind: it does not answer. "
        "No result is lost; the next run catches up."
    ]


def test_a_deadline_leaves_no_run_running_and_the_rest_for_later(store, notes):
    running, client = make_trial(store, "running"), client_of(store)
    plan = make_plan(store, [running])
    live = Mirror(store, None, notes)
    live.submit(plan)
    wait_for(lambda: runs_of(client))
    backlog = [replace(running, key=f"backlog-{n}", state="pruned") for n in range(1000)]
    live.submit(plan, backlog)
    assert not live.close(2.0)
    wait_for(lambda: "RUNNING" not in {run.info.status for run in runs_of(client).values()})
    assert runs_of(client)[running.key].info.status == "KILLED"
    assert "time ran out" in notes.notes[0]
