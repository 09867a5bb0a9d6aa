"""Where the mirror lives, and a quiet connection to it that is opened only when something must be written."""

import fcntl
import logging
import os
import sqlite3
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from dashboards.mlflow_database import Database, FoundRun, sqlite_uri
from dashboards.mlflow_runs import KEY_TAG
from trainable.credentials import without_credentials
from trainable.keys import key_of
from trainable.store import Store

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run

THREAD_NAME = "mlflow-mirror"
PAGE_SIZE = 500
QUIET = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_DISABLE_AGENT_HINT": "1",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}
# The mirror retries by itself, after looking at what arrived. MLflow's retries could create a run twice.
_IMPATIENT = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0", "MLFLOW_HTTP_REQUEST_TIMEOUT": "15"}
_MOST_SEARCHES = 20  # for more keys, one listing is quicker
_DATABASES = ("sqlite", "postgresql", "mysql", "mssql")


class Tracker:
    def __init__(self, store: Store, tracking_uri: str | None) -> None:
        self._given = (tracking_uri or os.environ.get("MLFLOW_TRACKING_URI") or "").strip()
        self.folder = store.local_root / "mlflow"
        self.artifacts = self.folder / "artifacts"
        self.is_server = self._given.startswith(("http://", "https://"))
        self._database: Database | None = None
        self._is_own = not self._given
        if self._given.startswith("sqlite:///") and "?" not in self._given:
            path = Path(self._given.removeprefix("sqlite:///")).expanduser().resolve()
            self._is_own = path == self.folder / "mlflow.db"
            if not self._is_own:  # beside the database, they outlast a move of the workspace
                self.artifacts = path.with_suffix(".artifacts")
            self._database = Database(path, self.artifacts)
        elif self._is_own:
            self._database = Database(self.folder / "mlflow.db", self.artifacts)
        self.description = str(self._database.path) if self._database else without_credentials(self._given)
        self.asked_at: float | None = None  # while the first answer of a remote tracker is awaited
        self._client: MlflowClient | None = None
        os.environ.update(QUIET | {name: os.environ.get(name, value) for name, value in _IMPATIENT.items()})

    @property
    def uri(self) -> str:
        return sqlite_uri(self._database.path) if self._database else self._given

    @property
    def client(self) -> "MlflowClient":
        if self._client is None:
            _import_quietly()
            from mlflow import MlflowClient

            if self._database:
                from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

                if not self._database.exists:
                    self._database.create()
                # MLflow pools connections by URI, and they may lead to a file that has since been replaced.
                SqlAlchemyStore._get_or_create_engine(self.uri).dispose()
            self._client = MlflowClient(self.uri)
        return self._client

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps the drivers of one workspace from creating the database, or a run, twice."""
        path = Path(f"{self._database.path}.lock") if self._database else self.folder / "server.lock"
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            try:
                if self._database and not self._database.exists:
                    self._client = None
                elif self._database and self._is_own:
                    self._database.relocate()
                yield
            except Exception as error:
                self._client = None
                damage = ("SQLITE_NOTADB", "SQLITE_CORRUPT")
                is_damaged = isinstance(error, sqlite3.Error) and error.sqlite_errorname in damage
                if is_damaged and self._database and self._is_own:
                    self._database.set_aside()
                raise
            finally:
                self.asked_at = None
                fcntl.flock(lock, fcntl.LOCK_UN)  # closing would leave it with any forked child

    def experiment(self, name: str) -> tuple[str, bool]:
        """Its id, and whether it had to be created or restored."""
        if self._database and self._database.exists and (found := self._database.active_experiment(name)):
            return found, False
        _import_quietly()
        self.asked_at = None if self._database else time.monotonic()
        experiment = self.client.get_experiment_by_name(name)
        self.asked_at = None
        if experiment is None:
            # Without a location, a database's artifacts would go to the working folder.
            location = (self.artifacts / key_of(name)).as_uri()
            is_direct = self._database or self._given.startswith(_DATABASES)
            tags = {"mlflow.experimentKind": "custom_model_development"}  # or the UI opens on traces
            return self.client.create_experiment(name, location if is_direct else None, tags), True
        if is_deleted := experiment.lifecycle_stage != "active":  # it still blocks its name
            self.client.restore_experiment(experiment.experiment_id)
        return experiment.experiment_id, is_deleted

    def tag_experiment(self, experiment: str, name: str, value: str) -> None:
        if not self._database or self._database.experiment_tags(experiment).get(name) != value:
            self.client.set_experiment_tag(experiment, name, value)

    def runs(self, experiment: str, keys: Collection[str] | None) -> list[FoundRun]:
        """At least the mirrored runs with these keys, or all of them, deleted ones included."""
        if self._database:
            return self._database.runs(experiment, keys)
        is_few = keys is not None and len(keys) <= _MOST_SEARCHES
        filters = [f"= '{key}'" for key in keys or ()] if is_few else ["LIKE '%'"]
        return [_found(run) for text in filters for run in self._search(experiment, text)]

    def _search(self, experiment: str, condition: str) -> Iterator["Run"]:
        from mlflow.entities import ViewType

        token = None
        while True:
            page = self.client.search_runs(
                [experiment], f"tags.`{KEY_TAG}` {condition}", ViewType.ALL, PAGE_SIZE, page_token=token
            )
            yield from page
            if not (token := page.token):
                return


def _found(run: "Run") -> FoundRun:
    info, data = run.info, run.data
    return FoundRun(
        id=info.run_id,
        name=info.run_name,
        status=info.status,
        ended_ms=info.end_time,
        artifact_uri=info.artifact_uri,
        is_active=info.lifecycle_stage == "active",
        tags=dict(data.tags),
        params=dict(data.params),
        latest={metric.key: (metric.step, metric.value) for metric in data.to_proto().metrics},
    )


def _import_quietly() -> None:
    import mlflow

    for handler in logging.getLogger(mlflow.__name__).handlers:
        handler.addFilter(_is_from_another_thread)


def _is_from_another_thread(record: logging.LogRecord) -> bool:
    return record.threadName != THREAD_NAME
