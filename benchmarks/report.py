"""Time the terminal's table and the whole report for 200 simulated trials of 3,000 images each.

    python -m benchmarks.report [--images 3000]

Each step runs in a new process, so its time includes the imports and the reading of the records.
"""

import argparse
import io
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from search_spaces.manifests import read_manifests, write_manifest
from trainable.store import Store

METRICS = ("recall", "meteor", "spice", "cider", "bleu", "rouge", "bertscore", "faults")
PLANNED = {"planning": ["standard", "sequential", "interleave", "multitask"], "tags": ["pos", "dep", "ccg"]}
SHAPES = {
    "50 arms × 4 splits": PLANNED | {"vocab": ["word", 300, 500, 1000, 2000], "heldout": [1, 2, 3, 4]},
    "40 arms × 5 seeds": PLANNED | {"model": ["butd", "butr"], "vocab": ["word", 1000], "seed": [*range(5)]},
    "200 arms": PLANNED | {"model": ["butd", "butr", "m2", "ort"], "vocab": ["word", 300, 500, 1000, 2000]},
}


def step(name: str, workspace: Path) -> None:
    from rich.console import Console

    from dashboards.report.folder import write_report
    from dashboards.report.terminal import render_terminal
    from dashboards.table import Table

    store = Store(workspace)
    table = Table.of(read_manifests(store)[-1], store)
    write_report(table, workspace / "report")
    if name == "both":
        Console(file=io.StringIO(), width=120).print(render_terminal(table, 120))


def timed(name: str, workspace: Path) -> str:
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    command = [sys.executable, "-m", "benchmarks.report", "--step", name, "--workspace", str(workspace)]
    subprocess.run(["env", f"CAPSWEEP_CACHE={workspace / 'cache'}", *command], check=True)
    after, seconds = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter() - start
    processor = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return f"{seconds:.1f} s ({processor:.1f} s of processor time)"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=3000)
    parser.add_argument("--step", help=argparse.SUPPRESS)
    parser.add_argument("--workspace", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.step:
        step(arguments.step, arguments.workspace)
        return
    from benchmarks.simulated_sweep import simulate_sweep

    for shape, grid in SHAPES.items():
        with tempfile.TemporaryDirectory() as scratch:
            workspace = Path(scratch)
            store = Store(workspace)
            plan = simulate_sweep(store, grid, arguments.images, METRICS, baseline={"planning": "standard"})
            write_manifest(store, plan)
            print(f"{shape}: {len(plan.trials)} trials")
            print(f"  first report:            {timed('report', workspace)}")
            print(f"  report and table again:  {timed('both', workspace)}")
            print(f"  page: {(workspace / 'report/report.html').stat().st_size / 1e6:.1f} MB", flush=True)
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e3:,.0f} MB")


if __name__ == "__main__":
    main()
