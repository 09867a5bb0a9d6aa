"""The mirror and the UI, against the real MLflow: on SQLite, and through a server on loopback."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from dashboards import mlflow_mirror, mlflow_tracker
from dashboards.mlflow_mirror import Mirror
from dashboards.mlflow_tracker import Tracker
from dashboards.mlflow_ui import serve
from dashboards.mlflow_view import saved_view
from search_spaces.manifests import write_manifest
from search_spaces.plan import Attempt, Plan, Study, Trial
from trainable.config import DEFINITIONS
from trainable.errors import InputError
from trainable.keys import key_of
from trainable.leases import claim
from trainable.progress import Progress
from trainable.records import Record, captions_path
from trainable.store import Store

ROOT = Path(__file__).parents[2]
START = 1_700_000_000.0
SIGNATURES = {"bleu": "bleu|1", "recall": "recall|1"}
CATCH_UP = """
import sys
from dashboards.mlflow_mirror import Mirror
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


class Notes(Progress):
    def __init__(self):
        self.texts = []

    def note(self, text):
        self.texts.append(text)


@pytest.fixture(autouse=True)
def surroundings(tmp_path, monkeypatch):
    """Every test also shows that nothing lands in the working folder."""
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setattr(mlflow_mirror, "PAUSE_SECONDS", 0.02)
    (tmp_path / "working").mkdir()
    monkeypatch.chdir(tmp_path / "working")
    yield
    assert list((tmp_path / "working").iterdir()) == []


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "workspace")


def epochs(scores, start=START, first=1):
    return [
        {"epoch": n, "step": 10 * n, "time": start + n, "seconds": start % 7, "loss": 5.0 - n}
        | {"Bleu_4": score, "CIDEr": 2 * score, "score": score, "last": 0}
        for n, score in enumerate(scores, first)
    ]


def make_trial(store, state="finished", curve=(0.1, 0.3, 0.2), start=START, **settings):
    settings = {"model": "butd", "planning": "standard", "seed": 0, "train.lr": 0.001} | settings
    key = key_of(settings)
    record = Record(key, settings, state, {"train": epochs(curve, start)}, started=START, parameters=1234)
    if state == "finished":
        record.ended = start + 100
        record.scores = {"val": {"bleu|1": {"Bleu_4": 0.35}, "recall|1": {"Recall@5": 0.5}}}
        record.inputs = {"splits": {"val": "prepared/val.json"}}
        ids, references = ["1", "2"], [["A dog.", "Dog!"], ["A cat."]]
        store.write_json("prepared/val.json", {"ids": ids, "captions": references})
        outputs = {"image_ids": ids, "captions": [["a dog", "dog"], []], "plans": [["DET", "NOUN"], []]}
        store.write_json(captions_path(key, "val"), outputs)
    record.write(store)
    return Trial(key, settings, (f"model-{key}",), {"val": "val"}, SIGNATURES, state=state, record=record)


def make_plan(store, trials, name="sweep", command="capsweep run", **fields):
    axes = ["model", "planning", "tags", "seed"]
    plan = Plan(name, axes, [], {}, ["bleu"], None, {}, command, trials, trials, origin=command)
    plan = replace(plan, **fields)
    write_manifest(store, plan)
    return plan


def mirror(store, plan, uri=None):
    notes = Notes()
    mirror = Mirror(store, uri, notes)
    mirror.submit(plan)
    assert mirror.close(), notes.texts


def client_of(store, uri=None):
    return Tracker(store, uri).client


def runs_of(client, name="sweep"):
    """By key, which each must have once."""
    experiment = client.get_experiment_by_name(name)
    runs = client.search_runs([experiment.experiment_id]) if experiment else []
    by_key = {run.data.tags["capsweep.key"]: run for run in runs}
    assert len(by_key) == len(runs)
    return by_key


def curve_of(client, run, name):
    points = client.get_metric_history(run.info.run_id, name)
    return sorted((point.step, point.value, point.timestamp / 1000 - START) for point in points)


