"""What the commands that take a sweep have in common."""

import re
import shlex
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from search_spaces.loading import is_sweep, load_sweep
from search_spaces.manifests import read_manifests
from search_spaces.overrides import Assignments, as_texts, parse_filters
from search_spaces.plan import Plan
from search_spaces.planner import Planner
from trainable.credentials import without_credentials
from trainable.preparation.sources import Sources
from trainable.progress import SILENT, Progress
from trainable.store import Store


@dataclass(frozen=True)
class Request:
    sweep: str | Path
    workspace: str | Path
    overrides: Assignments = ()
    only: Assignments = ()
    test: bool = False
    progress: Progress = SILENT

    @cached_property
    def store(self) -> Store:
        return Store(self.workspace)

    @cached_property
    def planner(self) -> Planner:
        sweep = load_sweep(self.sweep, self.overrides)
        options = [part for text in as_texts(self.overrides) for part in ("--set", without_credentials(text))]
        command = shlex.join(["capsweep", "run", str(self.sweep), *options])
        sources = Sources(sweep.data, self.progress)
        return Planner(sweep, sources, self.store, parse_filters(self.only), self.test, command)

    def report_folder(self, plan: Plan) -> Path:
        name = re.sub(r"[^\w-]+", "-", plan.name).strip("-")[:60] or "sweep"
        return self.store.local_root / "reports" / (f"{name}-test" if self.test else name)

    def results(self) -> Plan:
        """The sweep as its file and data now define it or, without those, as it was last run."""
        if not is_sweep(self.sweep) and (stored := read_manifests(self.store, str(self.sweep))):
            return stored[-1]
        plan = self.planner.plan()
        if plan.problems and (stored := read_manifests(self.store, plan.name)):
            self.progress.note(f"Showing the sweep as it was last run, because: {plan.problems[0]}")
            return next((earlier for earlier in stored if earlier.command == plan.command), stored[-1])
        return plan


def shown_plans(
    sweep: str | Path | None, workspace: str | Path, overrides: Assignments, progress: Progress = SILENT
) -> list[Plan]:
    """The one sweep, or all that were run in the workspace, each trial once under each name."""
    if sweep is not None:
        return [Request(sweep, workspace, overrides, progress=progress).results()]
    plans: dict[str, Plan] = {}
    for plan in reversed(read_manifests(Store(workspace))):
        latest = plans.setdefault(plan.name, plan)
        known = {trial.key for trial in latest.trials}
        latest.trials += [trial for trial in plan.trials if trial.key not in known and trial.record]
    return list(reversed(plans.values()))
