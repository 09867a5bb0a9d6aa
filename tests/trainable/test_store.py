import json
import os
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

from trainable.errors import InputError, SupersededError
from trainable.store import Store
from trainable.workspace import leases
from trainable.workspace.ownership import OwnedStore, take_ownership


def test_a_write_that_fails_leaves_the_old_content_and_no_litter(tmp_path):
    store = Store(tmp_path)
    store.write_json("a/b.json", 1)
    with pytest.raises(OSError, match="full"), store.writing("a/b.json") as file:
        file.write_text("half")
        raise OSError("full")
    assert store.read_json("a/b.json") == 1
    assert [file.name for file in (tmp_path / "a").iterdir()] == ["b.json"]


def test_reading_creates_nothing(tmp_path):
    store = Store(tmp_path / "new")
    assert (store.read_json("x"), store.names("y"), store.exists("z")) == (None, [], False)
    assert not (tmp_path / "new").exists()


def test_a_store_from_a_newer_format_is_refused_by_name(tmp_path):
    (tmp_path / "store.json").write_text('{"format": 7}')
    with pytest.raises(InputError, match=r"store format 7, and this capsweep reads format 2\. Upgrade"):
        Store(tmp_path)


def test_arrays_are_never_pickled_or_unpickled(tmp_path):
    with pytest.raises(ValueError, match="allow_pickle"):
        Store(tmp_path).write_arrays("a.npz", {"a": np.array([{}])})
    np.savez(tmp_path / "b.npz", a=np.array([{}]))
    with pytest.raises(ValueError, match="allow_pickle"):
        Store(tmp_path).read_arrays("b.npz")


def test_a_revived_worker_can_neither_write_nor_delete(tmp_path):
    store = Store(tmp_path)
    old = OwnedStore(store.location, "model", take_ownership(store, "model"))
    with pytest.raises(SupersededError), old.writing("result") as file:
        file.write_text("stale")
        OwnedStore(store.location, "model", take_ownership(store, "model")).write_bytes("result", b"new")
    with pytest.raises(SupersededError):
        old.delete("result")
    assert store.read_bytes("result") == b"new"


def test_a_second_driver_is_refused_only_on_the_same_trials(tmp_path):
    store = Store(tmp_path)
    with leases.claim(store, ["a", "b"]):
        with leases.claim(store, ["c"]):
            assert leases.claimed(store) == {"a", "b", "c"}
        with (
            pytest.raises(InputError, match=f"Process {os.getpid()} .* is working"),
            leases.claim(store, ["b"]),
        ):
            pass
        assert leases.claimed(store) == {"a", "b"}
    assert store.names("drivers") == []


def test_the_lease_of_a_killed_process_clears_itself(tmp_path):
    code = "from trainable.workspace.leases import *\n"
    code += f"with claim(Store('{tmp_path}'), ['a']): os.kill(os.getpid(), 9)"
    subprocess.run([sys.executable, "-c", code], check=False)
    store = Store(tmp_path)
    assert len(store.names("drivers")) == 1
    assert leases.claimed(store) == set()
    with leases.claim(store, ["a"]):
        assert len(store.names("drivers")) == 1


@pytest.mark.parametrize("is_alive", [True, False])
def test_a_lease_from_another_machine_holds_only_while_its_heart_beats(tmp_path, monkeypatch, is_alive):
    monkeypatch.setattr(leases, "STALE_SECONDS", 1.5)
    store, path = Store(tmp_path), f"drivers/{'0' * 32}.json"

    def beat():
        store.write_bytes(
            path, json.dumps({"machine": "far/", "pid": 1, "claims": ["a"], "time": time.time()}).encode()
        )

    beat()
    if is_alive:
        threading.Timer(0.3, beat).start()
        with pytest.raises(InputError, match="Process 1 on far is working"), leases.claim(store, ["a"]):
            pass
    else:
        with leases.claim(store, ["a"]):
            assert not store.exists(path)
