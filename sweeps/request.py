"""What the commands that take a sweep have in common."""

import re
import shlex
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from search_spaces.loading import PRESETS, is_sweep, load_sweep, sweep_file
from search_spaces.manifests import read_manifests
from search_spaces.overrides import Assignments, as_texts, parse_filters
from search_spaces.plan import Plan
from search_spaces.planner import Planner
from trainable.credentials import without_credentials
from trainable.errors import InputError
from trainable.keys import key_of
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
        texts = as_texts(self.overrides)
        file = sweep_file(self.sweep).resolve()
        # The same relative path names other data in another folder.
        data = sweep.data.model_dump(mode="json") if any(text.startswith("data") for text in texts) else None
        origin = key_of(file.name if file.parent == PRESETS.resolve() else str(file), texts, data)
        return Planner(sweep, sources, self.store, parse_filters(self.only), self.test, command, origin)

    def report_folder(self, plan: Plan) -> Path:
        name = re.sub(r"[^\w-]+", "-", plan.name).strip("-")[:60] or "sweep"
        variant = f"-{plan.origin[:6]}" if " --set " in plan.command else ""
        return self.store.local_root / "reports" / f"{name}{variant}{'-test' * self.test}"

    def results(self) -> Plan:
        """The sweep as its file and data now define it or, without those, as it was last run."""
        if not is_sweep(self.sweep) and (stored := read_manifests(self.store, str(self.sweep))):
            return stored[-1]
        plan, data = self.planner.plan(), self.planner.sweep.data
        paths = (*data.captions, data.features or data.images, data.boxes, data.parser, *data.annotations)
        if plan.problems and (not plan.data or any(path and not path.exists() for path in paths)):
            for earlier in reversed(read_manifests(self.store, plan.name)):
                if not plan.data or earlier.origin == plan.origin or earlier.command == plan.command:
                    self.progress.note(
                        f"Without its data at hand, this is the last run of: {earlier.command}"
                    )
                    return earlier
        if plan.problems and plan.data and not any(trial.models for trial in plan.trials):
            raise InputError("\n".join(plan.problems))
        for problem in plan.problems:
            self.progress.note(f"Some cells cannot be looked up: {problem}")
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
