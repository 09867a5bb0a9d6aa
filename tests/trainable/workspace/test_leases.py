"""Models that drivers hold, and leases that are damaged."""

import json
import threading

import pytest

from tests.processes import wait_for
from trainable.errors import InputError, SupersededError
from trainable.store import Store
from trainable.workspace import leases
from trainable.workspace.ownership import OwnedStore, take_ownership

DAMAGE = [b"", b'{"machine": "a', b"\0" * 64, b"\xff\xfe\xfd", b"null", b"[]", b"{}", b'{"claims": 7}']


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setattr(leases, "HEARTBEAT_SECONDS", 0.05)
    return Store(tmp_path)


@pytest.mark.parametrize("content", DAMAGE)
def test_a_damaged_lease_of_no_living_driver_is_passed_over_and_cleared(store, content):
    store.write_bytes(f"drivers/{'0' * 32}.json", content)
    store.write_bytes(f"drivers/{'0' * 16}-notes.json", content)
    assert leases.claimed(store) == set()
    with leases.claim(store, ["a"]):
        assert leases.claimed(store) == {"a"}
    assert store.names("drivers") == [f"{'0' * 16}-notes.json"]


@pytest.mark.parametrize("content", [b"", b"[]", None])
def test_a_living_driver_restores_its_lease_and_keeps_rivals_out(store, monkeypatch, content):
    monkeypatch.setattr(leases, "_RESTORING_BEATS", 1000, raising=False)
    with leases.claim(store, ["a"]):
        path = f"drivers/{store.names('drivers')[0]}"
        if content is None:
            store.delete(path)
            wait_for(lambda: store.exists(path), 10)
        else:
            store.write_bytes(path, content)
        with pytest.raises(InputError, match="is working on these trials"), leases.claim(store, ["a"]):
            pass


def test_a_driver_that_was_taken_for_dead_gives_way_to_its_successor(tmp_path):
    store = Store(tmp_path)
    first = leases.Lease(store, ["a"], leases.SILENT)
    first.hold("a")
    store.delete(first.path)
    with leases.claim(store, ["a"]) as second:
        with pytest.raises(InputError, match="has taken over"):
            first.hold("b")
        assert second.hold("b") is None


def test_a_model_is_free_once_its_holder_on_another_machine_is_silent(store):
    path, entry = f"drivers/{'0' * 32}.json", {"machine": "far/", "pid": 1, "claims": [], "held": ["m"]}
    with leases.claim(store, ["a"]) as lease:
        store.write_bytes(path, json.dumps(entry | {"time": leases.time.time()}).encode())
        assert lease.hold("m") == "Process 1 on far"
        store.write_bytes(path, json.dumps(entry | {"time": 0}).encode())
        assert lease.hold("m") is None and not store.exists(path)


def test_of_drivers_that_ask_at_the_same_moment_no_two_get_a_model(store):
    together, winners = threading.Barrier(3, timeout=60), []

    def ask(name):
        with leases.claim(store, [name]) as lease:
            for model in map(str, range(20)):
                together.wait()
                if lease.hold(model) is None:
                    winners.append(model)
            together.wait()
            for model in map(str, range(20)):  # where all gave way, asking by turns settles it
                with turns:
                    if model not in winners and lease.hold(model) is None:
                        winners.append(model)
            together.wait()

    turns, threads = threading.Lock(), [threading.Thread(target=ask, args=(name,)) for name in "abc"]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(map(int, winners)) == list(range(20))


@pytest.mark.parametrize("content", DAMAGE)
def test_a_damaged_owner_is_named_and_lets_nobody_write(store, content):
    owned = OwnedStore(store.location, "m", take_ownership(store, "m"))
    store.write_bytes("models/m/owner.json", content)
    with pytest.raises(SupersededError, match=r"models/m/owner\.json is damaged"):
        owned.write_bytes("result", b"")
