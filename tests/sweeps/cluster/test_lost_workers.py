"""The cause that a trial is given when real Ray loses its workers."""

import json
import os
import signal

import pytest

import sweeps
from sweeps.cluster import tuner
from sweeps.scheduling import scheduler


@pytest.fixture
def failure(sweep_file, tmp_path, monkeypatch):
    monkeypatch.setattr(scheduler, "_LOSSES_WITHOUT_PROGRESS", 2)

    def failure(**sweep):
        assert set(sweeps.run(sweep_file(**sweep)).state) == {"failed"}
        records = [json.loads(file.read_text()) for file in tmp_path.glob("*/trials/*/record.json")]
        return {record["settings"]["seed"]: record["failure"] for record in records}

    return failure


def test_rays_memory_monitor_is_named_with_the_remedy(failure, monkeypatch):
    monkeypatch.setenv("RAY_memory_usage_threshold", "0.001")
    cause = failure()[0]
    assert "memory monitor killed it" in cause and "GiB in use" in cause
    assert "resources.max_concurrent" in cause and "\n" not in cause


def test_a_killed_worker_and_one_that_raises_each_have_their_cause(failure, monkeypatch):
    class Doomed(tuner.CaptionerTrainable):
        def step(self):
            if self._config.job.settings["seed"] == 0:
                os.kill(os.getpid(), signal.SIGKILL)
            raise LookupError("outside the trial")

    monkeypatch.setattr(tuner, "CaptionerTrainable", Doomed)
    causes = failure(grid={"seed": [0, 1]})
    assert "SIGKILL because memory ran out" in causes[0] and "resources.max_concurrent" in causes[0]
    assert causes[1].endswith("at the same point. LookupError: outside the trial")


def test_a_loss_of_which_ray_says_nothing_still_has_a_cause():
    from sweeps.cluster.losses import cause_of_loss

    assert cause_of_loss("\n").startswith("Ray gave no reason.")
