"""Puts a cell's model, data and recipe together into a training stage."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

import torch

from trainable.corpus.features.feature_store import FeatureStore, open_feature_store
from trainable.decoding.captioning import Describer
from trainable.device import choose_device, choose_dtype, seed_generators
from trainable.errors import InputError
from trainable.keys import seed_of
from trainable.metrics.bleu import Bleu
from trainable.metrics.cider import CiderD
from trainable.metrics.declaration import FunctionMetric
from trainable.metrics.inputs import MetricOptions, Outputs
from trainable.metrics.metric import Metric
from trainable.models.building import build_model
from trainable.models.protocol import Captioner
from trainable.models.tensors import load_tensors, place
from trainable.preparation.prepared import Inputs, read_evaluation, read_layout, read_sequences, read_split
from trainable.preparation.region_loader import RegionLoader
from trainable.registry.registry import BUILT_IN, METRIC_SETTINGS, Registry
from trainable.settings.definitions import Settings, Stage
from trainable.store import Store
from trainable.text.planning import Layout
from trainable.text.tokenizer import tokenize_for_scoring
from trainable.training.checkpoints import Checkpoints
from trainable.training.cross_entropy import CrossEntropy
from trainable.training.frozen_weights import keep_frozen, restore_frozen
from trainable.training.loop import Schedule, Training
from trainable.training.objective import Objective
from trainable.training.optimizer import FlatAdam
from trainable.training.rewards import CiderReward, MetricReward, Reward
from trainable.training.self_critical import SelfCritical
from trainable.workspace.paths import weights_path


@dataclass(frozen=True)
class TrialSetup:
    """One cell's prepared data, on this machine's device."""

    store: Store
    settings: Settings
    inputs: Inputs
    needs_checksum: bool = True  # features of store format 1 have none, and serve only for captioning
    registry: Registry = BUILT_IN
    options: MetricOptions = field(default_factory=MetricOptions)

    @property
    def device(self) -> torch.device:
        return choose_device()

    @property
    def dtype(self) -> torch.dtype:
        return choose_dtype(self.device, self.settings.train_precision)

    @property
    def layout(self) -> Layout:
        return read_layout(self.store, self.inputs.layout)

    @cached_property
    def features(self) -> FeatureStore:
        return self.store.load(
            self.inputs.features, lambda file: open_feature_store(file, self.needs_checksum)
        )

    @property
    def feature_width(self) -> int:
        return int(self.features.features.shape[1])

    def loader(self, ids: list[str]) -> RegionLoader:
        return RegionLoader(self.features, ids, self.settings.regions_max, self.device, self.dtype)

    def split_loader(self, split: str) -> RegionLoader:
        return self.loader(read_split(self.store, self.inputs.splits[split]).ids)

    def model(self, model_key: str | None) -> Captioner:
        """In fp32 on the CPU, with a finished stage's weights or freshly initialised."""
        declared = self.registry.models[self.settings.model]
        declared.load()  # before the seed is set, because a first import may draw random numbers
        seed_generators(seed_of("weights", self.settings.seed), self.device)
        model = build_model(declared, self.settings, self.layout.vocabulary, self.feature_width)
        if model_key is not None:
            restore_frozen(self.store, model, model_key)
            load_tensors(model, self.store.read_arrays(weights_path(model_key)))
        return model

    def trained_model(self, model_key: str) -> Captioner:
        return place(self.model(model_key), self.device, self.dtype).eval()

    def training(
        self,
        stage: Stage,
        parent_key: str | None,
        checkpoints: Checkpoints,
        checkpoint_seconds: float,
        validate: Callable[[], dict[str, float]] | None = None,
    ) -> Training:
        """The stage, at its last checkpoint."""
        s, model, loader = self.settings, self.model(parent_key), self.split_loader("train")
        is_first, selector = stage == "train", self.registry.selector(s.used, stage)
        for name in METRIC_SETTINGS:  # as for the model: no step may depend on what was imported before it
            if isinstance(metric := self.registry.metrics.get(s.used.get(name, "")), FunctionMetric):
                metric.declared.load()
        if self.registry.models[s.model].origin:
            (restore_frozen if checkpoints.are_stored() else keep_frozen)(
                self.store, model, checkpoints.model_key
            )
        beta2 = s.train_beta2 if is_first else s.self_critical_beta2
        optimizer = FlatAdam(model, self.device, self.dtype, beta2, s.train_epsilon, s.train_clip)
        objective: Objective
        if is_first:
            sequences = read_sequences(self.store, self.inputs.sequences["train"])
            second_loss = self.registry.models[s.model].second_loss or ""
            objective = CrossEntropy(s, model, optimizer, loader, sequences, second_loss=second_loss)
        else:
            objective = SelfCritical(s, model, optimizer, loader, self.layout, self._reward())
        schedule = Schedule(
            seed=seed_of(stage, s.seed),
            lr=s.used[f"{stage}.lr"],
            shape=s.used[f"{stage}.schedule"],
            warmup_steps=s.train_warmup_steps,
            max_epochs=s.used[f"{stage}.max_epochs"],
            patience=s.train_patience,
            selects_by=selector.main,
            sign=selector.sign,
            checkpoint_seconds=checkpoint_seconds,
        )
        training = Training(
            model, optimizer, objective, schedule, validate or self._validator(model, selector), checkpoints
        )
        if not is_first:
            training.validate_start()
        return training

    def _reward(self) -> Reward:
        if (name := self.settings.self_critical_reward or "cider") == "cider":
            return CiderReward(
                self.layout,
                read_split(self.store, self.inputs.splits["train"]).captions,
                self.options.language.code,
            )
        training = read_evaluation(self.store, self.inputs, "train", self.options.language.code)
        return MetricReward(self.layout, self.registry.metrics[name], training, self.options)

    def _validator(self, model: Captioner, selector: Metric) -> Callable[[], dict[str, float]]:
        greedy, loader = Describer(model, self.layout), self.split_loader("val")
        language = self.options.language.code
        bleu, cider = _scorers(self.store, self.inputs.splits["val"], language)

        def validate() -> dict[str, float]:
            texts = [captions[0].text for captions in greedy.split(loader)]
            words = [tokenize_for_scoring(text, language) for text in texts]
            scores = {
                "Bleu_4": bleu.corpus(words),
                "CIDEr": float(cider.scores(words, range(len(words))).mean()),
            }
            if selector.main not in scores:
                evaluation = read_evaluation(self.store, self.inputs, "val", language)
                outputs = Outputs([[text] for text in texts], language=language)
                found = selector.summarize(selector.statistics(evaluation, outputs, self.options))
                if selector.main not in found:
                    raise InputError(
                        f"{selector.name} scored no validation image, so it cannot pick an epoch."
                    )
                scores[selector.main] = found[selector.main]
            return scores

        return validate


@lru_cache(maxsize=4)
def _scorers(store: Store, path: str, language: str) -> tuple[Bleu, CiderD]:
    references = [
        [tokenize_for_scoring(text, language) for text in texts] for texts in read_split(store, path).captions
    ]
    return Bleu(references), CiderD(references)