def eventually(condition):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def get(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=30) as response:
        return response.read()


def test_a_run_holds_its_trials_settings_curves_scores_and_captions(store, tmp_path):
    trial, other = make_trial(store), make_trial(store, planning="interleave", tags="pos")
    trial.record.scores["test-abc"] = {"bleu|1": {"Bleu_4": 0.25}}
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
    trial.state = "failed"  # too late to matter
    first = eventually(lambda: [run for run in runs_of(client).values() if run.data.metrics])[0]
    assert first.info.status == "RUNNING"
    assert live.close()
    assert runs_of(client)[trial.key].info.status == "KILLED"

    resumed = Mirror(store, None)
    resumed.submit(plan, [make_trial(store, "running", [0.1])])
    eventually(lambda: runs_of(client)[trial.key].info.status == "RUNNING")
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
        eventually(lambda: runs_of(client))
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
    run = client.get_run(run.info.run_id)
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
    study = Study("study", "train", settings, space, 3, attempts[:1], [trial.key for trial in trials])
    plan, client = make_plan(store, trials, studies=[study], searched=["gradnorm.alpha"]), client_of(store)
    mirror(store, replace(plan, trials=trials[:1]))
    assert runs_of(client)["study"].info.status == "KILLED"
    assert "val/Bleu_4" not in runs_of(client)["study"].data.metrics

    study.attempts = attempts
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


def test_the_summary_is_one_run_that_is_updated_in_place(store, tmp_path):
    plan, client, seen = make_plan(store, []), client_of(store), []
    for text in ("first", "second"):
        folder = store.local_root / "reports" / text
        (folder / "figures").mkdir(parents=True)
        (folder / "report.html").write_text(text)
        (folder / "figures/.stamp").write_text(text)
        (folder / "figures" / f"{text}.png").write_text(text)
        live = Mirror(store, None)
        live.summarize(plan, folder)
        assert live.close()
        seen += [run.info.run_id for run in runs_of(client).values()]
    assert seen == [seen[0]] * 2
    assert [file.path for file in client.list_artifacts(seen[0], "figures")] == ["figures/second.png"]
    assert Path(client.download_artifacts(seen[0], "report.html", str(tmp_path))).read_text() == "second"

    shutil.rmtree(store.local_root / "mlflow")
    mirror(store, plan)
    rebuilt = runs_of(client)["summary"].info.run_id
    assert [file.path for file in client.list_artifacts(rebuilt, "figures")] == ["figures/second.png"]


def test_drivers_that_start_together_share_one_database_and_one_run_for_each_trial(store):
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


def test_mirroring_is_silent_and_offline_and_a_moved_workspace_needs_no_import(store, tmp_path, monkeypatch):
    for name in ("CI", "PYTEST_CURRENT_TEST", *mlflow_tracker.QUIET):  # each would silence MLflow by itself
        monkeypatch.delenv(name, raising=False)
    trial = make_trial(store)
    make_plan(store, [trial, make_trial(store, "running", seed=1)])

    def catch_up(folder):
        done = subprocess.run([sys.executable, "-c", CATCH_UP, folder], capture_output=True, text=True)
        return done.stdout + done.stderr

    assert catch_up(store.location) == "True True\n"
    moved = Store(store.local_root.rename(tmp_path / "100% new? #é"))
    assert catch_up(moved.location) == "True False\n"
    later = make_trial(moved, seed=2)
    mirror(moved, make_plan(moved, [later]))
    client = client_of(moved)
    for key in (trial.key, later.key):
        info = runs_of(client)[key].info
        assert info.artifact_uri.startswith(moved.local_root.as_uri())
        assert [file.path for file in client.list_artifacts(info.run_id)] == ["captions.json"]
    assert {path.name for path in tmp_path.iterdir()} == {"working", moved.local_root.name}


