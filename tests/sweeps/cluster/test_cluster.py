"""Two Ray nodes, an MLflow server and an S3 server, all real and all on loopback."""

import shutil

import pytest

import sweeps
from search_spaces.file.schema import Resources
from sweeps.cluster import placement, tuner
from sweeps.cluster.session import ray_session
from tests import chaos
from tests.processes import capsweep, mlflow_runs
from trainable.errors import InputError
from trainable.progress import SILENT, Progress
from trainable.store import Store


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    with chaos.start_servers(tmp_path_factory.mktemp("servers")) as started:
        yield started


@pytest.fixture
def run(servers, sweep_file):
    def run(progress=SILENT, **changes):
        file = sweep_file(tracking_uri=servers.tracking_uri, **changes)
        return sweeps.run(file, address=servers.cluster.address, progress=progress)

    return run


def test_killing_the_driver_workers_and_a_node_changes_no_bit_of_the_results(servers, tmp_path, monkeypatch):
    reference = servers.run("unbroken", False, [])
    kills = [
        ("driver", "preparation"),
        ("worker", "checkpointing"),
        ("node", "training"),
        ("driver", "scoring"),
    ]
    result = servers.run("broken", True, kills)
    assert servers.kills.total() == 4
    assert [name for name in reference if result[name] != reference[name]] == []
    assert len(reference["study"]) == 4 and len(reference["weights"]) >= 5

    # Each node downloaded the features once, and the password went nowhere.
    assert 2 <= len([*servers.folder.glob("node-[0-9]*/*/prepared/features/*.h5")]) <= 3
    assert "s3cret" not in (servers.folder / "broken.log").read_text()

    # Then the head's disk is lost: the store alone rebuilds MLflow and the study, and nothing trains.
    shutil.rmtree(servers.folder / "node-driver")
    monkeypatch.setenv("CAPSWEEP_CACHE", str(tmp_path))
    again = capsweep(
        "run",
        servers.folder / "broken.yaml",
        "--workspace",
        servers.s3("broken"),
        "--set",
        "tracking_uri=null",
    )
    assert again.returncode == 0 and ", 0 to run" in again.stderr, again.stderr
    _, runs = mlflow_runs(f"sqlite:///{Store(servers.s3('broken')).local_root}/mlflow/mlflow.db", "broken")
    assert (len(runs["trial"]), len(runs["study"])) == (len(reference["states"]), 1)


@pytest.mark.parametrize(
    ("resources", "need"), [({"cpus": 2}, r"2 core\(s\)\."), ({"gpus": 0.5}, "and a GPU")]
)
def test_a_trial_that_no_node_can_hold_is_refused_before_launch(run, resources, need):
    with pytest.raises(InputError, match=f"No node can give a trial .*{need}"):
        run(resources=resources)


def test_nodes_with_other_code_are_refused(run, monkeypatch):
    monkeypatch.setattr(placement, "code_digest", lambda: "another version")
    with pytest.raises(InputError, match=r"Node .* runs other code than the driver"):
        run()


def test_a_node_that_joins_later_with_other_code_trains_nothing(run, monkeypatch):
    monkeypatch.setattr(tuner, "code_digest", lambda: "another version")
    assert run().state.tolist() == ["failed"]


def test_nodes_that_do_not_see_the_drivers_workspace_are_refused(servers, tmp_path):
    with (
        ray_session(servers.cluster.address),
        pytest.raises(InputError, match="does not see the driver's workspace"),
    ):
        placement.check_nodes(Store(tmp_path), "drivers/only-on-the-drivers-disk.json", SILENT)


def test_waiting_for_a_busy_cluster_is_announced(servers, run, monkeypatch):
    import ray

    class Listener(Progress):
        def note(self, text):
            if text.startswith("Waiting for a node with 1 free core(s)"):
                ray.util.remove_placement_group(busy)

    monkeypatch.setattr(tuner, "PATIENCE_SECONDS", 1.0)
    with ray_session(servers.cluster.address):
        busy = ray.util.placement_group([{"CPU": 1}] * 2)
        ray.get(busy.ready())
        assert run(Listener()).state.tolist() == ["finished"]


def test_running_out_of_gpu_memory_is_retried_with_more_of_the_card_and_the_same_batch(
    servers, run, monkeypatch, tmp_path
):
    log = str(tmp_path / "shares")

    class Cramped(tuner.CaptionerTrainable):
        """The GPU is only a label here, so the error is raised by hand."""

        def _start(self):
            import torch

            from trainable.training.cross_entropy import CrossEntropy

            def no_room(*_):
                raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has")

            with open(log, "a") as file:  # noqa: PTH123
                print(self._config.gpus, self._config.job.settings["train.batch_size"], file=file)
            if self._config.gpus < 1:
                CrossEntropy.backward = no_room
            return super()._start()

    monkeypatch.setattr(tuner, "CaptionerTrainable", Cramped)
    servers.cluster.add(num_gpus=1)
    assert run(resources={"gpus": 0.5}).state.tolist() == ["finished"]
    assert (tmp_path / "shares").read_text().splitlines() == ["0.5 50", "1.0 50"]


def test_placement_counts_the_nodes_that_autoscaling_could_add(servers):
    import ray
    from ray.core.generated.autoscaler_pb2 import ClusterConfig

    config = ClusterConfig()
    config.node_group_configs.add(name="spot", max_count=3, resources={"CPU": 8, "GPU": 1})
    with ray_session(servers.cluster.address):
        ray._private.worker.global_worker.gcs_client.report_cluster_config(config.SerializeToString())
        found = placement.place(Resources(cpus=4, gpus=0.5), 100, False, SILENT)
        assert (found.cpus, found.least_share, found.slots) == (4, 0.5, 6)
        with pytest.raises(InputError, match="now or by autoscaling"):
            placement.place(Resources(cpus=9), 100, False, SILENT)


def test_a_share_of_a_card_follows_the_estimate():
    shared = placement.Placement(cpus=1, least_share=0.25, card_bytes=80.0, slots=4)
    assert [shared.gpu_share(needed) for needed in (1, 20, 21, 41, 200)] == [0.25, 0.25, 0.5, 1, 1]
    assert [shared.gpu_share(1, doublings) for doublings in (1, 2, 3)] == [0.5, 1, 1]
