"""What each trial asks of the cluster, and proof before launch that the cluster can give it."""

import math
import socket
import time
from dataclasses import dataclass, replace
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from search_spaces.file.schema import Resources
from sweeps.cluster.worker import OTHER_CODE
from sweeps.scheduling.capacity import LARGEST_MACHINE, Machine, this_machine
from trainable.errors import InputError
from trainable.machine import card_bytes
from trainable.progress import Progress
from trainable.store import Store
from trainable.workspace.paths import DRIVERS
from trainable.workspace.provenance import code_digest

MOST_TRIALS_PER_GPU = 4
PATIENCE_SECONDS = 30.0  # between notes while waiting for a node


@dataclass(frozen=True)
class Placement:
    cpus: int
    least_share: float  # of a GPU; 0 without GPUs
    card_bytes: float | None  # None where the share does not depend on the trial
    slots: int  # the most trials that could run at once

    def gpu_share(self, needed_bytes: float, doublings: int = 0) -> float:
        """Powers of two, so that shares fill a card exactly and actors can be reused."""
        share = self.least_share
        if self.card_bytes:
            share = max(share, 2.0 ** math.ceil(math.log2(needed_bytes / self.card_bytes)))
        return min(1.0, share * 2.0**doublings)


def place(wanted: Resources, parallel: int, is_private: bool, progress: Progress) -> Placement:
    """`parallel`: how many of the sweep's trials could run at once, finished ones included.

    Counting those keeps the number of threads, and so every bit of a result, the same on a resume.
    """
    nodes, scales = _possible_nodes()
    uses_gpus = wanted.gpus != 0 and (bool(wanted.gpus) or any(node.get("GPU") for node, _ in nodes))
    parallel = min(parallel, wanted.max_concurrent or parallel)
    cpus = wanted.cpus or (
        max(1, int(nodes[0][0].get("CPU", 1)) // parallel) if is_private and not uses_gpus else 1
    )
    fitting = [
        (node, n) for node, n in nodes if node.get("CPU", 0) >= cpus and (node.get("GPU") or not uses_gpus)
    ]
    if not fitting:
        need = f"{cpus} core(s){' and a GPU' if uses_gpus else ''}"
        later = ", now or by autoscaling" if scales else ""
        raise InputError(f"No node can give a trial {need}{later}. Change `resources`, or add such a node.")
    slots = sum(int(node["CPU"] // cpus) * count for node, count in fitting)
    share, card = 0.0, None
    if uses_gpus:
        cards = sum(node["GPU"] * count for node, count in fitting)
        # Cards are shared only when there are too few to go round.
        spread = 2.0 ** math.floor(math.log2(cards / min(parallel, slots)))
        share = wanted.gpus or min(1.0, max(spread, 1 / MOST_TRIALS_PER_GPU))
        if not wanted.gpus and share < 1:
            card = _awaited(ray.remote(num_gpus=share, max_calls=1)(card_bytes).remote(), "a GPU", progress)
        slots = min(slots, int(cards / share))
    return Placement(cpus, share, card, min(slots, parallel))


def cluster_machines(wanted: Resources, progress: Progress) -> list[Machine]:
    """The nodes that trials could run on, the largest first."""
    nodes, scales = _possible_nodes()
    if scales:
        return [LARGEST_MACHINE]
    uses_gpus = wanted.gpus != 0 and any(node.get("GPU") for node, _ in nodes)
    probe = ray.remote(num_cpus=0, max_retries=0, max_calls=1)(this_machine)
    probes = _on_each_node(probe, ["CPU", "GPU"] if uses_gpus else ["CPU"], uses_gpus, "the largest node")
    try:
        machines = [_awaited(answer, f"node {name}", progress) for name, answer in probes.items()]
    except ray.exceptions.RayError:
        return [LARGEST_MACHINE]  # `check_nodes` tells what is wrong with a node
    # Ray may hide a node's GPUs from a task that asks for none.
    machines = [replace(m, card=m.card or math.inf) if uses_gpus else m for m in machines]
    return sorted(machines, key=lambda machine: (machine.card, machine.memory), reverse=True)


def check_nodes(store: Store, lease_path: str, progress: Progress) -> None:
    """Every node that can run trials has the driver's code and sees `lease_path`, a file in the workspace."""
    probe = ray.remote(num_cpus=0, max_retries=0)(_examine)
    for name, answer in _on_each_node(probe, ["CPU"], store.location, lease_path, code_digest()).items():
        try:
            fault = _awaited(answer, f"node {name}", progress)
        except ray.exceptions.RayError as error:
            if "ModuleNotFoundError" not in str(error) and "ImportError" not in str(error):
                continue  # lost meanwhile, as any node may be
            fault = OTHER_CODE
        if fault:
            raise InputError(f"Node {name} {fault}")


def _on_each_node(task: Any, resources: list[str], *arguments: Any) -> dict[str, Any]:
    """By name, the future answer of each living node that has these resources."""
    answers = {}
    for node in ray.nodes():
        if node["Alive"] and all(node["Resources"].get(name) for name in resources):
            there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
            name = f"{node['NodeManagerHostname']} ({node['NodeID'][:8]})"
            answers[name] = task.options(scheduling_strategy=there).remote(*arguments)
    return answers


def _examine(workspace: str, lease_path: str, code: str) -> str | None:
    if code_digest() != code:
        return OTHER_CODE
    try:
        store = Store(workspace)
        if not store.exists(lease_path):
            return "does not see the driver's workspace. Use a shared folder or an S3 URI."
        trace = f"{DRIVERS}/{socket.gethostname()}-{time.time_ns()}.partial"
        store.write_bytes(trace, b"")
        store.delete(trace)
    except (OSError, InputError) as error:
        return f"cannot use the workspace: {error}"
    return None


def _possible_nodes() -> tuple[list[tuple[dict[str, float], int]], bool]:
    """Each kind of node's resources and greatest number, and whether the cluster autoscales."""
    from ray._private.state import state

    config = state.get_cluster_config()
    groups = [group for group in (config.node_group_configs if config else ()) if group.max_count]
    kinds = [(dict(group.resources), group.max_count if group.max_count > 0 else 1000) for group in groups]
    alive = [(node["Resources"], 1) for node in ray.nodes() if node["Alive"]]
    return (kinds, True) if any(kind.get("CPU") for kind, _ in kinds) else (alive, False)


def _awaited(answer: Any, what: str, progress: Progress) -> Any:
    while not ray.wait([answer], timeout=PATIENCE_SECONDS)[0]:
        progress.note(f"Still waiting for {what}. `ray status` shows what the cluster is doing.")
    return ray.get(answer)
