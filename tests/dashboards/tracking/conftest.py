import shutil
from pathlib import Path

import pytest

from tests.processes import mlflow_client, mlflow_server
from trainable.store import Store


@pytest.fixture(autouse=True)
def surroundings(tmp_path, monkeypatch):
    """Every test also shows that nothing lands in the working folder."""
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    monkeypatch.setenv("MLFLOW_SQLALCHEMYSTORE_POOLCLASS", "NullPool")  # tests may connect before a mirror
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[3]))
    monkeypatch.setattr("dashboards.tracking.mirror.PAUSE_SECONDS", 0.02)
    (tmp_path / "working").mkdir()
    monkeypatch.chdir(tmp_path / "working")
    yield
    assert list((tmp_path / "working").iterdir()) == []


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    """MLflow takes seconds to make one."""
    path = tmp_path_factory.mktemp("empty") / "mlflow.db"
    mlflow_client(f"sqlite:///{path}").search_experiments()
    return path


@pytest.fixture
def store(tmp_path, empty_database):
    (tmp_path / "workspace/mlflow").mkdir(parents=True)
    shutil.copy(empty_database, tmp_path / "workspace/mlflow")
    return Store(tmp_path / "workspace")


@pytest.fixture
def shared(tmp_path, empty_database):
    """The URI of a database that is outside any workspace."""
    return f"sqlite:///{shutil.copy(empty_database, tmp_path / 'shared.db')}"


@pytest.fixture(scope="session")
def server(tmp_path_factory, empty_database):
    folder = tmp_path_factory.mktemp("server")
    shutil.copy(empty_database, folder / "server.db")
    with mlflow_server(folder) as uri:
        yield uri
