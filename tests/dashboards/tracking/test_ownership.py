"""Workspaces that share a tracker and a sweep's name."""

import shutil

import pytest

from tests.dashboards.tracking.mirrors import (
    START,
    all_runs,
    client_of,
    files_of,
    make_plan,
    make_report,
    make_trial,
    mirror,
    runs_of,
)
from tests.processes import s3_server
from trainable.keys import key_of
from trainable.store import Store


def run_in(store, uri, curve, start=START):
    """One trial, which has the same key in every workspace, and a report."""
    plan = make_plan(store, [make_trial(store, curve=curve, start=start)])
    mirror(store, plan, uri, make_report(store, "sweep", str(curve)))


def contents(client):
    runs = all_runs(client)
    return {run.info.run_id: (run.data.metrics, run.data.tags, files_of(client, run)) for run in runs}


def assert_apart(client, first, second):
    """Each is a function that mirrors its workspace."""
    first()
    before = contents(client)
    second()
    both = contents(client)
    assert (len(both), {key: both.get(key) for key in before}) == (4, before)
    first()
    second()
    assert contents(client) == both


def forget_owner(store, client):
    """Leaves the runs and the workspace as the first release wrote them."""
    for run in all_runs(client):
        for name in {"capsweep.workspace", "capsweep.name", "capsweep.paths"} & run.data.tags.keys():
            client.delete_tag(run.info.run_id, name)
        if run.data.tags["capsweep.kind"] == "summary":
            client.set_tag(run.info.run_id, "capsweep.key", "summary")
            client.update_run(run.info.run_id, name="summary")
    store.delete("tracking")
    store.write_json(f"reports/summary-{key_of('sweep')}.json", "reports/sweep")


@pytest.mark.parametrize("is_copy", [False, True])
def test_two_workspaces_never_touch_each_others_runs(store, shared, tmp_path, is_copy):
    run_in(store, shared, [0.1])
    other = Store(shutil.copytree(store.local_root, tmp_path / "other") if is_copy else tmp_path / "other")
    assert_apart(
        client_of(store, shared), lambda: run_in(store, shared, [0.1]), lambda: run_in(other, shared, [0.2])
    )


def test_a_copy_whose_original_cannot_be_seen_parts_from_it(store, shared, tmp_path):
    run_in(store, shared, [0.1])
    copy = Store(shutil.copytree(store.local_root, tmp_path / "copy"))
    moved = Store(store.local_root.rename(tmp_path / "moved"))
    assert_apart(
        client_of(store, shared), lambda: run_in(moved, shared, [0.1]), lambda: run_in(copy, shared, [0.2])
    )


def test_a_moved_workspace_keeps_its_runs_and_a_new_one_in_its_place_gets_others(store, shared, tmp_path):
    client = client_of(store, shared)
    run_in(store, shared, [0.1])
    before, moved = contents(client), Store(store.local_root.rename(tmp_path / "moved"))
    run_in(Store(store.location), shared, [0.2])
    run_in(moved, shared, [0.1])
    after = contents(client)
    assert (len(after), {key: after.get(key) for key in before}) == (4, before)


def test_workspaces_on_s3_are_told_apart_copied_and_moved(shared, tmp_path, monkeypatch):
    def copy(source, target):
        for path in source.sizes("tracking"):
            target.write_bytes(path, source.read_bytes(path))

    with s3_server() as s3:
        first, second, copied, moved = (Store(s3(name)) for name in ("first", "second", "copied", "moved"))
        client = client_of(first, shared)
        assert_apart(client, lambda: run_in(first, shared, [0.1]), lambda: run_in(second, shared, [0.2]))
        before = contents(client)
        monkeypatch.setenv("CAPSWEEP_CACHE", str(tmp_path / "another machine"))
        run_in(Store(s3("first")), shared, [0.1])
        copy(second, moved)
        second.delete("tracking")
        run_in(moved, shared, [0.2])
        assert contents(client) == before
        copy(first, copied)
        run_in(copied, shared, [0.3])
        after = contents(client)
        assert (len(after), {key: after.get(key) for key in before}) == (6, before)
        assert not any(b"s3cret" in copied.read_bytes(path) for path in copied.sizes("tracking"))


def test_runs_that_name_no_workspace_are_adopted_by_the_one_that_trained_them(store, shared, tmp_path):
    client = client_of(store, shared)
    run_in(store, shared, [0.1])
    forget_owner(store, client)
    before = contents(client)
    run_in(store, shared, [0.1])
    assert contents(client).keys() == before.keys()

    forget_owner(store, client)
    before = contents(client)
    run_in(Store(tmp_path / "other"), shared, [0.1], START + 500)
    after = contents(client)
    assert (len(after), {key: after.get(key) for key in before}) == (4, before)


def test_a_rename_is_recognised_on_a_run_that_names_no_workspace(store):
    client, trials = client_of(store), [make_trial(store, **{"train.lr": lr}) for lr in (0.1, 1e-5)]
    mirror(store, make_plan(store, trials))
    forget_owner(store, client)
    client.update_run(runs_of(client)[trials[0].key].info.run_id, name="too quick")
    mirror(store, make_plan(store, [*trials, make_trial(store, seed=1)]))
    names = [runs_of(client)[trial.key].info.run_name for trial in trials]
    assert names == ["too quick", "seed=0 train.lr=1e-05"]
