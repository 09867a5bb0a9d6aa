"""Where the mirror lives, and a quiet connection to it that is opened only when it is needed."""

import fcntl
import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlparse

from dashboards.tracking.database import Database, sqlite_uri
from trainable.credentials import without_credentials
from trainable.keys import key_of
from trainable.store import Store
from trainable.workspace.paths import MLFLOW

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Experiment, Run

THREAD_NAME = "mlflow-mirror"
PAGE_SIZE = 500
QUIET = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_DISABLE_AGENT_HINT": "1",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}
_DEFAULTS = {
    # The mirror retries by itself, after looking at what arrived. MLflow's retries could create a run twice.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "15",
}
_DATABASES = ("sqlite", "postgresql", "mysql", "mssql")
_MOVED_TAG = "capsweep.moved"


class Tracker:
    def __init__(self, store: Store, tracking_uri: str | None) -> None:
        self._given = (tracking_uri or os.environ.get("MLFLOW_TRACKING_URI") or "").strip()
        self._folder = store.local_root / MLFLOW
        path = default = self._folder / "mlflow.db"
        if is_file := self._given.startswith("sqlite:///") and "?" not in self._given:
            path = Path(self._given.removeprefix("sqlite:///")).expanduser().resolve()
        # Beside another database, the files outlast a move of the workspace.
        self.artifacts = self._folder / "artifacts" if path == default else path.with_suffix(".artifacts")
        self.database = Database(path, self.artifacts) if is_file or not self._given else None
        self.is_default = bool(self.database) and path == default
        self.is_server = self._given.startswith(("http://", "https://"))
        self.description = str(path) if self.database else without_credentials(self._given)
        self.asked_at: float | None = None  # while the first answer of a remote tracker is awaited
        os.environ.update(_DEFAULTS | dict(os.environ) | QUIET)
        if self.database:  # a pooled connection may lead to a file that has since been replaced
            os.environ.setdefault("MLFLOW_SQLALCHEMYSTORE_POOLCLASS", "NullPool")

    @property
    def uri(self) -> str:
        return sqlite_uri(self.database.path) if self.database else self._given

    @cached_property
    def client(self) -> "MlflowClient":
        from mlflow import MlflowClient

        return MlflowClient(self.uri)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps the drivers of one workspace from creating the database, or a run, twice."""
        path = Path(f"{self.database.path}.lock") if self.database else self._folder / "server.lock"
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            try:
                yield
            except Exception as error:
                is_damaged = "image is malformed" in str(error) or "is not a database" in str(error)
                if is_damaged and self.database and self.is_default:
                    self.database.set_aside()
                raise
            finally:
                self.asked_at = None
                fcntl.flock(lock, fcntl.LOCK_UN)  # closing would leave it with any forked child

    def experiments(self, name: str, tags: dict[str, str]) -> list["Experiment"]:
        """The sweep's own, made with `tags` if need be, and then those from before the workspace moved."""
        _import_quietly()
        if self.database:
            self.database.create_if_absent()
        self.asked_at = None if self.database else time.monotonic()
        found = self.client.get_experiment_by_name(name)
        self.asked_at = None
        if found and found.lifecycle_stage != "active":  # it still blocks its name
            self.client.restore_experiment(found.experiment_id)
        if (
            found
            and self.is_default
            and not found.artifact_location.startswith(f"{self.artifacts.as_uri()}/")
        ):
            # MLflow cannot change where an experiment keeps its files, so a new one takes the name.
            self.client.set_experiment_tag(found.experiment_id, _MOVED_TAG, key_of(name))
            self.client.rename_experiment(found.experiment_id, f"{name} (before move {found.experiment_id})")
            found = None
        moved = f"tags.`{_MOVED_TAG}` = '{key_of(name)}'"
        earlier = self.client.search_experiments(filter_string=moved) if self.is_default else []
        if not found:
            # Without a location, a database's files would go to the working folder.
            is_direct = self.database or self._given.startswith(_DATABASES)
            location = (self.artifacts / key_of(name)).as_uri() if is_direct else None
            tags = dict(earlier[0].tags if earlier else tags)
            tags.pop(_MOVED_TAG, None)
            kind = {"mlflow.experimentKind": "custom_model_development"}  # or the UI opens on traces
            found = self.client.get_experiment(self.client.create_experiment(name, location, kind | tags))
        return [found, *earlier]

    def search(self, experiments: list[str], tag: str, test: str) -> Iterator["Run"]:
        """Deleted runs are included."""
        from mlflow.entities import ViewType

        condition, token = f"tags.`{tag}` {test}", None
        while True:
            page = self.client.search_runs(experiments, condition, ViewType.ALL, PAGE_SIZE, page_token=token)
            yield from page
            if not (token := page.token):
                return

    def local_folder(self, artifact_uri: str) -> Path | None:
        """Where a run's files are now, if they are on this machine."""
        if not (self.database and artifact_uri.startswith("file:")):
            return None
        path = unquote(urlparse(artifact_uri).path)
        return self.artifacts / path.rpartition("/mlflow/artifacts/")[2] if self.is_default else Path(path)


def _import_quietly() -> None:
    import mlflow

    for handler in logging.getLogger(mlflow.__name__).handlers:
        handler.addFilter(_is_from_another_thread)


def _is_from_another_thread(record: logging.LogRecord) -> bool:
    return record.threadName != THREAD_NAME
