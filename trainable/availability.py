"""Which of a sweep's metrics apply to a cell, and which of those can be computed here."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import replace

from trainable.config import Settings
from trainable.corpus.demo import DEMO_REVISION, fit_demo_parser
from trainable.errors import DamagedError, InputError
from trainable.metrics.inputs import MetricOptions
from trainable.metrics.registry import METRICS
from trainable.preparation.sources import Sources
from trainable.store import Store
from trainable.stored_folders import ensure_folder, local_folder

DEMO_PARSER = f"prepared/parsers/demo-{DEMO_REVISION}"
_RECALL_DEPTH = 5
_PARSING_METRICS = ("recall", "tag_accuracy")


class Availability:
    def __init__(self, sources: Sources, store: Store, metrics: Sequence[str]) -> None:
        self._sources, self._store = sources, store
        self._metrics = [METRICS[name] for name in metrics]
        self._known: dict[Hashable, tuple[dict[str, str], dict[str, str]]] = {}
        self.uses_demo_parser = sources.config.demo is not None and sources.config.parser is None

    def fetch(self, cells: Sequence[Settings]) -> None:
        """Download or fit the models that these cells' metrics need."""
        for settings in {_kind(settings): settings for settings in cells}.values():
            for metric in self._metrics:
                if metric.applies(self.options(settings)):
                    if self.uses_demo_parser and metric.name in _PARSING_METRICS:
                        ensure_folder(self._store, DEMO_PARSER, fit_demo_parser)
                    metric.fetch(self.options(settings))
        self._known.clear()

    def options(self, settings: Settings) -> MetricOptions:
        heldout, tags, ranks = _kind(settings)
        syntax = self._sources.syntax
        if self.uses_demo_parser:
            with suppress(DamagedError):  # not fitted yet, or to be fitted again
                folder = local_folder(self._store, DEMO_PARSER)
                syntax = replace(syntax, parser=folder, ccg=syntax.ccg or folder)
        return MetricOptions(
            syntax, self._sources.pairs(heldout), tags, ranks, self._sources.config.bertscore_model
        )

    def of(self, settings: Settings) -> tuple[dict[str, str], dict[str, str]]:
        """Metric -> signature, and metric -> why it cannot be computed."""
        if _kind(settings) not in self._known:
            self._known[_kind(settings)] = self._examine(settings)
        signatures, unavailable = self._known[_kind(settings)]
        if "recall" in signatures and min(settings.decode_beam, settings.decode_n_best) < _RECALL_DEPTH:
            reason = (
                f"Recall@{_RECALL_DEPTH} needs decode.beam and decode.n_best of at least {_RECALL_DEPTH}."
            )
            return {name: text for name, text in signatures.items() if name != "recall"}, unavailable | {
                "recall": reason
            }
        return signatures, unavailable

    def _examine(self, settings: Settings) -> tuple[dict[str, str], dict[str, str]]:
        signatures, unavailable = {}, {}
        try:
            options = self.options(settings)
        except InputError:
            return {}, {}  # the cell itself is refused for the same cause
        awaits_parser = self.uses_demo_parser and options.syntax.parser is None
        for metric in self._metrics:
            if metric.applies(options) and not (awaits_parser and metric.name in _PARSING_METRICS):
                try:
                    signatures[metric.name] = metric.signature(options)
                except InputError as error:
                    unavailable[metric.name] = str(error)
        return signatures, unavailable


def _kind(settings: Settings) -> tuple[str | None, str | None, bool]:
    has_plans = settings.planning in ("sequential", "interleave")
    return settings.heldout, settings.tags if has_plans else None, settings.model == "butr"
