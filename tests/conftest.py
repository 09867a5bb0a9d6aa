import os
from pathlib import Path
from textwrap import dedent

import pytest
from hypothesis import settings

from trainable.progress import Progress

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("CAPSWEEP_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("CAPSWEEP_TEST_DATA does not name a folder of real data")
    return Path(folder).resolve()


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CAPSWEEP_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def grammar_model(tmp_path_factory):
    from trainable.corpus.demo import fit_demo_parser

    folder = tmp_path_factory.mktemp("grammar_model")
    fit_demo_parser(folder)
    return folder


@pytest.fixture
def settled(monkeypatch):
    """Files count as old at once. Wait a tick of the clock before editing one."""
    monkeypatch.setattr("trainable.workspace.cache._SETTLING_NS", 0)


class Notes(Progress):
    def __init__(self):
        self.notes = []

    def note(self, text):
        self.notes.append(text)


@pytest.fixture
def notes():
    return Notes()


@pytest.fixture
def plugin(tmp_path):
    """Writes a plugin's file. Its first line is the third, after the imports."""

    def write(text, name="mine.py"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"import capsweep, torch\nfrom torch import nn\n{dedent(text).lstrip()}")
        return tmp_path / name

    return write
