"""MLflow's SQLite file: created whole, kept valid when its folder moves, and read without MLflow.

Importing MLflow takes seconds, which a sweep that is already mirrored should not pay.
"""

import shutil
import sqlite3
import tempfile
import threading
from collections.abc import Collection
from contextlib import closing, suppress
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

from dashboards.mlflow_runs import KEY_TAG
from trainable.store import PARTIAL_SUFFIX, Store, node_cache

_MIGRATING = threading.Lock()  # Alembic keeps its state in globals


@dataclass
class FoundRun:
    """A run as MLflow has it."""

    id: str
    name: str
    status: str
    ended_ms: int | None
    artifact_uri: str
    is_active: bool
    tags: dict[str, str] = field(default_factory=dict)
    params: dict[str, str] = field(default_factory=dict)
    latest: dict[str, tuple[int, float]] = field(default_factory=dict)  # metric -> its last step and value


class Database:
    """Hold the tracker's lock while using it."""

    def __init__(self, path: Path, artifacts: Path) -> None:
        self.path, self.artifacts = path, artifacts

    @property
    def exists(self) -> bool:
        return self.path.is_file() and self.path.stat().st_size > 0

    def create(self) -> None:
        """Migrations are not transactional, so they run elsewhere, and once for all workspaces."""
        scratch = self.path.with_name(self.path.name + PARTIAL_SUFFIX)
        scratch.parent.mkdir(parents=True, exist_ok=True)
        scratch.write_bytes(_empty_database())
        Database(scratch, self.artifacts).relocate()
        for leftover in ("journal", "wal", "shm"):  # SQLite would replay them into the new file
            Path(f"{self.path}-{leftover}").unlink(missing_ok=True)
        scratch.replace(self.path)

    def relocate(self) -> None:
        """MLflow stores absolute paths. The default experiment's tells where the artifacts used to be."""
        with self._connect() as connection, connection:
            query = "SELECT artifact_location FROM experiments WHERE experiment_id = 0"
            roots = {
                "old": connection.execute(query).fetchone()[0][:-1],
                "new": f"{self.artifacts.as_uri()}/",
            }
            if roots["old"] != roots["new"]:
                for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
                    connection.execute(
                        f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                        f"WHERE substr({column}, 1, length(:old)) = :old",
                        roots,
                    )

    def set_aside(self) -> None:
        shutil.move(self.path, f"{self.path}.damaged")

    def active_experiment(self, name: str) -> str | None:
        with self._connect() as connection:
            query = "SELECT experiment_id FROM experiments WHERE name = ? AND lifecycle_stage = 'active'"
            row = connection.execute(query, (name,)).fetchone()
        return str(row[0]) if row else None

    def experiment_tags(self, experiment: str) -> dict[str, str]:
        with self._connect() as connection:
            query = "SELECT key, value FROM experiment_tags WHERE experiment_id = ?"
            return dict(connection.execute(query, (int(experiment),)))

    def runs(self, experiment: str, keys: Collection[str] | None) -> list[FoundRun]:
        """The mirrored runs with these keys, or all of them, deleted ones included."""
        with self._connect() as connection:
            rows = connection.execute(
                "SELECT value, run_uuid, name, status, end_time, artifact_uri, lifecycle_stage = 'active' "
                "FROM runs JOIN tags USING (run_uuid) WHERE experiment_id = ? AND key = ?",
                (int(experiment), KEY_TAG),
            )
            runs = [FoundRun(*row[1:]) for row in rows if keys is None or row[0] in keys]
            for run in runs:
                tags, params, latest = (
                    connection.execute(f"SELECT key, {columns} WHERE run_uuid = ?", (run.id,))
                    for columns in ("value FROM tags", "value FROM params", "step, value FROM latest_metrics")
                )
                run.tags, run.params = dict(tags), dict(params)
                run.latest = {name: (step, value) for name, step, value in latest}
        return runs

    def _connect(self) -> closing[sqlite3.Connection]:
        return closing(sqlite3.connect(self.path, timeout=20))


def sqlite_uri(path: Path) -> str:
    from sqlalchemy import URL, make_url

    plain = f"sqlite:///{path}"
    return plain if make_url(plain).database == str(path) else str(URL.create("sqlite", database=str(path)))


def _empty_database() -> bytes:
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    cache, name = Store(node_cache() / "mlflow"), f"empty-{metadata.version('mlflow')}.db"
    with _MIGRATING:
        if cache.exists(name):
            return cache.read_bytes(name)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "empty.db"
            SqlAlchemyStore(sqlite_uri(path), "file:///artifacts").engine.dispose()
            content = path.read_bytes()
        with suppress(OSError):  # a read-only home costs only time
            cache.write_bytes(name, content)
        return content
