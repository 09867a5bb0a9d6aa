"""What this process may use of its machine, within the limits of a container or a batch job."""

from contextlib import suppress
from pathlib import Path


def cores() -> int:
    from joblib import cpu_count

    return int(cpu_count())


def free_bytes(root: Path = Path("/")) -> int:
    import psutil

    free, own = int(psutil.virtual_memory().available), int(psutil.Process().memory_info().rss)
    return min([free, *(limit - own for limit in _memory_limits(root))])


def memory_bytes(root: Path = Path("/")) -> int:
    """The most that this process could ever have, swap included."""
    import psutil

    return min([int(psutil.virtual_memory().total), *_memory_limits(root)]) + int(psutil.swap_memory().total)


def card_bytes() -> int:
    """The memory of the largest GPU that this process sees, or 0."""
    import torch

    cards = range(torch.cuda.device_count() if torch.cuda.is_available() else 0)
    return max((int(torch.cuda.get_device_properties(card).total_memory) for card in cards), default=0)


def _memory_limits(root: Path) -> list[int]:
    limits = []
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            name = "memory.limit_in_bytes" if controllers else "memory.max"  # versions 1 and 2
            for folder in (Path(f".{group}"), *Path(f".{group}").parents):
                with suppress(OSError, ValueError):  # no such file, or "max"
                    limits.append(int((root / "sys/fs/cgroup" / controllers / folder / name).read_text()))
    return limits
