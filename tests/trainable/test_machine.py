import psutil
import pytest

from trainable.machine import free_bytes

LIMITS = {
    "0::/slurm/job/step": {"slurm/job/step/memory.max": "max", "slurm/job/memory.max": "1000"},
    "0::/": {"memory.max": "1000"},
    "5:cpu:/other\n4:memory:/docker/abc": {"memory/memory.limit_in_bytes": "1000"},
}


@pytest.mark.parametrize("groups", LIMITS)
def test_the_tightest_limit_above_this_process_bounds_its_memory(tmp_path, groups):
    assert free_bytes(tmp_path) > 0
    files = {f"sys/fs/cgroup/{name}": text for name, text in LIMITS[groups].items()}
    for name, text in (files | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert free_bytes(tmp_path) == pytest.approx(1000 - psutil.Process().memory_info().rss, rel=0.1)
