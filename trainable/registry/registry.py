"""The built-in declarations together with those of one sweep's plugins. It runs none of their code."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from trainable.errors import PluginError
from trainable.metrics.declaration import DeclaredMetric
from trainable.metrics.metric import Metric
from trainable.metrics.registry import HEADLINES, METRICS
from trainable.models.declaration import Model
from trainable.models.own_settings import OwnSetting
from trainable.models.registry import MODELS
from trainable.plugins.declaration import Declaration
from trainable.plugins.importing import Origin, allow
from trainable.settings.definitions import DEFINITIONS, Stage, plain_word
from trainable.settings.estimates import Weights
from trainable.store import Store
from trainable.syntax.tag_sets import TAG_SETS, TagSet

# The settings that name a metric, and the split that each one scores.
METRIC_SETTINGS = {"train.metric": "val", "self_critical.metric": "val", "self_critical.reward": "train"}
_KINDS: dict[str, type[Declaration]] = {kind.KIND: kind for kind in (Model, DeclaredMetric, TagSet)}
_SECTIONS = {name.partition(".")[0] for name in DEFINITIONS}
# A model's name starts its settings' names, and a metric's name is a column of tables and of learning curves.
_SWEEP_KEYS = (
    "name preset plugins data base grid search baseline metrics resources exclude sample seeds recipe"
)
_COLUMNS = (
    "key state n planned baseline missing flaws tuning_seed parameters vocabulary_size epochs device_hours "
    "best_epoch is_row study failure sweep command epoch step time seconds loss lr score last reward "
    "scored_on captions"
)
_RESERVED = {
    Model.KIND: [*_SECTIONS, *_SWEEP_KEYS.split(), "none"],
    DeclaredMetric.KIND: [*DEFINITIONS, *_COLUMNS.split(), "none"],
    TagSet.KIND: ["parse", "none"],
}


class Registry:
    def __init__(self, plugins: Iterable[Declaration] = ()) -> None:
        self.plugins = tuple(plugins)
        self._refuse_taken_names()
        self.own_tag_sets = tuple(each for each in self.plugins if isinstance(each, TagSet))
        self.own_metrics = {
            each.name: each.build() for each in self.plugins if isinstance(each, DeclaredMetric)
        }
        self.models = MODELS | {each.name: each for each in self.plugins if isinstance(each, Model)}
        self.metrics = METRICS | self.own_metrics
        self.tag_sets = TAG_SETS | {each.name: each for each in self.own_tag_sets}
        self.own_settings: dict[str, OwnSetting] = {
            f"{model.name}.{name}": own for model in self.models.values() for name, own in model.own.items()
        }
        self.settings = dict.fromkeys([*DEFINITIONS, *self.own_settings]).keys()

    @classmethod
    def from_json(cls, stored: Iterable[Mapping[str, Any]]) -> "Registry":
        def declaration(kind: str, origin: dict[str, str], **fields: Any) -> Declaration:
            return _KINDS[kind](origin=Origin(**origin), **fields)

        return cls(declaration(**each) for each in stored)

    def to_json(self) -> list[dict[str, Any]]:
        return [each.to_json() for each in self.plugins]

    def allow(self, store: Store) -> "Registry":
        """Let this process run the plugins' code, from its copy in `store`."""
        for origin in filter(None, (each.origin for each in self.plugins)):
            allow(origin, store)
        return self

    def used_by(self, settings: Mapping[str, Any], metrics: Iterable[str] = ()) -> "Registry":
        """With only the plugins that a trial with these settings and metrics needs."""
        named = {
            Model.KIND: {settings["model"]},
            TagSet.KIND: {settings.get("tags")},
            DeclaredMetric.KIND: {*metrics, *map(settings.get, METRIC_SETTINGS)},
        }
        return Registry(each for each in self.plugins if each.name in named[each.KIND])

    def selector(self, settings: Mapping[str, Any], stage: Stage) -> Metric:
        """The metric that picks a stage's best epoch, and that a search of that stage optimises."""
        last = settings.get("self_critical.metric") if stage != "train" else None
        return self.metrics[last or settings["train.metric"]]

    def weights(self, model: str) -> Weights:
        """For estimates of a built-in model, or of a variant of one, which counts as its base."""
        weights = MODELS[self.models[model].base or ""].weights
        assert weights
        return weights

    def _refuse_taken_names(self) -> None:
        built_in: dict[str, Sequence[str]] = {
            Model.KIND: [*MODELS],
            DeclaredMetric.KIND: [*METRICS, *HEADLINES],
            TagSet.KIND: [*TAG_SETS],
        }
        holders = {
            (kind, plain_word(name)): holder
            for kind in (_KINDS if self.plugins else ())
            for names, holder in (
                (_RESERVED[kind], "capsweep itself"),
                (built_in[kind], f"a built-in {kind}"),
            )
            for name in names
        }
        for each in self.plugins:
            if holder := holders.get(key := (each.KIND, plain_word(each.name))):
                raise PluginError(
                    f"{each.place}: the name '{each.name}' is taken by {holder}. Choose another."
                )
            holders[key] = f"the {each.KIND} at {each.place}"


BUILT_IN = Registry()
