"""The UI and its saved view."""

import json
import socket
import subprocess
import sys
import urllib.request

import psutil
import pytest

from dashboards.tracking.ui import serve
from dashboards.tracking.view import saved_view
from tests.dashboards.tracking.mirrors import (
    client_of,
    make_plan,
    make_trial,
    mirror,
    runs_of,
)
from tests.processes import free_port, is_alive
from trainable.errors import InputError
from trainable.settings.definitions import DEFINITIONS
from trainable.store import Store
from trainable.workspace.leases import claim


def get(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=30) as response:
        return response.read()


def test_the_ui_serves_a_moved_workspace_on_loopback_and_leaves_no_process(store, tmp_path):
    finished, driven = make_trial(store), make_trial(store, "running", seed=1)
    make_plan(store, [driven], "driven")
    mirror(store, make_plan(store, [finished]))
    store = Store(store.local_root.rename(tmp_path / "moved"))
    port = free_port()
    program = (
        "import sys; from dashboards.tracking.ui import serve; from trainable.store import Store;"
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
            client_of(store).set_tag(info.run_id, "mlflow.note.content", "Written in the UI")
            family = psutil.Process(ui.pid).children(recursive=True)
            assert len(family) <= 2
            assert {link.laddr.ip for process in family for link in process.net_connections()} == {
                "127.0.0.1"
            }
        finally:
            ui.terminate()
    assert ui.returncode == 0
    assert not any(map(is_alive, family))

    (store.local_root / "mlflow/mlflow.db").write_text("damaged")
    mirror(store, make_plan(store, [finished]))
    assert runs_of(client_of(store))[finished.key].data.tags["mlflow.note.content"] == "Written in the UI"


def test_the_view_has_a_column_for_test_scores_only_once_a_trial_has_them(store):
    trial, client = make_trial(store), client_of(store)
    trial.evaluations["test"] = "test-own"
    for scores in ({}, {"test-own": {"bleu|1": {"Bleu_4": 0.25}}}):
        trial.record.scores |= scores
        mirror(store, make_plan(store, [trial]))
        view = json.loads(client.get_experiment_by_name("sweep").tags["mlflow.sharedViewState.capsweep"])
        columns = [name for name in json.loads(view["state"])["selectedColumns"] if "test/" in name]
        assert columns == (["metrics.`test/Bleu_4`"] if scores else [])


def test_the_largest_saved_view_fits_in_an_experiments_tag():
    settings = sorted(DEFINITIONS, key=len, reverse=True)
    scored = {(split, name) for split in ("val", "test") for name in ("bleu", "cider", "meteor", "recall")}
    assert len(saved_view(settings, settings, scored)) <= 5000


def test_the_ui_refuses_an_empty_workspace_an_unknown_sweep_and_a_taken_port(tmp_path):
    store = Store(tmp_path / "new")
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


def test_the_ui_says_why_a_tracker_cannot_be_written(store):
    make_plan(store, [make_trial(store)])
    with pytest.raises(InputError, match="MLflow at mlruns is behind: "):
        serve(store, "mlruns", None, free_port(), print)


def test_a_server_that_dies_is_reported_and_leaves_no_worker(store):
    make_plan(store, [make_trial(store)])
    earlier, workers = set(psutil.Process().children()), []

    def kill_the_server(link):
        (server,) = set(psutil.Process().children()) - earlier
        workers.extend(server.children(recursive=True))
        server.kill()

    with pytest.raises(InputError, match="MLflow's server stopped"):
        serve(store, None, None, free_port(), kill_the_server)
    assert workers and not any(map(is_alive, workers))
