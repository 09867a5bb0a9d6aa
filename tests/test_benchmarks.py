"""The GPU's benchmarks must reach their end when a GPU is at hand, so they are rehearsed on any device."""

from benchmarks import gpu
from benchmarks.sharing import sharing
from trainable.registry.cells import resolve
from trainable.store import Store

TINY = {"model": "butd", "size": "tiny"}


def test_sharing_runs_whole_trials_and_leaves_no_weights(tmp_path):
    store = Store(tmp_path)
    result = sharing(store, TINY | {"train.max_epochs": 1}, (10, 4), trials=2)
    assert result["case"] == "sharing-butd-tiny"
    assert store.sizes("features") and not store.sizes("models")


def test_the_epoch_is_timed_twice_with_its_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(gpu, "resolve", lambda assigned: resolve(assigned | TINY))
    (result,) = gpu.epoch(Store(tmp_path), 10, 4)
    assert result.keys() == {"case", "first_seconds", "second_seconds"}
    assert len(Store(tmp_path).names("models/coco")) == 2
