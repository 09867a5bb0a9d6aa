"""Which of a sweep's metrics apply to a cell, and which of those can be computed here."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from search_spaces.plan.trials import Trial
from trainable.corpus.demo import DEMO_REVISION, fit_demo_parser
from trainable.errors import DamagedError, InputError
from trainable.metrics.inputs import MetricOptions
from trainable.preparation.evaluation_sets import WHOLE, EvaluationSet
from trainable.preparation.metric_photographs import MetricPhotographs
from trainable.preparation.sources import Sources
from trainable.registry.registry import METRIC_SETTINGS, Registry
from trainable.settings.definitions import Stage, stage_of
from trainable.store import Store
from trainable.workspace.cache import cached_method
from trainable.workspace.folders import ensure_folder, local_folder
from trainable.workspace.paths import PARSERS

DEMO_PARSER = f"{PARSERS}/demo-{DEMO_REVISION}"
_RECALL_DEPTH = 5
_PARSING_METRICS = ("recall", "tag_accuracy")
Kind = tuple[str | None, str | None, bool]  # held-out set, generated tag set, and whether it ranks


class Availability:
    def __init__(
        self,
        sources: Sources,
        store: Store,
        metrics: Sequence[str],
        registry: Registry,
        sets: Mapping[str, EvaluationSet],
    ) -> None:
        self._sources, self._store, self._sets = sources, store, sets
        self._photographs_of = {name: MetricPhotographs(own) for name, own in sets.items()}
        self._registry, self._photographs = registry, MetricPhotographs(sources)
        self._metrics = [registry.metrics[name] for name in metrics]
        self.uses_demo_parser = sources.config.demo is not None and sources.config.parser is None

    def fetch(self, cells: Sequence[Mapping[str, Any]]) -> None:
        """Download or fit the models that the metrics need for cells with these settings."""
        for settings in {self._kind(settings): settings for settings in cells}.values():
            for metric in self._metrics:
                if metric.applies(self.options(settings)):
                    if self.uses_demo_parser and metric.name in _PARSING_METRICS:
                        ensure_folder(self._store, DEMO_PARSER, fit_demo_parser)
                    metric.fetch(self.options(settings))
        vars(self).pop("_examine", None)  # its cache

    def options(self, settings: Mapping[str, Any], further: str | None = None) -> MetricOptions:
        """For the corpus's own splits, or for a `further` evaluation set."""
        return self._options(*self._kind(settings), further)

    def of(self, trial: Trial) -> dict[str, dict[str, Any]]:
        """The trial's `signatures`, the metrics that are `unavailable` with their reasons, and its `sets`."""
        if not trial.models and not trial.problem:
            return {}  # it waits for a search
        is_narrow = min(trial.settings["decode.beam"], trial.settings["decode.n_best"]) < _RECALL_DEPTH
        kind = self._kind(trial.settings)
        signatures, unavailable = self._examine(kind, is_narrow, None)
        sets = {name: self._of_set(kind, name) for name in self._sets if name in trial.evaluations}
        return {"signatures": signatures if trial.models else {}, "unavailable": unavailable, "sets": sets}

    def steering(self, settings: Mapping[str, Any], stage: Stage) -> list[list[str]]:
        """What identifies the metrics that stop or reward a stage. BLEU and CIDEr are in its revision."""
        found = []
        for name, split in METRIC_SETTINGS.items():
            if stage_of(name) == stage and settings.get(name, "bleu") not in ("bleu", "cider"):
                metric, digest = self._registry.metrics[settings[name]], None
                if metric.needs_photographs:
                    digest = self._photographs.digest(settings.get("heldout"), split)
                found.append(
                    [name, metric.signature(MetricOptions(self._sources.syntax, photographs=digest))]
                )
        return found

    def _kind(self, settings: Mapping[str, Any]) -> Kind:
        tags = settings["tags"] if settings["planning"] in ("sequential", "interleave") else None
        return settings.get("heldout"), tags, self._registry.models[settings["model"]].ranks

    def _of_set(self, kind: Kind, name: str) -> dict[str, Any]:
        own = self._sets[name]
        signatures, unavailable = self._examine(kind, False, name) if own.is_scored else ({}, {})
        return {
            "signatures": signatures,
            "unavailable": unavailable,
            "is_test": own.is_test,
            "is_scored": own.is_scored,
        }

    def _digest(self, heldout: str | None, further: str | None) -> str:
        if further and not self._sets[further].config.images:
            raise InputError(f"It reads the photographs. Name them under data.evaluations.{further}.images.")
        if further:
            return self._photographs_of[further].digest(None, WHOLE)
        return self._photographs.digest(heldout, "val", "test")

    def _options(
        self, heldout: str | None, tags: str | None, ranks: bool, further: str | None
    ) -> MetricOptions:
        syntax = self._sources.syntax
        if further:  # its images were not chosen for held-out pairs, and its references are not encoded
            heldout, ranks, syntax = None, False, replace(syntax, language=self._sets[further].language)
        if self.uses_demo_parser:
            with suppress(DamagedError):  # not fitted yet, or to be fitted again
                folder = local_folder(self._store, DEMO_PARSER)
                syntax = replace(syntax, parser=folder, ccg=syntax.ccg or folder)
        digest = None
        if any(metric.needs_photographs for metric in self._metrics):
            with suppress(InputError):  # `_examine` gives the cause
                digest = self._digest(heldout, further)
        return MetricOptions(
            syntax, self._sources.pairs(heldout), tags, ranks, self._sources.config.bertscore_model, digest
        )

    @cached_method
    def _examine(
        self, kind: Kind, is_narrow: bool, further: str | None
    ) -> tuple[dict[str, str], dict[str, str]]:
        signatures, unavailable = {}, {}
        try:
            options = self._options(*kind, further)
        except InputError:
            return {}, {}  # the cell itself is refused for the same cause
        awaits_parser = self.uses_demo_parser and options.syntax.parser is None
        for metric in self._metrics:
            if metric.applies(options) and not (awaits_parser and metric.name in _PARSING_METRICS):
                try:
                    if metric.needs_photographs:
                        self._digest(kind[0], further)
                    signatures[metric.name] = metric.signature(options)
                except InputError as error:
                    unavailable[metric.name] = str(error)
        if is_narrow and signatures.pop("recall", ""):
            depth = _RECALL_DEPTH
            unavailable["recall"] = f"Recall@{depth} needs decode.beam and decode.n_best of at least {depth}."
        return signatures, unavailable
