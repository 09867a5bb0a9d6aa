"""Turns planned trials into jobs, preparing whatever they read."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from search_spaces.plan.availability import DEMO_PARSER
from search_spaces.plan.planner import Planner
from search_spaces.plan.trials import Trial
from sweeps.scheduling.shipped_models import ship
from trainable.errors import InputError
from trainable.preparation.preparer import Preparer
from trainable.settings.definitions import restore
from trainable.syntax.annotators.dispatch import LocalWorkers
from trainable.syntax.sources import SyntaxSources
from trainable.trial.job import Job
from trainable.workspace.ownership import take_ownership


class Jobs:
    def __init__(self, planner: Planner, workers: LocalWorkers, is_distributed: bool = False) -> None:
        self._planner, self._is_distributed = planner, is_distributed
        self._preparer = Preparer(
            planner.sources, planner.store, workers, planner.registry, planner.sweep.metrics
        )
        self._paths: dict[str, list[str]] = {}  # by trial

    def prepare(self, trials: Sequence[Trial]) -> None:
        self._preparer.prepare(
            [restore(trial.settings) for trial in trials if trial.models], self._planner.splits
        )

    def prepared_paths(self, trials: Sequence[Trial]) -> list[str]:
        for trial in trials:
            if trial.models and trial.key not in self._paths:
                self._paths[trial.key] = self._preparer.locate(
                    restore(trial.settings), self._planner.splits
                ).paths
        return sorted({path for trial in trials for path in self._paths.get(trial.key, ())})

    def launch(self, trial: Trial) -> Job:
        """From here on, no earlier worker can write this trial's results."""
        planner, settings = self._planner, restore(trial.settings)
        self._preparer.prepare([settings], planner.splits)  # a study may have asked for a new vocabulary
        backbone, options = planner.sources.backbone, planner.availability.options(trial.settings)
        return Job(
            workspace=planner.store.location,
            settings=trial.settings,
            keys=trial.keys,
            inputs=self._preparer.locate(settings, planner.splits),
            evaluations=trial.due,
            search=trial.search,
            signatures=trial.signatures,
            options=options,
            model_folders=self._model_folders(options.syntax) if self._is_distributed else {},
            extractor=backbone.description() if backbone else None,
            checkpoint_seconds=planner.sweep.checkpoint_seconds,
            plugins=planner.registry.used_by(trial.settings, trial.signatures).to_json(),
            token=take_ownership(planner.store, trial.models[0]),
        )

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
