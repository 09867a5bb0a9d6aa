"""Annotation on a cluster's idle cores, beside the driver's own. It claims no GPU and starts no node."""

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from itertools import chain, zip_longest
from typing import Any

from sweeps.cluster.session import ray_session
from sweeps.scheduling.shipped_models import ship
from trainable.errors import InputError
from trainable.store import Store
from trainable.syntax.annotators import model_files
from trainable.syntax.annotators.annotator import Words
from trainable.syntax.annotators.dispatch import LocalWorkers, Worker
from trainable.syntax.annotators.workers import Model, annotating, workers_that_fit
from trainable.syntax.shards import Columns
from trainable.workspace.digests import digest_files
from trainable.workspace.folders import local_folder
from trainable.workspace.provenance import code_digest, versions


class ClusterWorkers(LocalWorkers):
    def __init__(self, limit: int | None, address: str | None, store: Store) -> None:
        super().__init__(limit)
        self._address, self._store = address, store

    def _remote_workers(self, model: Model, most: int, hosting: ExitStack) -> Sequence[Worker]:
        hosting.enter_context(ray_session(self._address))
        nodes = _free_places()[:most]
        if not nodes:
            return ()
        stored = None if model.kind == "depccg" else ship(self._store, *model)
        return [_RemoteWorker(node, model, self._store.location, stored, _versions(model)) for node in nodes]


def _free_places() -> list[dict[str, Any]]:
    """Each of the other nodes, as many times as it has room for a worker, by turns."""
    import ray
    from ray._private.state import available_resources_per_node

    free, own = available_resources_per_node(), ray.get_runtime_context().get_node_id()
    places = [
        [node] * workers_that_fit(resources.get("CPU", 0), resources.get("memory", 0))
        for node in ray.nodes()
        if node["Alive"] and node["NodeID"] != own and (resources := free.get(node["NodeID"]))
    ]
    return [node for node in chain.from_iterable(zip_longest(*places)) if node]


def _versions(model: Model) -> list[str | None]:
    """What must be equal on two machines for their tags to be stored as one model's."""
    # Each node has its own copy of depccg's weights.
    weights = digest_files(model_files.depccg_files()) if model.kind == "depccg" else None
    return [code_digest(), versions().get("stanza"), weights]


class _RemoteWorker:
    def __init__(self, node: dict[str, Any], *task: Any) -> None:
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        self._node, self._task = node, task
        self._actor: Any = ray.remote(_Annotator).options(num_cpus=1, scheduling_strategy=there).remote()

    def __str__(self) -> str:
        return f"a parser on {self._node['NodeManagerHostname']} ({self._node['NodeID'][:8]})"

    def wait_until_ready(self) -> None:
        self._call(self._actor.load, *self._task)

    def annotate(self, batch: Sequence[Words]) -> Columns:
        columns: Columns = self._call(self._actor.annotate, batch)
        return columns

    def close(self) -> None:
        import ray

        ray.kill(self._actor)

    def _call(self, method: Any, *arguments: Any) -> Any:
        import ray

        return ray.get(method.remote(*arguments))


class _Annotator:
    _annotate: Callable[[Sequence[Words]], Columns]

    def load(self, model: Model, workspace: str, stored: str | None, expected: list[str | None]) -> None:
        os.environ.update(CUDA_VISIBLE_DEVICES="", OMP_NUM_THREADS="1", MKL_NUM_THREADS="1")
        if _versions(model) != expected:
            raise InputError("its capsweep, Stanza or depccg model differs from the driver's.")
        self._annotate = annotating(
            model._replace(folder=local_folder(Store(workspace), stored) if stored else None)
        )
        self._annotate([("ready",)])  # so that no batch waits for a model to load

    def annotate(self, batch: Sequence[Words]) -> Columns:
        return self._annotate(batch)
