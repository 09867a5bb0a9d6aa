"""Puts a cell's model, data and recipe together into a training stage."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache

import torch

from trainable.corpus.features.feature_store import FeatureStore, open_feature_store
from trainable.decoding.captioning import Describer
from trainable.device import choose_device, choose_dtype, seed_generators
from trainable.keys import seed_of
from trainable.metrics.bleu import Bleu
from trainable.metrics.cider import CiderD
from trainable.models.protocol import Captioner
from trainable.models.registry import build_model
from trainable.preparation.prepared import Inputs, read_layout, read_sequences, read_split
from trainable.preparation.region_loader import RegionLoader
from trainable.settings.definitions import SCORE_KEYS, Settings, Stage
from trainable.store import Store
from trainable.text.planning import Layout
from trainable.text.tokenizer import tokenize_for_scoring
from trainable.training.checkpoints import Checkpoints
from trainable.training.cross_entropy import CrossEntropy
from trainable.training.loop import Schedule, Training
from trainable.training.objective import Objective
from trainable.training.optimizer import FlatAdam
from trainable.training.self_critical import SelfCritical
from trainable.workspace.paths import weights_path


@dataclass(frozen=True)
class TrialSetup:
    """One cell's prepared data, on this machine's device."""

    store: Store
    settings: Settings
    inputs: Inputs
    needs_checksum: bool = True  # features of store format 1 have none, and serve only for captioning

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

    def loader(self, ids: list[str]) -> RegionLoader:
        return RegionLoader(self.features, ids, self.settings.regions_max, self.device, self.dtype)

    def split_loader(self, split: str) -> RegionLoader:
        return self.loader(read_split(self.store, self.inputs.splits[split]).ids)

    def model(self, model_key: str | None) -> Captioner:
        """In fp32 on the CPU, with a finished stage's weights or freshly initialised."""
        seed_generators(seed_of("weights", self.settings.seed), self.device)
        model = build_model(self.settings, len(self.layout.vocabulary), self.features.features.shape[1])
        if model_key is not None:
            arrays = self.store.read_arrays(weights_path(model_key))
            model.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()})
        return model

    def trained_model(self, model_key: str) -> Captioner:
        return self.model(model_key).to(self.device, self.dtype).eval()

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
        is_first = stage == "train"
        beta2 = s.train_beta2 if is_first else s.self_critical_beta2
        optimizer = FlatAdam(model, self.device, self.dtype, beta2, s.train_epsilon, s.train_clip)
        objective: Objective
        if is_first:
            sequences = read_sequences(self.store, self.inputs.sequences["train"])
            objective = CrossEntropy(s, model, optimizer, loader, sequences)
        else:
            references = read_split(self.store, self.inputs.splits["train"]).captions
            objective = SelfCritical(s, model, optimizer, loader, self.layout, references)
        schedule = Schedule(
            seed=seed_of(stage, s.seed),
            lr=s.used[f"{stage}.lr"],
            shape=s.used[f"{stage}.schedule"],
            warmup_steps=s.train_warmup_steps,
            max_epochs=s.used[f"{stage}.max_epochs"],
            patience=s.train_patience,
            selects_by=SCORE_KEYS[s.used[f"{stage}.metric"]],
            checkpoint_seconds=checkpoint_seconds,
        )
        training = Training(
            model, optimizer, objective, schedule, validate or self._validator(model), checkpoints
        )
        if not is_first:
            training.validate_start()
        return training

    def _validator(self, model: Captioner) -> Callable[[], dict[str, float]]:
        greedy, loader = Describer(model, self.layout), self.split_loader("val")
        bleu, cider = _scorers(self.store, self.inputs.splits["val"])

        def validate() -> dict[str, float]:
            words = [tokenize_for_scoring(captions[0].text) for captions in greedy.split(loader)]
            return {
                "Bleu_4": bleu.corpus(words),
                "CIDEr": float(cider.scores(words, range(len(words))).mean()),
            }

        return validate


@lru_cache(maxsize=4)
def _scorers(store: Store, path: str) -> tuple[Bleu, CiderD]:
    references = [
        [tokenize_for_scoring(text) for text in texts] for texts in read_split(store, path).captions
    ]
    return Bleu(references), CiderD(references)
