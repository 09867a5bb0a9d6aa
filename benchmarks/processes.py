"""Work timed in a process of its own, so that its start and its peak memory count."""

import json
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any


def in_fresh_process(work: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(work, *arguments).result()


def peak_mb() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 // 10**6


def command_seconds(folder: Path, *arguments: str) -> float:
    return _python_seconds(folder, "-m", "sweeps", *arguments)


def api_seconds(folder: Path, verb: str, sweep: str, workspace: str) -> float:
    call = f"import sweeps; sweeps.{verb}({json.dumps(sweep)}, workspace={json.dumps(workspace)})"
    return _python_seconds(folder, "-c", call)


def _python_seconds(folder: Path, *arguments: str) -> float:
    started, cache = time.perf_counter(), {"CAPSWEEP_CACHE": str(folder / "cache")}
    subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=os.environ | cache, capture_output=True, check=True
    )
    return round(time.perf_counter() - started, 2)
