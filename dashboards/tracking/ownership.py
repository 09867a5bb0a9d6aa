"""Which of an experiment's runs are this workspace's. Other workspaces may use the same experiment."""

import socket
import uuid
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from dashboards.tracking.runs import KEY_TAG
from trainable.credentials import without_credentials
from trainable.errors import InputError
from trainable.keys import key_of
from trainable.store import Store
from trainable.workspace.paths import TRACKING
from trainable.workspace.records import read_record

if TYPE_CHECKING:
    from mlflow.entities import Run

OWNER_TAG = "capsweep.workspace"


def identify(store: Store, name: str, experiment_tags: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
    """The workspace's ids, its own last and those of its originals before, and a tag for the experiment.

    A moved workspace keeps its id, and a copy takes a new one. The tag names the place that last used an id.
    It gives away a twin that cannot be seen from here, such as one on another machine.
    """
    path, location = f"{TRACKING}/{key_of(name)}.json", without_credentials(store.location)
    place = key_of(socket.gethostname(), location)
    try:
        stored = store.read_json(path) or {"ids": [], "places": [], "location": location}
        ids, places, earlier = stored["ids"], sorted({*stored["places"], place}), stored["location"]
    except (ValueError, TypeError, KeyError) as error:
        raise InputError(f"{location}/{path} is damaged. Restore it, or delete it to get new runs") from error
    if (
        not ids
        or (earlier != location and _is_copy(store, earlier, path))
        or experiment_tags.get(f"{OWNER_TAG}.{ids[-1]}", place) not in places
    ):
        ids = [*ids, uuid.uuid4().hex[:16]]
    if (now := {"ids": ids, "places": places, "location": location}) != stored:
        store.write_json(path, now)
    return ids, {f"{OWNER_TAG}.{ids[-1]}": place}


def adoptable(store: Store, runs: Sequence["Run"], owner: str) -> set[str]:
    """The ids of the runs that name no workspace, and whose times show that they were trained in this one."""
    unowned = [run for run in runs if OWNER_TAG not in run.data.tags]
    own = [run for run in runs if run.data.tags.get(OWNER_TAG) == owner]
    own += [run for run in unowned if _has_record(store, run)]
    starts = {run.info.start_time for run in own}  # a study starts with its first trial
    found = {run.info.run_id for run in [*own, *unowned] if run.info.start_time in starts}
    # A summary has no such time. It is this workspace's if no other has written here.
    summaries = {run.info.run_id for run in unowned if run.data.tags[KEY_TAG] == "summary"}
    return found | summaries if found and len(found | summaries) == len(runs) else found


def _has_record(store: Store, run: "Run") -> bool:
    if not (record := read_record(store, run.data.tags[KEY_TAG])):
        return False
    times = [record.started, *(epoch["time"] for stage in record.history.values() for epoch in stage)]
    logged = {run.info.start_time, *(metric.timestamp for metric in run.data.to_proto().metrics)}
    return any(int(time * 1000) in logged for time in times)


def _is_copy(store: Store, earlier: str, path: str) -> bool:
    """Whether the original is still at `earlier`. One that cannot be looked at is taken to be there."""
    if "://" in earlier:
        if not store.is_remote:
            return True
        # It is opened with this workspace's endpoint and credentials.
        address, _, query = store.location.partition("?")
        login = address.removesuffix(without_credentials(address).partition("://")[2])
        earlier = f"{login}{earlier.partition('://')[2]}?{query}"
    try:
        original = Store(earlier)
        if (original.read_json(path) or {}).get("ids") != store.read_json(path)["ids"]:
            return False
        return store.is_remote or not original.local_root.samefile(store.local_root)
    except (InputError, OSError, ValueError):
        return True
