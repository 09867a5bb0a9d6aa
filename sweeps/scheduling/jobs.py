"""Turns planned trials into jobs, preparing whatever they read."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from search_spaces.plan.availability import DEMO_PARSER
from search_spaces.plan.planner import Planner
from search_spaces.plan.trials import Trial
from sweeps.scheduling.shipped_models import ship
from trainable.errors import InputError
from trainable.preparation.prepared import Inputs
from trainable.preparation.preparer import Preparer
from trainable.preparation.set_preparer import SetPreparer
from trainable.settings.definitions import Settings, restore
from trainable.syntax.annotators.dispatch import LocalWorkers
from trainable.syntax.sources import SyntaxSources
from trainable.trial.job import Job, SetJob
from trainable.workspace.ownership import take_ownership


class Jobs:
    def __init__(self, planner: Planner, workers: LocalWorkers, is_distributed: bool = False) -> None:
        self._planner, self._is_distributed = planner, is_distributed
        arguments = planner.store, workers, planner.registry, planner.sweep.metrics
        self._preparers = {
            variant: Preparer(data.sources, *arguments) for variant, data in planner.data.items()
        }
        self._set_preparers = {
            (variant, name): SetPreparer(own, *arguments)
            for variant, data in planner.data.items()
            for name, own in data.sets.items()
        }
        self._paths: dict[str, list[str]] = {}  # by trial

    def prepare(self, trials: Sequence[Trial]) -> None:
        """Every variant's text comes first, so that bad input is refused before extraction."""
        cells: dict[str, list[Settings]] = {}
        for trial in trials:
            if trial.models:
                cells.setdefault(trial.variant, []).append(restore(trial.own_settings))
        for variant, own in cells.items():
            self._preparers[variant].prepare_text(own, self._planner.splits, is_alone=len(cells) == 1)
        for variant in cells:
            self._preparers[variant].prepare_features()
            for name in self._planner.data[variant].due_sets:
                self._set_preparers[variant, name].prepare_set()

    def prepared_paths(self, trials: Sequence[Trial]) -> list[str]:
        for trial in trials:
            if trial.models and trial.key not in self._paths:
                inputs = self._locate(trial)
                further = [self._set_preparers[trial.variant, name].beside(inputs) for name in trial.sets]
                self._paths[trial.key] = [path for each in (inputs, *further) for path in each.paths]
        return sorted({path for trial in trials for path in self._paths.get(trial.key, ())})

    def launch(self, trial: Trial) -> Job:
        """From here on, no earlier worker can write this trial's results."""
        planner, data = self._planner, self._planner.data[trial.variant]
        self.prepare([trial])  # a study may have asked for a new vocabulary
        backbone, options = data.sources.backbone, data.availability.options(trial.settings)
        inputs = self._locate(trial)
        sets = {
            name: SetJob(
                self._set_preparers[trial.variant, name].beside(inputs),
                trial.signatures_on(name),
                data.availability.options(trial.settings, name),
            )
            for name in trial.sets
            if name in trial.due
        }
        metrics = [metric for split in trial.due for metric in trial.signatures_on(split)]
        return Job(
            workspace=planner.store.location,
            settings=trial.own_settings,
            keys=trial.keys,
            inputs=inputs,
            evaluations=trial.due,
            search=trial.search,
            signatures=trial.signatures,
            options=options,
            model_folders=self._model_folders(options.syntax) if self._is_distributed else {},
            extractor=backbone.description() if backbone else None,
            checkpoint_seconds=planner.sweep.checkpoint_seconds,
            plugins=planner.registry.used_by(trial.settings, metrics).to_json(),
            token=take_ownership(planner.store, trial.models[0]),
            sets=sets,
        )

    def _locate(self, trial: Trial) -> Inputs:
        return self._preparers[trial.variant].locate(restore(trial.own_settings), self._planner.splits)

    def _model_folders(self, syntax: SyntaxSources) -> dict[str, str]:
        """Other nodes get the metrics' Stanza models through the store."""
        store, stored = self._planner.store, {}
        for model, folder in (("parser", syntax.parser), ("ccg", syntax.ccg)):
            if folder == store.local_root / DEMO_PARSER:
                stored[model] = DEMO_PARSER
            elif isinstance(folder, Path) or (model == "parser" and folder is None):
                with suppress(InputError):  # the metrics that need it have been announced as missing
                    stored[model] = ship(store, model, folder, syntax.parser_language)
        return stored
