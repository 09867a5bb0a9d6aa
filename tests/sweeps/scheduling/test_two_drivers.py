"""Drivers that share a workspace, each in a thread, and stopped at chosen epochs."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import sweeps
from sweeps.scheduling.watcher import Watcher
from tests.conftest import Notes
from tests.processes import wait_for
from trainable.store import Store
from trainable.workspace.records import read_record

BASE = {"train.max_epochs": 6, "train.patience": 6, "train.metric": "cider"}


class Driver(Notes, Watcher):
    """Pauses once, when a trial for which `pauses` holds has done two epochs."""

    def __init__(self, pauses=lambda settings: False):
        super().__init__()
        self.trained, self._pauses = set(), pauses
        self.states, self.is_paused, self.goes_on = [], False, threading.Event()

    def show(self, plan, changed, epochs):
        self.states = [trial.state for trial in plan.trials]
        for trial in plan.trials:
            if trial.key in epochs and trial.state == "running":
                self.trained.add((trial.settings["train.lr"], trial.settings["seed"]))
                if epochs[trial.key] == 2 and self._pauses(trial.settings):
                    self.is_paused = True
                    self.goes_on.wait()

    @property
    def waits(self):
        return [note for note in self.notes if "That trial waits" in note]


@pytest.fixture
def start(sweep_file, monkeypatch):
    monkeypatch.setattr("sweeps.driver._check_one_cell", lambda planner: None)  # several cells without Ray
    drivers = []
    with ThreadPoolExecutor(2) as pool:

        def start(name, driver, **sweep):
            drivers.append(driver)
            return pool.submit(sweeps.train, sweep_file(f"{name}.yaml", base=BASE, **sweep), progress=driver)

        yield start
        for driver in drivers:
            driver.goes_on.set()


def until(condition, *runs):
    wait_for(lambda: condition() or any(run.done() and run.result() is not None for run in runs))


def picks(*rates):
    """A search whose last value is known only once it has been asked for."""
    return {"train.lr": {"choices": rates, "first": rates[:-1], "trials": len(rates)}}


def test_a_search_waits_for_the_trial_that_another_driver_trains_and_uses_its_result(start):
    one, two = Driver(lambda settings: True), Driver()
    first = start("plain", one, grid={"train.lr": 0.02})
    until(lambda: one.is_paused, first)
    second = start("search", two, grid={"vocab": ["word", 50]}, search=picks(0.01, 0.02))
    until(lambda: two.states == ["finished", "running", "finished", "finished"], second)
    assert sweeps.status("search.yaml").state.tolist() == two.states
    one.goes_on.set()
    plain, searched = first.result(), second.result()
    assert plain.state.tolist() == ["finished"] and set(searched.state) == {"finished"}
    assert (searched.key[1], searched.CIDEr[1]) == (plain.key[0], plain.CIDEr[0])
    assert len(two.waits) == 1 and "train.lr=0.02" in two.waits[0]


def test_a_driver_that_starts_later_leaves_a_picked_trial_to_its_driver(start):
    one, two = Driver(lambda settings: settings["seed"] == 1), Driver()
    first = start("search", one, grid={"seed": [0, 1]}, search={"train.lr": {"choices": [0.02]}})
    until(lambda: one.is_paused, first)
    second = start("plain", two, grid={"train.lr": 0.02, "seed": [1, 2]})
    until(lambda: (0.02, 2) in two.trained, second)
    assert sweeps.status("plain.yaml").state[0] == "running"
    one.goes_on.set()
    assert set(first.result().state) == set(second.result().state) == {"finished"}
    assert (one.trained, two.trained) == ({(0.02, 0), (0.02, 1)}, {(0.02, 2)})


def test_drivers_that_each_train_what_the_other_picks_both_finish_and_train_nothing_twice(start):
    one, two = Driver(lambda settings: True), Driver(lambda settings: True)
    first = start("up", one, search=picks(0.01, 0.02))
    until(lambda: one.is_paused, first)
    second = start("down", two, search=picks(0.02, 0.01))
    until(lambda: two.is_paused, second)
    one.goes_on.set()
    until(lambda: one.waits, first)
    two.goes_on.set()
    assert first.result().key.tolist() == second.result().key.tolist()[::-1]
    assert set(first.result().state) == set(second.result().state) == {"finished"}
    assert (one.trained, two.trained) == ({(0.01, 0)}, {(0.02, 0)})


def test_pruning_keeps_the_checkpoints_that_another_driver_waits_for(start):
    one, two = Driver(lambda settings: settings["train.lr"] == 1e-9), Driver()
    first = start("search", one, search=picks(0.01, 0.02, 1e-9))
    until(lambda: one.is_paused, first)
    second = start("plain", two, grid={"train.lr": 1e-9})
    until(lambda: two.waits, second)
    before = history(sweeps.status("plain.yaml").key[0])
    one.goes_on.set()
    assert first.result().state.tolist() == ["finished", "finished", "pruned"]
    after = history(second.result().key[0])
    assert (len(before), len(after), after[:2]) == (2, 6, before)  # timestamps included


def test_a_trial_whose_owner_is_damaged_goes_on_from_its_checkpoint(start, tmp_path):
    driver = Driver(lambda settings: True)
    run = start("plain", driver)
    until(lambda: driver.is_paused, run)
    key = sweeps.status("plain.yaml").key[0]
    before = history(key)
    (owner,) = tmp_path.glob("capsweep-workspace/models/*/owner.json")
    owner.write_bytes(owner.read_bytes()[:9])
    driver.goes_on.set()
    assert run.result().state.tolist() == ["finished"]
    assert (len(history(key)), history(key)[:2]) == (6, before)


def history(key):
    return read_record(Store("capsweep-workspace"), key).epochs
