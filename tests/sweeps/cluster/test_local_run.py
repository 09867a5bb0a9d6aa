"""The command line on its private Ray: what it opens, and how it stops."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import psutil
import pytest

import sweeps
from tests.processes import CAPSWEEP, QUICK, capsweep, end_tree, is_alive, mlflow_runs, wait_for

# Logs the network use of every Python process, and refuses whatever is not loopback.
WATCHER = """
import os, sys

def watch(event, arguments):
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname") and arguments[0]:
        host = arguments[0]
    else:
        return
    with open(os.environ["NETWORK_LOG"], "a") as log:
        print(host, file=log)
    if host not in ("127.0.0.1", "::1", "localhost", os.uname().nodename):
        raise OSError("refused by the test")

sys.addaudithook(watch)
"""
LOOPBACK = {"127.0.0.1", "::1", "::ffff:127.0.0.1", "localhost"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("local")
    long = QUICK["base"] | {"train.max_epochs": 80, "train.patience": 80}
    (folder / "sweep.yaml").write_text(json.dumps(QUICK | {"base": long, "grid": {"seed": [0, 1]}}))
    (folder / "sitecustomize.py").write_text(WATCHER)
    return folder


def trials(folder):
    return json.loads(capsweep("status", "--json", cwd=folder).stdout)


def statuses(folder):
    _, runs = mlflow_runs(f"sqlite:///{folder}/capsweep-workspace/mlflow/mlflow.db", "sweep")
    return [run.info.status for run in runs["trial"]]


def epochs(folder):
    records = [
        json.loads(file.read_text()) for file in folder.glob("capsweep-workspace/trials/*/record.json")
    ]
    return [epoch for record in records for epoch in record["history"].get("train", [])]


@contextmanager
def training(folder):
    """A driver whose trials have just got further."""
    before = len(epochs(folder))
    variables = os.environ | {"PYTHONPATH": str(folder), "NETWORK_LOG": str(folder / "network.log")}
    options = {
        "stdout": subprocess.PIPE,
        "stderr": subprocess.STDOUT,
        "text": True,
        "start_new_session": True,
    }
    with subprocess.Popen([*CAPSWEEP, "run", "sweep.yaml"], cwd=folder, env=variables, **options) as driver:
        family = []
        try:
            wait_for(lambda: len(epochs(folder)) > before + 3 or driver.poll() is not None)
            assert driver.poll() is None, driver.stdout.read()
            family = [psutil.Process(driver.pid), *psutil.Process(driver.pid).children(recursive=True)]
            yield driver, family
        finally:
            for process in filter(is_alive, family):
                end_tree(process.pid)


def test_a_local_run_stays_on_loopback_refuses_a_rival_and_survives_every_way_of_stopping(folder):
    for number in (signal.SIGINT, signal.SIGTERM):
        with training(folder) as (driver, family):
            if number == signal.SIGINT:
                sockets = []
                for process in family:
                    with suppress(psutil.NoSuchProcess):
                        sockets += process.net_connections("inet")
                assert sum(socket.status == "LISTEN" for socket in sockets) >= 5
                assert {
                    end.ip for socket in sockets for end in (socket.laddr, socket.raddr) if end
                } <= LOOPBACK
                os.killpg(driver.pid, number)  # as a terminal sends Ctrl-C
            else:
                rival = capsweep("run", "sweep.yaml", cwd=folder)
                assert rival.returncode == 2 and f"Process {driver.pid} " in rival.stderr
                driver.terminate()
            output, _ = driver.communicate(timeout=30)
            assert driver.returncode == 128 + number, output
            assert output.endswith("Stopped. To resume: capsweep run sweep.yaml\n"), output
            assert all(
                line.startswith(("Images:", "Features:", "sweep:", "epoch", "Stopped", "MLflow"))
                for line in output.splitlines()
                if line
            ), output
            wait_for(lambda family=family: not any(map(is_alive, family)), 10)
        assert "RUNNING" not in statuses(folder)
        assert {trial["state"] for trial in trials(folder)} == {"pending"}

    with training(folder) as (driver, family):
        # Ray's idle agents take up to a minute more to notice.
        working = [process for process in family if "agent" not in " ".join(process.cmdline()).lower()]
        driver.kill()
        wait_for(lambda: not any(map(is_alive, working)), 90)
    kept = epochs(folder)
    assert {trial["state"] for trial in trials(folder)} == {"pending"}

    result = capsweep("run", "sweep.yaml", cwd=folder)
    assert result.returncode == 0, result.stderr
    assert all(epoch in epochs(folder) for epoch in kept)  # timestamps included: none was trained again
    assert [(trial["state"], trial["epoch"]) for trial in trials(folder)] == [("finished", 80)] * 2
    assert statuses(folder) == ["FINISHED"] * 2
    assert result.stdout.splitlines()[-1].endswith("report.html")
    contacted = set((folder / "network.log").read_text().split())
    assert contacted and contacted <= LOOPBACK | {os.uname().nodename}


def test_a_ray_that_cannot_start_workers_is_an_error_and_not_a_wait(folder, tmp_path):
    code = "from sweeps.cluster import tuner; tuner.PATIENCE_SECONDS = 3; import sweeps.__main__"
    command = [sys.executable, "-c", code, "run", folder / "sweep.yaml"]
    no_shell = os.environ | {"PATH": str(tmp_path)}  # Ray starts its workers through bash
    result = subprocess.run(command, cwd=tmp_path, env=no_shell, capture_output=True, text=True, timeout=120)
    assert result.returncode == 1 and "Ray cannot start a worker" in result.stderr, result.stderr


def test_a_ray_that_does_not_start_in_time_gives_one_message_and_leaves_no_process(sweep_file, monkeypatch):
    monkeypatch.setenv("RAY_gcs_server_port_wait_time_s", "0")
    message = r"Ray cannot start on this machine: Timed out waiting .* may be too busy\. .*"
    result = capsweep("run", sweep_file())
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert re.fullmatch(f"Error: {message}", result.stderr.splitlines()[-1])

    before = psutil.Process().children()
    with pytest.raises(ChildProcessError, match=message):
        sweeps.run("sweep.yaml")
    wait_for(lambda: set(filter(is_alive, psutil.Process().children())) <= set(before), 10)


# Tune leaves references in cycles, which any thread may come to collect.
COLLECTING = """
import gc, threading, time
import ray
from sweeps.cluster.session import ray_session

def drop(references):
    while references:
        cycle = [references.pop()]
        cycle.append(cycle)
        time.sleep(0.0001)

with ray_session(None):
    references = [ray.put(number) for number in range(3000)]
    gc.set_threshold(1)
    threading.Thread(target=drop, args=(references,), daemon=True).start()
print(gc.isenabled())
"""


def test_the_driver_survives_a_garbage_collection_while_ray_shuts_down():
    result = subprocess.run([sys.executable, "-c", COLLECTING], capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stdout) == (0, "True\n"), result.stderr
