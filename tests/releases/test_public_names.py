"""Programs that follow the manual of a released version keep working."""

import subprocess
import sys
from importlib.metadata import version
from pkgutil import resolve_name

import pytest

import capsweep

VERBS = ["run", "train", "plan", "status", "report", "score", "caption", "clean", "ui"]
SHOWN_BY_0_1_0 = [
    "trainable.store:Store",
    "trainable.metrics.results_file:score_file",
    "trainable.corpus.demo:write_demo",
    "dashboards.table:Table.of",
    "dashboards.table:Table.frame",
    "dashboards.table:trials_frame",
    "search_spaces.manifests:read_manifests",
]


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("name", [*(f"sweeps:{verb}" for verb in VERBS), "trainable.errors:InputError"])
def test_the_one_import_holds_what_the_earlier_ones_do(name):
    assert resolve_name(name) is getattr(capsweep, name.partition(":")[2])


@pytest.mark.parametrize("name", SHOWN_BY_0_1_0)
def test_a_documented_name_is_where_it_was(name):
    assert callable(resolve_name(name))


@pytest.mark.parametrize("package", ["capsweep", "sweeps"])
def test_the_command_gives_its_version(package):
    assert python("-m", package, "--version") == f"capsweep {version('capsweep')}\n"


def test_importing_capsweep_loads_no_large_library():
    loaded = python("-c", "import sys, capsweep; print(*sys.modules)").split()
    assert {"torch", "ray", "mlflow", "pandas", "numpy"}.isdisjoint(loaded)
