"""Kills a sweep's driver, workers and nodes at random moments, and compares with an unbroken run.

python -m tests.chaos --kills 50
"""

import argparse
import json
import os
import random
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from dashboards.table import Table
from search_spaces.manifests import read_manifests
from tests.processes import CAPSWEEP, end_tree, mlflow_runs, mlflow_server, ray_cluster, s3_server
from trainable.store import Store
from trainable.workspace.paths import captions_path, weights_path

SWEEP = {
    "plugins": [str(Path(__file__).with_name("awkward_plugin.py"))],
    "data": {"demo": {"images": 60}},
    "base": {"size": "tiny", "train.max_epochs": 5, "net.dropout": 0.1, "self_critical.max_epochs": 1},
    "grid": [
        {"model": "butr", "seed": [0, 1]},
        {"model": "ort", "planning": "interleave", "vocab": 60, "self_critical": "greedy"},
        {"model": "awkward", "planning": "interleave", "tags": "length", "train.metric": "Gap"},
    ],
    "search": {"gradnorm.alpha": {"low": 0.5, "high": 4.0, "first": [1.5, 4.0], "trials": 4}},
    "metrics": ["bleu", "rouge", "cider"],
    "checkpoint_seconds": 0.1,
}
PHASES = ("training", "checkpointing", "scoring")
# What a process is writing when it is in each phase.
_WRITING = {
    "preparation": "prepared/*/",
    "training": "trials/*/record",
    "checkpointing": "models/*/checkpoint",
    "scoring": "trials/*/val/",
}


class Servers:
    def __init__(self, folder, cluster, s3, tracking_uri):
        self.folder, self.cluster, self.s3, self.tracking_uri = folder, cluster, s3, tracking_uri
        self.kills = Counter()

    def run(self, name, on_s3, kills, seed=0):
        """Run the sweep to its end through the (victim, phase) `kills`, or as many as it lasts for."""
        chance, file = random.Random(seed), self.folder / f"{name}.yaml"
        file.write_text(json.dumps(SWEEP | {"tracking_uri": self.tracking_uri}))
        workspace = self.s3(name) if on_s3 else str(self.folder / name)
        command = [*CAPSWEEP, "run", file, "--workspace", workspace, "--address", self.cluster.address]
        caches = os.environ | {"CAPSWEEP_CACHE": str(self.folder / "node-driver")}
        store, log = Store(workspace), self.folder / f"{name}.log"
        # On S3, a file is first written to its node's cache.
        written = f"node-*/{store.local_root.name}/" if on_s3 else f"{name}/"

        def launch():
            with log.open("a") as output:
                return subprocess.Popen(command, env=caches, stdout=output, stderr=output)

        driver = launch()
        try:
            for victim, phase in kills:
                if not self._await(driver, f"{written}{_WRITING[phase]}*.partial"):
                    break
                if phase == "training":
                    time.sleep(chance.uniform(0.02, 0.2))
                if victim == "driver":
                    driver.kill()
                    driver.wait()
                    driver = launch()
                elif not self._kill(victim, chance):
                    continue
                self.kills[victim, phase] += 1
            assert driver.wait(600) == 0, log.read_text()
        finally:
            end_tree(driver.pid)
        self._check_mlflow(name, store)
        return outcome(store)

    def _await(self, driver, pattern):
        """Until some process begins a new such file."""

        def found():
            with suppress(OSError):
                return set(self.folder.glob(pattern))
            return set()

        earlier, deadline = found(), time.monotonic() + 600
        while driver.poll() is None and time.monotonic() < deadline:
            if found() - earlier:
                return True
            time.sleep(0.002)
        return False

    def _kill(self, victim, chance):
        if victim == "worker":
            workers = self.cluster.workers()
            for worker in workers:  # all, so that the one in this phase is among them
                with suppress(psutil.NoSuchProcess):
                    worker.kill()
            return bool(workers)
        self.cluster.remove(chance.choice(self.cluster.nodes))
        self.cluster.add()
        return True

    def _check_mlflow(self, name, store):
        (plan,), (client, runs) = read_manifests(store), mlflow_runs(self.tracking_uri, name)
        assert sorted(run.data.tags["capsweep.key"] for run in runs["trial"]) == sorted(
            t.key for t in plan.trials
        )
        assert {run.info.status for of_kind in runs.values() for run in of_kind} == {"FINISHED"}
        assert (len(runs["study"]), len(runs["summary"])) == (1, 1)
        records = {trial.key: trial.record for trial in plan.trials}
        for run in runs["trial"]:
            for metric in run.data.metrics:
                steps = [point.step for point in client.get_metric_history(run.info.run_id, metric)]
                assert len(steps) == len(set(steps)), f"{metric} has a repeated point"
            losses = [point.value for point in client.get_metric_history(run.info.run_id, "train/loss")]
            assert losses == [
                epoch["loss"] for epoch in records[run.data.tags["capsweep.key"]].history["train"]
            ]


def outcome(store):
    """Every bit of the results, without their timings."""
    (plan,) = read_manifests(store)
    finished = [trial for trial in plan.trials if trial.state == "finished"]
    table = Table.of(plan, store).frame()
    return {
        "states": {trial.key: trial.state for trial in plan.trials},
        "study": [vars(attempt) for attempt in plan.studies[0].attempts],
        "weights": {
            key: {name: array.tobytes() for name, array in store.read_arrays(weights_path(key)).items()}
            for trial in finished
            for key in trial.models
        },
        "captions": {trial.key: store.read_json(captions_path(trial.key, "val")) for trial in finished},
        "table": table[[column for column in table if "hours" not in column.lower()]].to_csv(),
    }


@contextmanager
def start_servers(folder):
    with s3_server() as s3, mlflow_server(folder) as tracking_uri, ray_cluster(folder) as cluster:
        yield Servers(folder, cluster, s3, tracking_uri)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    chance = random.Random(options.seed)
    with tempfile.TemporaryDirectory() as folder, start_servers(Path(folder)) as servers:
        reference, rounds = servers.run("unbroken", False, []), 0
        while (left := options.kills - servers.kills.total()) > 0:
            rounds += 1
            kills = [(chance.choice(["driver", "worker", "node"]), chance.choice(PHASES)) for _ in range(9)]
            result = servers.run(
                f"round-{rounds}", rounds % 2 == 0, [("driver", "preparation"), *kills][:left], rounds
            )
            differing = [name for name in reference if result[name] != reference[name]]
            assert not differing, f"Round {rounds} differs in {differing}"
            print(f"Round {rounds}: identical after {servers.kills.total()} kills in all", flush=True)
        for (victim, phase), count in sorted(servers.kills.items()):
            print(f"{count:3} × {victim} during {phase}")


if __name__ == "__main__":
    main()
