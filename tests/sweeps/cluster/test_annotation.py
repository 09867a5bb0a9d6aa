"""Annotation on two real Ray nodes. The driver's own worker is held back, so that they must take part."""

import threading

import pytest

import sweeps
from sweeps.cluster import annotation
from sweeps.cluster.annotation import ClusterWorkers
from sweeps.cluster.session import ray_session
from tests.conftest import Notes
from tests.processes import ray_cluster, wait_for
from trainable.corpus.demo import write_demo
from trainable.store import Store
from trainable.syntax.annotators import annotator, dispatch
from trainable.syntax.annotators.workers import ProcessWorker
from trainable.syntax.sources import SyntaxSources
from trainable.workspace.paths import ANNOTATIONS

SENTENCES = [
    f"a {colour} {animal} runs beside a {thing}".split()
    for colour in ("black", "white", "brown")
    for animal in ("cat", "dog", "horse", "bird")
    for thing in ("tree", "fence")
]


class ReleasingNotes(Notes):
    def __init__(self, release):
        super().__init__()
        self._release = release

    def note(self, text):
        super().note(text)
        self._release.set()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with ray_cluster(tmp_path_factory.mktemp("cluster"), memory=4 * 2**30) as nodes:
        yield nodes


@pytest.fixture
def release(cluster, monkeypatch):
    """Lets the driver's worker start. The cluster is idle."""
    import ray

    with ray_session(cluster.address):
        wait_for(lambda: ray.available_resources().get("CPU") == len(cluster.nodes))
    event, close = threading.Event(), ProcessWorker.close
    monkeypatch.setattr(annotator, "BATCH_SENTENCES", 6)
    monkeypatch.setattr(dispatch, "_own_workers", lambda wanted: 1)
    monkeypatch.setattr(ProcessWorker, "wait_until_ready", lambda _: event.wait(240))
    monkeypatch.setattr(ProcessWorker, "close", lambda worker: (close(worker), event.set()))
    return event


def test_a_run_parses_on_the_nodes_and_then_trains_there(
    cluster, release, grammar_model, sweep_file, tmp_path, monkeypatch
):
    monkeypatch.setattr(ProcessWorker, "annotate", None)
    write_demo(tmp_path, 20)
    data = {"captions": "captions.json", "features": "features.h5", "parser": str(grammar_model)}
    file = sweep_file(data=data, grid={"planning": "multitask"})
    trials = sweeps.run(file, workspace=tmp_path / "w", address=cluster.address)
    assert trials.state.tolist() == ["finished"]
    assert len(Store(tmp_path / "w").sizes(ANNOTATIONS)) > 5


def test_a_node_with_other_code_annotates_nothing(cluster, release, grammar_model, tmp_path, monkeypatch):
    monkeypatch.setattr(annotation, "code_digest", lambda: "another version")
    store, notes, sources = Store(tmp_path), ReleasingNotes(release), SyntaxSources(ccg=grammar_model)
    tags = sources.tags("ccg", SENTENCES, store, notes, ClusterWorkers(None, cluster.address, store))
    assert tags == sources.tag_generated("ccg", SENTENCES)
    assert notes.notes and all("differs from the driver's" in text for text in notes.notes)


def test_a_lost_nodes_batch_goes_to_another_worker(cluster, release, grammar_model, tmp_path, monkeypatch):
    annotate, calls = annotation._RemoteWorker.annotate, []

    def die_in_the_second_batch(worker, batch):
        calls.append(batch)
        if len(calls) == 2:
            cluster.remove(next(node for node in cluster.nodes if node.node_id == worker._node["NodeID"]))
        return annotate(worker, batch)

    monkeypatch.setattr(annotation._RemoteWorker, "annotate", die_in_the_second_batch)
    store, notes, sources = Store(tmp_path), ReleasingNotes(release), SyntaxSources(grammar_model)
    parses = sources.parses(SENTENCES, store, notes, ClusterWorkers(2, cluster.address, store))
    assert parses == sources.parse_generated(SENTENCES)
    assert [text.startswith("Going on without a parser on") for text in notes.notes] == [True]
    assert len(store.sizes(ANNOTATIONS)) == 4
