"""Real processes for the tests: the command line, a two-node Ray cluster, and MLflow and S3 servers."""

import os
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress

import psutil

from sweeps.cluster.session import environment, keeping_to_this_machine, private_variables

CAPSWEEP = [sys.executable, "-m", "sweeps"]
# A corpus and models that train in a fraction of a second.
QUICK = {
    "data": {"demo": {"images": 40}},
    "base": {"size": "tiny", "train.max_epochs": 2},
    "metrics": ["bleu", "cider"],
}


def capsweep(*arguments, **options):
    return subprocess.run(
        [*CAPSWEEP, *map(str, arguments)], capture_output=True, text=True, timeout=300, check=False, **options
    )


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return found


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def end_tree(pid):
    with suppress(psutil.NoSuchProcess):
        for process in [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()


@contextmanager
def _server(command, url, **variables):
    def answers():
        with suppress(OSError), urllib.request.urlopen(url, timeout=5):
            return True

    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-m", *command], env=os.environ | variables, **quiet) as process:
        try:
            wait_for(answers)
            yield
        finally:
            end_tree(process.pid)


@contextmanager
def s3_server():
    """Gives the URI of a workspace, by name, in a bucket on loopback."""
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    with (
        _server(["moto.server", "-H", "127.0.0.1", "-p", str(port)], url),
        environment({"AWS_EC2_METADATA_DISABLED": "true"}),
    ):
        urllib.request.urlopen(urllib.request.Request(f"{url}/bucket", method="PUT")).close()
        options = f"endpoint_override=127.0.0.1:{port}&scheme=http&region=us-east-1"
        yield lambda name: f"s3://key:s3cret@bucket/{name}?{options}"


MLFLOW_OFFLINE = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_DISABLE_AGENT_HINT": "1",
}


@contextmanager
def mlflow_server(folder, port=None):
    """Started again with the same folder and port, it holds the same runs."""
    port = port or free_port()
    command = ["mlflow", "server", "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    command += [
        "--backend-store-uri",
        f"sqlite:///{folder}/server.db",
        "--artifacts-destination",
        f"{folder}/files",
    ]
    with _server(
        command,
        f"http://127.0.0.1:{port}/health",
        MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false",
        **MLFLOW_OFFLINE,
    ):
        yield f"http://127.0.0.1:{port}"


def mlflow_client(uri):
    with environment(MLFLOW_OFFLINE):
        from mlflow import MlflowClient

        return MlflowClient(uri)


def mlflow_runs(uri, sweep):
    """The client, and the sweep's runs by kind."""
    client = mlflow_client(uri)
    runs = client.search_runs([client.get_experiment_by_name(sweep).experiment_id])
    return client, {
        kind: [r for r in runs if r.data.tags["capsweep.kind"] == kind]
        for kind in ("trial", "study", "summary")
    }


class TwoNodes:
    """A head that runs no trials, and nodes that each have their own cache."""

    def __init__(self, folder):
        from ray.cluster_utils import Cluster

        self._folder, self._cluster, self.nodes, self._added = folder, Cluster(), [], 0
        self._start(num_cpus=0, include_dashboard=False)
        self.address = self._cluster.address

    def add(self, **resources):
        self.nodes.append(self._start(**{"num_cpus": 1} | resources))

    def remove(self, node):
        orphans = self.processes(node)
        self.nodes.remove(node)
        self._cluster.remove_node(node, allow_graceful=False)
        for process in orphans:  # they would go down with a real machine
            with suppress(psutil.NoSuchProcess):
                process.kill()

    def processes(self, node):
        return psutil.Process(node.all_processes["raylet"][0].process.pid).children(recursive=True)

    def workers(self):
        found = []
        for process in (process for node in self.nodes for process in self.processes(node)):
            with suppress(psutil.Error):
                found += [process] * any("libtorch" in part.path for part in process.memory_maps())
        return found

    def close(self):
        for node in list(self.nodes):
            self.remove(node)
        self._cluster.shutdown()

    def _start(self, **options):
        self._added += 1
        cache = {
            "CAPSWEEP_CACHE": str(self._folder / f"node-{self._added}"),
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        with keeping_to_this_machine(self._folder), environment(cache):
            return self._cluster.add_node(object_store_memory=80 * 2**20, **options)


@contextmanager
def ray_cluster(folder, **resources):
    with environment(private_variables() | {"RAY_USAGE_STATS_ENABLED": "0"}):
        cluster = TwoNodes(folder)
        try:
            cluster.add(**resources)
            cluster.add(**resources)
            yield cluster
        finally:
            cluster.close()
