import json

import pytest

from tests.processes import QUICK


@pytest.fixture
def sweep_file(tmp_path, tmp_path_factory, monkeypatch):
    """Writes a quick sweep in a working folder. MLflow's database is shared: making one takes seconds."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path_factory.getbasetemp()}/sweeps.db")

    def write(file="sweep.yaml", **changes):
        base = QUICK["base"] | changes.pop("base", {})
        (tmp_path / file).parent.mkdir(exist_ok=True)
        (tmp_path / file).write_text(json.dumps(QUICK | {"base": base} | changes))
        return file

    return write
