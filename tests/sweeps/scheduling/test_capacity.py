"""Models that cannot fit are refused before any work, and no others."""

import shutil
from types import SimpleNamespace

import pytest

import sweeps
from search_spaces.plan.trials import Trial
from sweeps.request import Request
from sweeps.scheduling.forecast import Forecaster
from tests.processes import capsweep, ray_cluster
from trainable.errors import InputError
from trainable.registry.cells import resolve
from trainable.settings.estimates import CorpusShape

HUGE = {"model": "m2", "net.width": 16384, "net.layers": 1000}
LARGE = {"model": "ort", "net.width": 16384, "net.layers": 1000}  # 52 TB to train
# 1,000 × (2 × 6 × 16,384² + 2 × 2 × 96 × 16,384 + 2 × 1,000 × 16,384²) parameters, of 16 bytes each
HUGE_NEED = r"at least 540,098,428,928,000 parameters\. It needs 8641\.6 TB"


@pytest.fixture
def sweep(sweep_file):
    return lambda base, **changes: sweep_file(base=base, **changes)


@pytest.fixture
def no_preparation(monkeypatch):
    """Also keeps a model that is let through from filling this machine's memory."""
    monkeypatch.setattr(
        "sweeps.scheduling.jobs.Jobs.prepare", lambda *_: pytest.fail("not refused before preparing")
    )


def set_free_disk(monkeypatch, free):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=10**18, used=10**18 - free))


@pytest.mark.parametrize("command", [sweeps.run, sweeps.train])
def test_a_model_that_cannot_fit_is_refused_by_name(sweep, no_preparation, command):
    with pytest.raises(
        InputError, match=rf"cell m2 cannot fit, with net\.width=16384.*{HUGE_NEED}.*this machine"
    ):
        command(sweep(HUGE))


def test_plan_fails_only_for_what_fits_on_no_machine(sweep):
    result = capsweep("plan", sweep(HUGE))
    assert result.returncode == 2 and "Would stop the run: The cell m2 cannot fit" in result.stderr
    (problem,) = sweeps.plan("sweep.yaml").attrs["problems"]
    assert problem in result.stderr
    planned = sweeps.plan(sweep(LARGE)).attrs
    assert planned["problems"] == [] and "this machine has" in planned["problems_here"][0]
    assert sweeps.plan(sweep({})).attrs == {"problems": [], "problems_here": [], "changed_code": []}


def test_the_upper_ends_of_searched_ranges_count_together(sweep, no_preparation):
    search = {"net.width": {"low": 48, "high": 16384}, "net.layers": {"choices": [1, 1000, 2]}}
    with pytest.raises(InputError, match=HUGE_NEED):
        sweeps.run(sweep({"model": "m2"}, search=search))


def test_a_cluster_is_judged_by_its_nodes_and_not_by_the_driver(sweep, no_preparation, monkeypatch, tmp_path):
    set_free_disk(monkeypatch, 10**17)
    with ray_cluster(tmp_path) as cluster:
        with pytest.raises(InputError, match="and the largest node has"):
            sweeps.run(sweep(LARGE), address=cluster.address)
        monkeypatch.setattr("sweeps.scheduling.capacity.memory_bytes", lambda: 10**9)
        file = sweep({"net.width": 2200})  # 1.2 GB
        with pytest.raises(InputError, match=r"this machine has 1\.0 GB"):
            sweeps.run(file, overrides={"resources.gpus": 0})
        with pytest.raises(pytest.fail.Exception, match="not refused"):
            sweeps.run(file, address=cluster.address)


def test_a_model_needs_room_on_disk_until_it_is_trained(sweep, monkeypatch):
    file, need = sweep({}), 16 * 48 * (16 * 48 + 4 * 32 + 32)
    set_free_disk(monkeypatch, need - 1)
    with pytest.raises(InputError, match=r"712\.7 kB of disk, and the workspace has 712\.7 kB free"):
        sweeps.train(file)
    set_free_disk(monkeypatch, need)
    assert sweeps.train(file).state.tolist() == ["finished"]
    set_free_disk(monkeypatch, 0)
    file = sweep({}, search={"decode.beam": {"choices": [2, 3], "first": [2]}})
    assert sweeps.train(file).state.tolist() == ["finished"] * 2


def test_beside_a_gpu_main_memory_holds_only_the_weights():
    from sweeps.scheduling.capacity import Machine

    assert Machine("it", memory=4e9, card=16e9).lack(10**9) is None
    assert "the GPU of it has 15.0 GB" in Machine("it", memory=99e9, card=15e9).lack(10**9)
    assert "it has 3.0 GB of memory" in Machine("it", memory=3e9, card=16e9).lack(10**9)


def test_a_forecast_adds_no_default_that_the_trial_lacks(sweep):
    forecaster = Forecaster(Request(sweep({}), "w").planner)
    forecaster.shapes[""] = CorpusShape(regions=256)
    every, capped = (resolve({"model": "m2", "regions.max": most}).used for most in (256, 50))
    uncapped = {name: value for name, value in every.items() if name != "regions.max"}
    costs = [forecaster.of(Trial("key", settings)).flops_per_epoch for settings in (uncapped, every, capped)]
    assert costs[0] == costs[1] > costs[2]
