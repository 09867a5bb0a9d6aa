"""What the commands that take a sweep have in common."""

import shlex
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from search_spaces.file.data_axes import is_data
from search_spaces.file.loading import PRESETS, is_sweep, load_sweep, sweep_file
from search_spaces.file.overrides import Assignments, as_texts, parse_filters
from search_spaces.manifests import manifest_paths, read_manifests
from search_spaces.plan.planner import Planner
from search_spaces.plan.trials import Plan
from search_spaces.variants import choose_variant, current_variants, is_same_command, report_name
from trainable.credentials import without_credentials
from trainable.errors import DamagedError, InputError
from trainable.keys import key_of
from trainable.preparation.sources import Sources
from trainable.progress import SILENT, Progress
from trainable.store import Store
from trainable.workspace.paths import REPORTS


@dataclass(frozen=True)
class Request:
    sweep: str | Path
    workspace: str | Path
    overrides: Assignments = ()
    only: Assignments = ()
    test: bool = False
    progress: Progress = SILENT

    @property
    def split(self) -> str:
        return "test" if self.test else "val"

    @cached_property
    def store(self) -> Store:
        return Store(self.workspace)

    @cached_property
    def planner(self) -> Planner:
        sweep = load_sweep(self.sweep, self.overrides)
        options = [part for text in self._shown_overrides for part in ("--set", text)]
        command = shlex.join(["capsweep", "run", str(self.sweep), *options])
        texts = as_texts(self.overrides)
        file = sweep_file(self.sweep).resolve()
        # The same relative path names other data in another folder.
        data: Any = None
        if any(text.startswith(("data", "grid.data")) for text in texts):
            axes = [(name, values) for grid in sweep.grid for name, values in grid.items() if is_data(name)]
            data = sweep.data.model_dump(mode="json") | ({"axes": axes} if axes else {})
        origin = key_of(file.name if file.parent == PRESETS.resolve() else str(file), texts, data)
        filters = parse_filters(self.only, sweep, sweep_file(self.sweep).parent)
        return Planner(sweep, self.store, filters, self.test, command, origin, self.progress)

    def report_folder(self, plan: Plan) -> Path:
        stored = (
            read_manifests(self.store, plan.name) if len(manifest_paths(self.store, plan.name)) > 1 else []
        )
        others = [other for other in stored if other.reference != plan.reference and not other.overrides]
        # Results of an earlier format give way to the current ones in the folder of their name.
        namesakes = [other for other in current_variants([*others, plan])[:-1] if other.format >= plan.format]
        return self.store.local_root / REPORTS / report_name(plan, bool(namesakes), self.split)

    def results(self) -> Plan:
        """The sweep as its file and data now define it or, without those, as it was run."""
        if not is_sweep(self.sweep) and (stored := self._named(str(self.sweep))):
            return stored
        plan = self.planner.plan()
        if plan.problems and (not plan.has_data or self._is_data_away()):
            runs = self._runs(plan.name)
            own = [run for run in runs if run.origin == plan.origin]
            if runs := own or [run for run in runs if not plan.has_data or run.command == plan.command]:
                earlier = choose_variant(runs, self._shown_overrides)
                self.progress.note(f"Without its data at hand, this is the last run of: {earlier.command}")
                return earlier
        if plan.problems and plan.has_data and not any(trial.models for trial in plan.trials):
            raise InputError("\n".join(plan.problems))
        for problem in plan.problems:
            self.progress.note(f"Some cells cannot be looked up: {problem}")
        if self.store.first_format == 1 and any(row.state != "finished" for row in plan.rows):
            self._point_to_outdated(plan)
        return plan

    @property
    def _shown_overrides(self) -> list[str]:
        return [without_credentials(text) for text in as_texts(self.overrides)]

    def _is_data_away(self) -> bool:
        variants = self.planner.data.values()
        return any(_is_away(each) for data in variants for each in (data.sources, *data.sets.values()))

    def _named(self, text: str) -> Plan | None:
        """By a sweep's name, or by one run's reference."""
        if runs := self._runs(text):
            plan = choose_variant(runs, self._shown_overrides)
            if plan.overrides and not self.overrides:
                self.progress.note(f"The only run of {text} is: {plan.command}")
            return plan
        runs = read_manifests(self.store, text.rpartition("@")[0])
        return next((run for run in runs if run.reference == text), None)

    def _runs(self, name: str) -> list[Plan]:
        def refuse(error: DamagedError) -> None:
            raise error  # it may be the one that is meant

        return read_manifests(self.store, name, refuse)

    def _point_to_outdated(self, plan: Plan) -> None:
        runs = [run for run in read_manifests(self.store, plan.name) if run.format == 1]
        for run in current_variants([*runs, plan])[:-1]:
            if is_same_command(run, plan):
                self.progress.note(
                    "An earlier version of capsweep left results that no longer count for this sweep. "
                    f"To see them: capsweep report {shlex.quote(run.reference)}"
                )


def _is_away(sources: Sources) -> bool:
    data = sources.config
    features = (data.features, data.feature_ids) if data.features else data.image_folders
    paths = (*data.captions, *features, data.boxes, data.parser, *data.annotations)
    try:
        if sources.backbone:
            sources.backbone.identity()
    except InputError:
        return True
    return any(path and not path.exists() for path in paths)


def shown_plans(
    sweep: str | Path | None, workspace: str | Path, overrides: Assignments, progress: Progress = SILENT
) -> list[Plan]:
    """The one sweep, or each that was run in the workspace."""
    if sweep is not None:
        return [Request(sweep, workspace, overrides, progress=progress).results()]
    return current_variants(
        read_manifests(Store(workspace), on_damage=lambda error: progress.note(str(error)))
    )
