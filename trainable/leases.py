"""Keeps two drivers off the same trials, on a shared folder or S3, with no lock that can outlive its holder.

A driver publishes what it claims and then reads the others' claims, so of two rivals at least one sees the
other. A claim ends with its process or, seen from another machine, with its heartbeat.
"""

import os
import socket
import threading
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from trainable.errors import InputError
from trainable.keys import KEY_PATTERN
from trainable.progress import SILENT, Progress
from trainable.store import Store

HEARTBEAT_SECONDS = 5.0
STALE_SECONDS = 60.0
EVERYTHING = "*"
_FOLDER = "drivers"


def claimed(store: Store) -> set[str]:
    return {claim for lease in _leases(store).values() if _is_live(lease) for claim in lease["claims"]}


@contextmanager
def claim(store: Store, claims: Iterable[str], progress: Progress = SILENT) -> Iterator[str]:
    """Gives the path of the lease, a file that no other workspace has."""
    path, stop = f"{_FOLDER}/{uuid.uuid4().hex}.json", threading.Event()
    lease = {"machine": _machine(), "pid": os.getpid(), "born": _birth(os.getpid()), "claims": sorted(claims)}

    def beat() -> None:
        while not stop.wait(HEARTBEAT_SECONDS):
            with suppress(OSError):
                if not store.exists(path):
                    return  # a rival took it for stale
                store.write_json(path, lease | {"time": time.time()})

    store.write_json(path, lease | {"time": time.time()})
    heart = threading.Thread(target=beat, daemon=True)
    heart.start()
    try:
        for other_path, other in _leases(store).items():
            if other_path != path:
                _outlast(store, other_path, other, lease, progress)
        yield path
    finally:
        stop.set()
        heart.join()
        with suppress(OSError):
            store.delete(path)


def _outlast(store: Store, path: str, other: dict[str, Any], own: dict[str, Any], progress: Progress) -> None:
    """Return once `other` is known to be no rival; refuse if it is a living one."""
    theirs, ours = set(other["claims"]), set(own["claims"])
    if _is_live(other):
        if theirs.isdisjoint(ours) and EVERYTHING not in theirs | ours:
            return
        who = f"Process {other['pid']} on {other['machine'].partition('/')[0]}"
        current = other
        if other["machine"] != own["machine"]:
            progress.note(f"{who} claims these trials. Waiting up to a minute to see whether it is alive.")
            while current == other and _is_live(other):
                time.sleep(0.5)
                current = store.read_json(path)
        if current is not None and _is_live(current):
            raise InputError(f"{who} is working on these trials. Wait for it, or stop it.")
    store.delete(path)


def _leases(store: Store) -> dict[str, dict[str, Any]]:
    paths = [f"{_FOLDER}/{name}" for name in store.names(_FOLDER) if KEY_PATTERN.match(name)]
    found = {path: store.read_json(path) for path in paths}
    return {path: lease for path, lease in found.items() if lease is not None}


def _is_live(lease: dict[str, Any]) -> bool:
    if lease["machine"] == _machine():
        born = _birth(lease["pid"])
        return born is not None and abs(born - lease["born"]) < 1
    return bool(time.time() - lease["time"] < STALE_SECONDS)


def _birth(pid: int) -> float | None:
    """Seconds after boot, which tells a process from a later one with its number."""
    try:
        process = psutil.Process(pid)
        is_dead = process.status() == psutil.STATUS_ZOMBIE
        return None if is_dead else float(process.create_time() - psutil.boot_time())
    except psutil.NoSuchProcess:
        return None


def _machine() -> str:
    """Containers can share a host name without sharing process numbers."""
    namespace = Path("/proc/self/ns/pid")
    return f"{socket.gethostname()}/{namespace.readlink() if namespace.exists() else ''}"
