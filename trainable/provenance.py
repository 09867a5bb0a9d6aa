"""Which code and libraries made a result."""

import hashlib
import platform
import subprocess
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

_PACKAGE = Path(__file__).parent
_LIBRARIES = ("capsweep", "torch", "numpy", "sentencepiece", "stanza", "transformers", "ray", "optuna")


@cache
def versions() -> dict[str, str]:
    found = {"python": platform.python_version(), "code": code_digest()}
    for library in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            found[library] = metadata.version(library)
    if (_PACKAGE.parent / ".git").exists():
        with suppress(OSError, subprocess.CalledProcessError):
            command = ["git", "-C", str(_PACKAGE), "describe", "--always", "--dirty", "--abbrev=12"]
            found["commit"] = subprocess.run(
                command, capture_output=True, text=True, check=True
            ).stdout.strip()
    return found


@cache
def code_digest() -> str:
    """Of the code that trains and scores."""
    sources = b"".join(file.read_bytes() for file in sorted(_PACKAGE.rglob("*.py")))
    return hashlib.sha256(sources).hexdigest()[:12]
