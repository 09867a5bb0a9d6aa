"""Starts a private Ray on this machine, or joins a cluster, and leaves the process as it found it."""

import gc
import logging
import os
import re
import secrets
import shutil
import signal
import site
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

import psutil

from trainable.errors import InputError

_QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",  # it would answer SIGTERM with a stack dump
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1e9",  # the store is the truth, and a Tuner is never restored
}
_PRIVATE = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, binds every port to loopback on Linux too
    "RAY_USAGE_STATS_REPORT_URL": "disabled",  # not a URL, or Ray would report that reporting is off
    "RAY_worker_niceness": "0",
}
_OBJECT_STORE_BYTES = 80 * 2**20  # Ray's minimum: data goes through the workspace
_LONGEST_TEMP_FOLDER = 25  # Ray's sockets lie deep inside it, and their paths may have 107 bytes


@contextmanager
def ray_session(address: str | None) -> Iterator[Path]:
    """Gives a scratch folder. A Ray that the calling program has started is used as it is."""
    with ExitStack() as stack:
        short = None if len(tempfile.gettempdir()) <= _LONGEST_TEMP_FOLDER else "/tmp"
        scratch = Path(tempfile.mkdtemp(prefix="cs", dir=short))
        stack.callback(shutil.rmtree, scratch, ignore_errors=True)
        is_started = _is_started()
        is_private = address is None and not is_started
        stack.enter_context(environment(_QUIET | (private_variables() if is_private else {})))
        import ray

        if not is_started:
            stack.callback(_without_garbage_collection, ray.shutdown)
            with _signal_handlers_kept():
                _start_private(scratch) if address is None else _join(address)
        yield scratch


def is_cluster(address: str | None) -> bool:
    """Whether trials may run on other machines."""
    return address is not None or (_is_started() and len(sys.modules["ray"].nodes()) > 1)


def _is_started() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    earlier = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in earlier.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@cache
def _token() -> str:
    """Keeps this machine's other users out. Ray remembers the first token that a process gives it."""
    return secrets.token_hex(32)


def private_variables() -> dict[str, str]:
    return _PRIVATE | {"RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN") or _token()}


@contextmanager
def keeping_to_this_machine(home: Path) -> Iterator[None]:
    """For starting a head, together with `private_variables`."""
    from ray._private import ray_constants

    was_allowed = ray_constants.ENABLE_RAY_CLUSTER
    ray_constants.ENABLE_RAY_CLUSTER = False  # for a program that imported Ray before the variable was set
    # A head asks cloud metadata addresses where it is, unless its home folder holds this file.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    try:
        with environment({"HOME": str(home), "PYTHONUSERBASE": site.getuserbase()}):
            yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = was_allowed


def _start_private(scratch: Path) -> None:
    import ray

    try:
        with keeping_to_this_machine(scratch), _hangups_blocked():
            ray.init(
                address="local",
                include_dashboard=False,
                log_to_driver=False,
                logging_level=logging.CRITICAL,
                object_store_memory=_OBJECT_STORE_BYTES,
                _temp_dir=str(scratch),
            )
    except Exception as error:  # Ray raises a plain Exception when it runs out of time
        _end_processes(scratch)
        raise ChildProcessError(f"Ray cannot start on this machine: {_cause(error, scratch)}") from error


def _cause(error: Exception, scratch: Path) -> str:
    """A process that died leaves its reason in a log, which is about to be deleted with `scratch`."""
    logs = "".join(file.read_text(errors="replace") for file in scratch.glob("session_latest/logs/*.err"))
    fatal = re.search(r"^\[.* C \d+ \d+\] (.+)", logs, re.MULTILINE)
    cause = " ".join((fatal[1] if fatal else str(error) or repr(error)).split()).rstrip(".")
    if "timed out" in cause.lower():
        return f"{cause}. The machine may be too busy. Run the command again when it has a free core."
    return f"{cause}."


def _end_processes(scratch: Path) -> None:
    """`ray.shutdown` knows nothing of the processes of a start that failed."""
    time.sleep(0.5)  # a process that was launched just now may not show its arguments yet
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if any(str(scratch) in part for part in process.cmdline()):
                process.kill()


def _without_garbage_collection(shut_down: Callable[[], None]) -> None:
    """Ray ends the whole process if another thread frees one of its references while it shuts down."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        shut_down()
    finally:
        if was_collecting:
            gc.enable()


def _join(address: str) -> None:
    import ray

    if address.startswith(("ray://", "http://", "https://")):
        raise InputError(
            f"--address {address}: run capsweep on a node of the cluster, with `auto` or HOST:PORT."
        )
    try:
        ray.init(address=address, log_to_driver=False, logging_level=logging.CRITICAL)
    except Exception as error:
        raise InputError(f"--address {address}: no Ray cluster could be joined. {error}") from error


@contextmanager
def _hangups_blocked() -> Iterator[None]:
    """Ray's processes inherit this. A closed terminal signals them all, but the driver must stop first."""
    earlier = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGHUP})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, earlier)


@contextmanager
def _signal_handlers_kept() -> Iterator[None]:
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread():
            for number, handler in handlers.items():
                signal.signal(number, handler)
