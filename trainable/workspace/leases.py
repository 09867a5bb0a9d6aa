"""Keeps two drivers off the same trials, on a shared folder or S3, with no lock that can outlive its holder.

A driver's lease lists two things. It *claims* its cells and studies for its whole run, and a rival for those
is refused. It *holds* a model only while one of its workers has it, and a rival for that waits. What is held
never waits for anything, so two drivers cannot wait for each other.

A driver publishes its lease and then reads the others, so of two rivals at least one sees the other. A lease
ends with its process or, seen from another machine, with its heartbeat.
"""

import os
import re
import socket
import threading
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from pydantic import BaseModel, Field, FiniteFloat

from trainable.errors import InputError
from trainable.progress import SILENT, Progress
from trainable.store import Store
from trainable.workspace.paths import DRIVERS

HEARTBEAT_SECONDS = 5.0
STALE_SECONDS = 60.0
EVERYTHING = "*"
_RESTORING_BEATS = 3  # within which a living driver has written its damaged lease again
_NAME = re.compile(r"[0-9a-f]{32}\.json")


class _Entry(BaseModel):
    """A lease as it is stored."""

    machine: str
    pid: int = Field(gt=0, lt=2**31)
    born: FiniteFloat | None = None
    time: FiniteFloat
    claims: set[str]
    held: set[str] = set()
    awaited: set[str] = set()

    @property
    def who(self) -> str:
        return f"Process {self.pid} on {self.machine.partition('/')[0]}"

    @property
    def is_live(self) -> bool:
        if self.machine == _machine():
            born = _birth(self.pid)
            return born is not None and self.born is not None and abs(born - self.born) < 1
        return time.time() - self.time < STALE_SECONDS

    def is_rival(self, other: "_Entry") -> bool:
        return not self.claims.isdisjoint(other.claims) or EVERYTHING in self.claims | other.claims


class Lease:
    def __init__(self, store: Store, claims: Iterable[str], progress: Progress) -> None:
        self.path = f"{DRIVERS}/{uuid.uuid4().hex}.json"  # a file that no other workspace has
        self._store, self._progress, self._lock = store, progress, threading.Lock()
        self._own = _Entry(
            machine=_machine(), pid=os.getpid(), born=_birth(os.getpid()), time=0, claims=set(claims)
        )
        self._is_lost = False

    def hold(self, model: str) -> str | None:
        """Take `model` until `release`. If another driver has it, name that driver instead."""
        own, holder = self._own, self._holder(model)
        if holder is None:
            own.held, own.awaited = own.held | {model}, own.awaited - {model}
            self._publish()
            holder = self._holder(model)
        if holder and model not in own.awaited:
            own.held, own.awaited = own.held - {model}, own.awaited | {model}
            self._publish()
        if self._is_lost:
            raise InputError("Another driver has taken over these trials, while this one seemed dead.")
        return holder

    def release(self, model: str) -> None:
        self._own.held = self._own.held - {model}
        with suppress(OSError):  # the next heartbeat says it
            self._publish()

    def is_wanted_elsewhere(self, model: str) -> bool:
        return any(model in other.claims | other.awaited for other in self._living())

    def _holder(self, model: str) -> str | None:
        for path, other in self._others():
            if model in other.held:
                if other.is_live:
                    return other.who
                self._store.delete(path)
        return None

    def _publish(self) -> None:
        """Also restores a lease that was damaged or deleted, unless a rival has come meanwhile."""
        with self._lock:
            if self._is_lost:
                return
            was_deleted = self._own.time and not self._store.exists(self.path)
            self._own.time = time.time()
            self._store.write_json(self.path, self._own.model_dump(mode="json"))
            if was_deleted and any(map(self._own.is_rival, self._living())):
                self._is_lost = True
                self._store.delete(self.path)

    def _living(self) -> list[_Entry]:
        return _living(self._store, set(_paths(self._store)) - {self.path})

    def _others(self) -> Iterator[tuple[str, _Entry]]:
        for path in _paths(self._store):
            if path != self.path and (other := self._read_or_clear(path)):
                yield path, other

    def _read_or_clear(self, path: str) -> _Entry | None:
        """A damaged lease does not say whose it is. Its driver, if alive, will write it again."""
        with suppress(ValueError):
            return _read(self._store, path)
        self._progress.note(f"{path} is damaged. Waiting to see whether a living driver restores it.")
        deadline = time.monotonic() + _RESTORING_BEATS * HEARTBEAT_SECONDS
        while time.monotonic() < deadline:
            time.sleep(HEARTBEAT_SECONDS / 10)
            with suppress(ValueError):
                return _read(self._store, path)
        self._store.delete(path)
        return None

    def _wait_for_expiry(self, path: str, other: _Entry) -> None:
        """Return once `other` is known to be no rival; refuse if it is a living one."""
        if other.is_live:
            if not other.is_rival(self._own):
                return
            current: _Entry | None = other
            if other.machine != self._own.machine:
                self._progress.note(
                    f"{other.who} claims these trials. Waiting up to a minute to see whether it is alive."
                )
                deadline = time.monotonic() + STALE_SECONDS  # its clock may be far ahead
                while current == other:
                    time.sleep(0.5)
                    is_silent = not other.is_live or time.monotonic() > deadline
                    current = None if is_silent else self._read_or_clear(path)
            if current is not None and current.is_live:
                raise InputError(f"{other.who} is working on these trials. Wait for it, or stop it.")
        self._store.delete(path)


def claimed(store: Store) -> set[str]:
    """What living drivers claim or hold."""
    return {key for entry in _living(store, _paths(store)) for key in entry.claims | entry.held}


@contextmanager
def claim(store: Store, claims: Iterable[str], progress: Progress = SILENT) -> Iterator[Lease]:
    lease, stop = Lease(store, claims, progress), threading.Event()

    def beat() -> None:
        while not stop.wait(HEARTBEAT_SECONDS):
            with suppress(OSError):
                lease._publish()

    lease._publish()
    heart = threading.Thread(target=beat, daemon=True)
    heart.start()
    try:
        for path, other in lease._others():
            lease._wait_for_expiry(path, other)
        yield lease
    finally:
        stop.set()
        heart.join()
        with suppress(OSError):
            store.delete(lease.path)


def _paths(store: Store) -> list[str]:
    return [f"{DRIVERS}/{name}" for name in store.names(DRIVERS) if _NAME.fullmatch(name)]


def _read(store: Store, path: str) -> _Entry | None:
    """None if the lease has ended. Raises ValueError if it is damaged."""
    stored = store.read_json(path)
    return None if stored is None and not store.exists(path) else _Entry.model_validate(stored)


def _living(store: Store, paths: Iterable[str]) -> list[_Entry]:
    found = []
    for path in paths:
        with suppress(ValueError):
            found.append(_read(store, path))
    return [entry for entry in found if entry and entry.is_live]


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