def test_the_environment_can_name_another_database(store, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/team/runs.db")
    mirror(store, make_plan(store, [make_trial(store)]))
    assert len(runs_of(client_of(store, f"sqlite:///{tmp_path}/team/runs.db"))) == 1
    assert len(list((tmp_path / "team/runs.artifacts").rglob("captions.json"))) == 1
    assert not (store.local_root / "mlflow").exists()


@pytest.mark.parametrize("uri", ["mlruns", "localhost:5000", "ftp://ann:SECRET@localhost/runs"])
def test_a_uri_that_mlflow_refuses_is_reported_and_nothing_is_raised(store, uri):
    notes = Notes()
    live = Mirror(store, uri, notes)
    live.submit(make_plan(store, [make_trial(store)]))
    assert not live.close()
    assert notes.texts[-1].startswith(f"MLflow at {uri.replace('ann:SECRET@', '')} is behind: ")
    assert "SECRET" not in "".join(notes.texts)


def test_telemetry_is_off_even_where_the_environment_asks_for_it(store, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "false")
    client_of(store)
    from mlflow.environment_variables import MLFLOW_DISABLE_TELEMETRY

    assert MLFLOW_DISABLE_TELEMETRY.get() is True


class Server:
    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        self.uri = f"http://127.0.0.1:{self.port}"
        client_of(Store(folder))

    def start(self):
        command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(self.port)]
        command += ["--workers", "1", "--backend-store-uri", f"sqlite:///{self.folder}/mlflow/mlflow.db"]
        environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
        self.process = subprocess.Popen(command, cwd=self.folder, env=environment, start_new_session=True)
        eventually(self._answers)

    def _answers(self):
        assert self.process.poll() is None
        with suppress(OSError):
            return get(f"{self.uri}/health")

    def stop(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


def test_a_server_that_goes_away_catches_up_when_it_returns(store, tmp_path, monkeypatch):
    monkeypatch.setattr(mlflow_tracker, "PAGE_SIZE", 2)
    monkeypatch.setattr(mlflow_mirror, "LONGEST_PAUSE_SECONDS", 0.3)
    server, notes = Server(tmp_path / "server"), Notes()
    trials = [make_trial(store, "running", [0.1], seed=seed) for seed in range(5)]
    plan, client = make_plan(store, trials), client_of(store, server.uri)
    live = Mirror(store, server.uri.replace("://", "://ann:SECRET@"), notes)
    try:
        server.start()
        live.submit(plan)
        eventually(lambda: sum(bool(run.data.metrics) for run in runs_of(client).values()) == 5)
        live.submit(plan, [make_trial(store, "running", [0.1, 0.3], seed=0)])
        eventually(lambda: runs_of(client)[trials[0].key].data.metrics["best/epoch"] == 2)
        before = {key: run.info.run_id for key, run in runs_of(client).items()}
        server.stop()
        live.submit(plan, [make_trial(store, seed=seed) for seed in range(5)])
        eventually(lambda: notes.texts)
        server.start()
        eventually(lambda: {run.info.status for run in runs_of(client).values()} == {"FINISHED"})
        assert live.close()
        runs = runs_of(client)
        assert {key: run.info.run_id for key, run in runs.items()} == before
        for run in runs.values():
            assert curve_of(client, run, "greedy/Bleu_4") == [(1, 0.1, 1), (2, 0.3, 2), (3, 0.2, 3)]
            assert [file.path for file in client.list_artifacts(run.info.run_id)] == ["captions.json"]
        assert notes.texts == [
            f"MLflow at {server.uri} cannot be updated: it does not answer. "
            "Training goes on, and MLflow catches up later."
        ]

        links, experiment = [], run.info.experiment_id
        client.delete_experiment(experiment)
        serve(store, server.uri.replace("://", "://ann:SECRET@"), None, server.port, links.append)
        assert [link.partition("?")[0] for link in links] == [f"{server.uri}/#/experiments/{experiment}/runs"]
        assert runs_of(client).keys() == before.keys()
    finally:
        server.stop()


@pytest.mark.parametrize("is_listening", [False, True])
def test_close_gives_up_on_a_server_that_refuses_or_never_answers(store, monkeypatch, is_listening):
    monkeypatch.setattr(mlflow_mirror, "SERVER_PATIENCE_SECONDS", 0.3)
    notes = Notes()
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if is_listening:
            silent.listen()
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        live = Mirror(store, f"http://ann:SECRET@{address}", notes)
        live.submit(make_plan(store, [make_trial(store)]))
        assert not live.close()
    assert notes.texts == [
        f"MLflow at http://{address} is behind: it does not answer. "
        "No result is lost; the next run catches up."
    ]


def test_a_deadline_leaves_no_run_running_and_the_rest_for_later(store):
    running, client = make_trial(store, "running"), client_of(store)
    plan, notes = make_plan(store, [running]), Notes()
    live = Mirror(store, None, notes)
    live.submit(plan)
    eventually(lambda: runs_of(client))
    backlog = [replace(running, key=f"backlog-{n}", state="pruned") for n in range(1000)]
    live.submit(plan, backlog)
    assert not live.close(2.0)
    eventually(lambda: "RUNNING" not in {run.info.status for run in runs_of(client).values()})
    assert runs_of(client)[running.key].info.status == "KILLED"
    assert "time ran out" in notes.texts[0]


def test_the_ui_serves_a_rebuilt_mirror_on_loopback_and_leaves_no_process(store):
    finished, driven = make_trial(store), make_trial(store, "running", seed=1)
    make_plan(store, [driven], "driven")
    make_plan(store, [finished])
    port = free_port()
    program = (
        "import sys; from dashboards.mlflow_ui import serve; from trainable.store import Store;"
        f"serve(Store(sys.argv[1]), None, None, {port}, lambda link: print(link, flush=True))"
    )
    command = [sys.executable, "-c", program, store.location]
    with claim(store, driven.models), subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as ui:
        try:
            link = ui.stdout.readline()
            info = runs_of(client_of(store))[finished.key].info
            assert link.startswith(f"http://127.0.0.1:{port}/#/experiments/{info.experiment_id}/runs?")
            tags = client_of(store).get_experiment(info.experiment_id).tags
            view = json.loads(
                tags["mlflow.sharedViewState." + link.strip().rpartition("viewStateShareKey=")[2]]
            )
            assert json.loads(view["state"])["selectedColumns"] == [
                f"metrics.`{name}`" for name in ("val/Bleu_4", "val/Recall_at_5", "best/epoch")
            ]
            table = get(f"http://127.0.0.1:{port}/get-artifact?path=captions.json&run_uuid={info.run_id}")
            assert json.loads(table)["data"][0][:2] == ["1", "a dog"]
            assert runs_of(client_of(store), "driven") == {}
            family = psutil.Process(ui.pid).children(recursive=True)
            assert len(family) <= 2
            assert {link.laddr.ip for process in family for link in process.net_connections()} == {
                "127.0.0.1"
            }
        finally:
            ui.terminate()
    assert ui.returncode == 0
    assert [one for one in family if one.is_running() and one.status() != psutil.STATUS_ZOMBIE] == []


def test_the_largest_saved_view_fits_in_an_experiments_tag():
    settings = sorted(DEFINITIONS, key=len, reverse=True)
    scored = {(split, name) for split in ("val", "test") for name in ("bleu", "cider", "meteor", "recall")}
    assert len(saved_view(settings, settings, scored)) <= 5000


def test_the_ui_refuses_an_empty_workspace_an_unknown_sweep_and_a_taken_port(store):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(InputError, match="holds no sweep"):
            serve(store, None, None, port, print)
        assert not store.local_root.exists()
        make_plan(store, [])
        with pytest.raises(InputError, match=r"no sweep named other\. It holds: sweep"):
            serve(store, None, "other", port, print)
        with pytest.raises(InputError, match=f"Port {port} cannot be used: Address already in use"):
            serve(store, None, None, port, print)
