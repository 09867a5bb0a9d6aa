"""What pyproject.toml declares, and what users are told to install. `make oldest` runs the lower bounds."""

import ast
import re
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PACKAGES = ("sweeps", "dashboards", "search_spaces", "trainable")
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
DECLARED = {
    canonicalize_name(requirement.name): requirement
    for requirement in map(Requirement, PROJECT["dependencies"] + PROJECT["optional-dependencies"]["ccg"])
}


def lower_bound(requirement):
    (bound,) = (each.version for each in requirement.specifier if each.operator == ">=")
    return bound


def test_every_imported_library_is_declared():
    imported = set()
    for file in (file for package in PACKAGES for file in (ROOT / package).rglob("*.py")):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                imported.update(alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.partition(".")[0])
    libraries = imported - {*sys.stdlib_module_names, *PACKAGES, "capsweep"}
    providers = metadata.packages_distributions()
    assert "torch" in libraries
    assert [
        library
        for library in sorted(libraries)
        if DECLARED.keys().isdisjoint(map(canonicalize_name, providers.get(library, [library])))
    ] == []


def test_a_library_at_its_lower_bound_accepts_the_lower_bounds_of_the_others():
    checked, conflicts = set(), []
    for name, declared in DECLARED.items():
        if Requirement(f"{name}=={lower_bound(declared)}").specifier.contains(metadata.version(name)):
            checked.add(name)
            for needed in map(Requirement, metadata.requires(name) or []):
                other = DECLARED.get(canonicalize_name(needed.name))
                extras = ["", *declared.extras]
                applies = not needed.marker or any(needed.marker.evaluate({"extra": each}) for each in extras)
                if other and applies and lower_bound(other) not in needed.specifier:
                    conflicts.append(f"{name} needs {needed}")
    assert "ray" in checked
    assert conflicts == []


@pytest.mark.parametrize(
    ("name", "version"),
    [
        ("numpy", "2.1.3"),  # `savez` stores `allow_pickle` as one more array
        ("transformers", "5.5.4"),  # the vision half of SigLIP says that it reads text
    ],
)
def test_the_last_version_known_to_fail_is_excluded(name, version):
    assert DECLARED[name].specifier.contains(metadata.version(name))
    assert not DECLARED[name].specifier.contains(version)


def test_nobody_is_told_to_install_capsweep_by_name():
    """On PyPI that name is not this project's."""
    by_name = re.compile(r"capsweep\[|\b(?:install|add|uvx|pipx run) +(?:-\S+ +)*['\"`]?capsweep\b")
    folders = [ROOT / name for name in (*PACKAGES, "docs", "examples", "benchmarks", ".ci")]
    files = [*ROOT.iterdir(), *(file for folder in folders for file in folder.rglob("*"))]
    texts = {
        str(file.relative_to(ROOT)): file.read_text(errors="ignore")
        for file in files
        if file.is_file() and file.suffix != ".pyc"
    }
    assert {"README.md", "docs/syntax.md"} < texts.keys()
    assert [name for name, text in texts.items() if by_name.search(text)] == []
