"""Finding Java and pycocoevalcap's jars, and running a JVM that cannot outlive this process."""

import importlib.util
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from trainable.errors import InputError

_PORTABLE = ("-Dfile.encoding=UTF-8", "-Duser.language=en", "-Duser.country=US", "-XX:-UsePerfData")
_COMPLAINT_LENGTH = 600


def toolkit_file(path: str) -> Path:
    """A file inside pycocoevalcap, found without importing it."""
    package = importlib.util.find_spec("pycocoevalcap")
    if package is None or not package.submodule_search_locations:
        raise InputError("pycocoevalcap is not installed. Run: pip install pycocoevalcap")
    return Path(next(iter(package.submodule_search_locations))) / path


def java_version() -> int | None:
    """The major version of the `java` on PATH, or None if there is none that runs."""
    program = shutil.which("java")
    return _version_of(program) if program else None


@cache
def _version_of(program: str) -> int | None:
    try:
        answer = subprocess.run([program, "-version"], capture_output=True, timeout=60, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    found = re.search(rb'version "(?:1\.)?(\d+)', answer.stderr + answer.stdout)
    return int(found[1]) if found else None


class Jvm:
    def __init__(self, jar: Path, arguments: Sequence[str], heap: str) -> None:
        # A pipe that nobody reads would fill up and stall the JVM.
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115
        command = ["java", f"-Xmx{heap}", *_PORTABLE, "-jar", str(jar), *arguments]
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, cwd=jar.parent, stdin=pipe, stdout=pipe, stderr=self._stderr)
        # However this process ends, the shell's input closes. Linux's parent-death signal would not do:
        # it fires when the starting *thread* ends, and a worker runs each trial in a new one.
        watch = ["/bin/sh", "-c", 'read _; kill -9 "$0"', str(self.process.pid)]
        self._watchdog = subprocess.Popen(
            watch, stdin=pipe, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )

    def stop(self) -> str:
        """End the JVM, and return the last of what it wrote to stderr."""
        for process in (self._watchdog, self.process):
            process.kill()
            process.wait()
            for pipe in filter(None, (process.stdin, process.stdout)):
                with suppress(OSError):  # closing flushes, and nobody is left to read
                    pipe.close()
        with self._stderr as stderr:
            stderr.seek(0)
            return " ".join(stderr.read().decode(errors="replace").split())[-_COMPLAINT_LENGTH:]
