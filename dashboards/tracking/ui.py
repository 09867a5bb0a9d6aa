"""MLflow's UI on a workspace, with one worker and none of the services that a sweep has no use for."""

import http.client
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress

import psutil

from dashboards.tracking.mirror import Mirror
from dashboards.tracking.tracker import Tracker
from dashboards.tracking.view import page_of
from search_spaces.manifests import read_manifests
from trainable.credentials import without_credentials
from trainable.errors import InputError
from trainable.store import Store
from trainable.workspace.leases import claimed

HOST = "127.0.0.1"
_LIGHT = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_ENABLE_AI_GATEWAY": "false"}


def serve(
    store: Store, tracking_uri: str | None, sweep: str | None, port: int, announce: Callable[[str], None]
) -> None:
    """Bring the mirror up to date, announce the link to `sweep`, and serve until Ctrl-C or SIGTERM."""
    plans = read_manifests(store)
    where = without_credentials(store.location)
    if not plans:
        raise InputError(f"Workspace {where} holds no sweep. Start one with `capsweep run`.")
    chosen = [plan for plan in plans if sweep in (None, plan.name)]
    if not chosen:
        names = ", ".join(sorted({plan.name for plan in plans}))
        raise InputError(f"Workspace {where} holds no sweep named {sweep}. It holds: {names}.")
    tracker = Tracker(store, tracking_uri)
    if not tracker.is_server:
        _check_port(port)
    with suppress(KeyboardInterrupt), _interrupted_by_signals():
        if tracker.database:
            tracker.database.remember({})
        mirror = _catch_up(store, tracking_uri, sweep)
        if chosen[-1].name not in mirror.experiments:
            raise InputError(mirror.why_behind())
        page = page_of(mirror.experiments[chosen[-1].name].id)
        if tracker.is_server:
            announce(f"{tracker.description.rstrip('/')}/{page}")
            return
        with suppress(KeyboardInterrupt):
            _run_server(tracker, port, lambda: announce(f"http://{HOST}:{port}/{page}"))
        if tracker.is_default:
            _catch_up(store, tracking_uri, sweep)  # which backs up what was written in the UI


def _catch_up(store: Store, tracking_uri: str | None, sweep: str | None) -> Mirror:
    """Returns the closed mirror."""
    mirror, live = Mirror(store, tracking_uri), claimed(store)
    # One sweep's own server is not to be sent the others.
    plans = read_manifests(store, sweep if tracking_uri else None)
    driven = {
        plan.name for plan in plans if any(live & {*trial.models, trial.study} for trial in plan.trials)
    }
    for plan in plans:
        mirror.submit(plan, [] if plan.name in driven else None)
    mirror.close()
    return mirror


def _check_port(port: int) -> None:
    if not 0 < port < 65536:
        raise InputError(f"Port {port} does not exist. Choose one from 1024 to 65535.")
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise InputError(f"Port {port} cannot be used: {cause}. Choose another with --port.") from error


def _run_server(tracker: Tracker, port: int, on_ready: Callable[[], None]) -> None:
    command = [sys.executable, "-m", "mlflow", "server", "--host", HOST, "--port", str(port)]
    command += [
        "--workers",
        "1",
        "--no-serve-artifacts",
        "--default-artifact-root",
        tracker.artifacts.as_uri(),
    ]
    # In the environment, a password stays out of the process list.
    environment = os.environ | _LIGHT | {"MLFLOW_BACKEND_STORE_URI": tracker.uri}
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        server = subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        parent, workers = psutil.Process(server.pid), set()
        try:
            while server.poll() is None and not _answers(port):
                time.sleep(0.1)
            if server.poll() is None:
                workers = set(parent.children(recursive=True))  # they would outlive a server that dies
                on_ready()
                server.wait()
        finally:
            with suppress(psutil.NoSuchProcess):
                workers |= set(parent.children(recursive=True))
            # It holds nothing that a clean exit would save, and an open browser tab would delay one.
            for process in (parent, *workers):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            server.wait()
            psutil.wait_procs(workers, timeout=1)
        log.seek(0)
        last_lines = without_credentials("".join(log.readlines()[-5:])).strip()
        raise InputError(f"MLflow's server stopped:\n{last_lines}")


def _answers(port: int) -> bool:
    with suppress(OSError), closing(http.client.HTTPConnection(HOST, port, timeout=2)) as connection:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    return False


@contextmanager
def _interrupted_by_signals() -> Iterator[None]:
    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
    earlier = {number: signal.signal(number, signal.default_int_handler) for number in numbers}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
