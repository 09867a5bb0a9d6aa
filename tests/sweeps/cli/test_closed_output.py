"""The command line when its pipe or terminal goes away."""

import json
import os
import pty
import signal
import subprocess
from contextlib import contextmanager

import psutil
import pytest

from tests.processes import CAPSWEEP, end_tree, is_alive, mlflow_runs, wait_for


@pytest.fixture
def started(sweep_file, tmp_path):
    """Runs a command, and checks that it leaves no claim and no running MLflow run."""
    uri = os.environ["MLFLOW_TRACKING_URI"]

    @contextmanager
    def started(command, epochs, **options):
        file = sweep_file(name=tmp_path.name, base={"train.max_epochs": epochs, "train.patience": epochs})
        with subprocess.Popen([*command, file], **options) as driver:
            try:
                yield driver, lambda: [run.info.status for run in mlflow_runs(uri, tmp_path.name)[1]["trial"]]
            finally:
                end_tree(driver.pid)
        assert not [*tmp_path.glob("*/drivers/*")]

    return started


def record(folder):
    files = [*folder.glob("*/trials/*/record.json")]
    return json.loads(files[0].read_text()) if files else {"history": {}}


@contextmanager
def closed_pipe():
    reading, writing = os.pipe()
    os.close(reading)
    yield writing
    os.close(writing)


def test_a_sweep_that_nobody_reads_runs_to_its_report(started, tmp_path):
    with (
        closed_pipe() as pipe,
        started([*CAPSWEEP, "run"], 2, stdout=pipe, stderr=pipe) as (driver, statuses),
    ):
        assert driver.wait(300) == 0
    assert record(tmp_path)["state"] == "finished" and statuses() == ["FINISHED"]
    assert len([*tmp_path.glob("*/reports/*/report.html")]) == 1


def test_a_closed_terminal_stops_the_sweep_as_sigterm_does(started, tmp_path):
    window, terminal = pty.openpty()
    with started([*CAPSWEEP, "run"], 10**5, preexec_fn=lambda: os.login_tty(terminal)) as (driver, statuses):
        os.close(terminal)
        while not record(tmp_path)["history"]:
            os.read(window, 2**16)
        family = psutil.Process(driver.pid).children(recursive=True)
        os.close(window)
        os.killpg(driver.pid, signal.SIGHUP)  # as a shell passes it on to the whole job
        try:
            assert driver.wait(60) == 128 + signal.SIGHUP
            wait_for(lambda: not any(map(is_alive, family)), 20)
        finally:
            for process in filter(is_alive, family):
                end_tree(process.pid)
    assert statuses() == ["KILLED"]


def test_under_nohup_a_sweep_outlives_its_terminal(started, tmp_path):
    window, terminal = pty.openpty()
    options = {"stdout": terminal, "stderr": terminal}
    options["preexec_fn"] = lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN)
    with started([*CAPSWEEP, "train"], 20, **options) as (driver, statuses):
        os.close(terminal)
        os.read(window, 1)
        os.close(window)
        driver.send_signal(signal.SIGHUP)
        assert driver.wait(300) == 0
    assert len(record(tmp_path)["history"]["train"]) == 20 and statuses() == ["FINISHED"]


@pytest.mark.parametrize("arguments", ["--help", "status", "plan demo --set seed=" + ",".join("0123456789")])
def test_other_commands_end_quietly_on_a_closed_pipe(tmp_path, arguments):
    with closed_pipe() as pipe:
        result = subprocess.run(
            [*CAPSWEEP, *arguments.split()], cwd=tmp_path, stdout=pipe, stderr=subprocess.PIPE, check=False
        )
    assert (result.returncode, result.stderr) == (0, b"")


@pytest.mark.skipif(not os.access("/dev/full", os.W_OK), reason="no device that is always full")
def test_results_that_a_full_disk_cuts_short_are_an_error(tmp_path):
    with open("/dev/full", "w") as full:  # noqa: PTH123
        result = subprocess.run(
            [*CAPSWEEP, "status"], cwd=tmp_path, stdout=full, stderr=subprocess.PIPE, text=True, check=False
        )
    assert (result.returncode, result.stderr) == (1, "Error: [Errno 28] No space left on device\n")
