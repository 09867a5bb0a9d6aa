"""MLflow's SQLite file, and this machine's memory of what was last mirrored.

Importing MLflow takes seconds, which that memory spares a sweep that is already mirrored.
"""

import shutil
import tempfile
import threading
import uuid
from pathlib import Path

from trainable.keys import key_of
from trainable.workspace.cache import recall, remember, stamp

_MIGRATING = threading.Lock()  # Alembic keeps its state in globals
Mirrored = dict[str, dict[str, str | None]]  # sweep -> run key -> digest, or None if it needs another look


class Database:
    """Hold the tracker's lock while using it."""

    def __init__(self, path: Path, artifacts: Path) -> None:
        self.path, self._artifacts, self._entry = path, artifacts, key_of("mirrored", str(path))

    def create_if_absent(self) -> None:
        """Migrations are not transactional, so they run on another file."""
        from mlflow import MlflowClient

        if self.path.is_file() and self.path.stat().st_size:
            return
        with _MIGRATING, tempfile.TemporaryDirectory() as folder:
            MlflowClient(sqlite_uri(Path(folder, "new.db"))).search_experiments()
            partial = shutil.copyfile(Path(folder, "new.db"), Path(f"{self.path}.partial"))
        for leftover in ("journal", "wal", "shm"):  # SQLite would replay them into the new file
            Path(f"{self.path}-{leftover}").unlink(missing_ok=True)
        partial.replace(self.path)

    def set_aside(self) -> None:
        self.path.rename(f"{self.path}.damaged-{uuid.uuid4().hex[:8]}")

    def mirrored(self) -> Mirrored:
        """Empty if anything but a mirror has touched the database since."""
        state, mirrored = recall(self._entry) or (None, {})
        return mirrored if state == self._state() else {}

    def remember(self, mirrored: Mirrored) -> None:
        remember(self._entry, [self._state(), mirrored])

    def _state(self) -> list[object]:
        return [stamp(self.path)[0], self._artifacts.is_dir()]


def sqlite_uri(path: Path) -> str:
    from sqlalchemy import URL, make_url

    plain = f"sqlite:///{path}"
    return plain if make_url(plain).database == str(path) else str(URL.create("sqlite", database=str(path)))
