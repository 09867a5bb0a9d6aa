"""What this process may use of its machine, within the limits of a container or a batch job."""

from contextlib import suppress
from pathlib import Path


def cores() -> int:
    from joblib import cpu_count

    return int(cpu_count())


def free_bytes(root: Path = Path("/")) -> int:
    import psutil

    free, own = int(psutil.virtual_memory().available), int(psutil.Process().memory_info().rss)
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            name = "memory.limit_in_bytes" if controllers else "memory.max"  # versions 1 and 2
            for folder in (Path(f".{group}"), *Path(f".{group}").parents):
                with suppress(OSError, ValueError):  # no such file, or "max"
                    limit = int((root / "sys/fs/cgroup" / controllers / folder / name).read_text())
                    free = min(free, limit - own)
    return free
