"""Which code and libraries made a result."""

import hashlib
import platform
import subprocess
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

_ROOT = Path(__file__).parents[2]
_SOURCES = (".py", ".html", ".css", ".js")
_LIBRARIES = ("capsweep", "torch", "numpy", "sentencepiece", "stanza", "transformers", "ray", "optuna")


@cache
def versions() -> dict[str, str]:
    found = {"python": platform.python_version(), "code": code_digest()}
    for library in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            found[library] = metadata.version(library)
    if (_ROOT / ".git").exists():
        with suppress(OSError, subprocess.CalledProcessError):
            command = ["git", "-C", str(_ROOT), "describe", "--always", "--dirty", "--abbrev=12"]
            found["commit"] = subprocess.run(
                command, capture_output=True, text=True, check=True
            ).stdout.strip()
    return found


@cache
def code_digest(package: str = "trainable") -> str:
    """By default, of the code that trains and scores."""
    files = sorted(file for file in (_ROOT / package).rglob("*.*") if file.suffix in _SOURCES)
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()[:12]
