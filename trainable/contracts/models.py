"""The contracts of a model. A model that broke one would train, and its scores would be wrong."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import torch
from torch import Tensor

from trainable.contracts.samples import SENTENCES, Sample
from trainable.device import choose_device, choose_dtype, full_precision, seed_generators
from trainable.errors import PluginError
from trainable.keys import key_of
from trainable.models.building import build_model
from trainable.models.declaration import Model
from trainable.models.inputs import Regions, Sequences
from trainable.models.protocol import Captioner
from trainable.models.tensors import (
    SideState,
    frozen_parameters,
    load_tensors,
    place,
    trained_parameters,
)
from trainable.plugins.importing import blaming
from trainable.preparation.preparer import fit_vocabulary
from trainable.settings.definitions import MODEL_SETTINGS, Settings
from trainable.text.vocabulary import END, PAD, SPECIALS, START, WORD_MARK, Vocabulary
from trainable.training.gradnorm import GradNorm

_CPU = torch.device("cpu")
_LENGTHS = ((7, 3), (4, 6), (5, 7))  # of each image's two sequences
_ROUNDING = 2e-4  # of the logits' spread: what another order of sums can change in fp32
_passed: dict[str, list[str]] = {}


def check_model(declared: Model, settings: Settings, sample: Sample) -> list[str]:
    """The names of the contracts, which all hold. A broken one raises PluginError."""
    shaping = [settings.used.get(name) for name in (*MODEL_SETTINGS, "train.precision")], settings.own
    shapes = sample.feature_width, sample.regions, sample.has_padding, len(sample.vocabulary or ())
    if (
        key := key_of(declared.name, declared.origin and declared.origin.code, shaping, shapes)
    ) not in _passed:
        with blaming(declared.place), full_precision(_CPU):
            _passed[key] = _Subject(declared, settings, sample).check()
    return _passed[key]


def _made_up_vocabulary(declared: Model, settings: Settings) -> Vocabulary:
    if declared.tokenizer is not None:
        vocabulary = fit_vocabulary(declared, settings, [sentence.words for sentence in SENTENCES])
    else:
        count = settings.words_max if settings.vocab == "word" else settings.vocab
        vocabulary = Vocabulary(tuple(f"{WORD_MARK}word{number}" for number in range(min(count, 10_000))))
    return replace(vocabulary, tags=("NOUN", "VERB"))


class _Subject:
    def __init__(self, declared: Model, settings: Settings, sample: Sample) -> None:
        self._declared, self._settings, self._sample = declared, settings, sample
        self._vocabulary = sample.vocabulary or _made_up_vocabulary(declared, settings)
        self._model = self._built(seed=0)
        self._side_state = SideState(self._model)
        if not trained_parameters(self._model):
            raise self._broken("has no parameter to train")
        for parameter in trained_parameters(self._model).values():
            # A gate that starts at zero would hide what is behind it.
            spread = float(parameter.detach().std()) if parameter.numel() > 1 else 0.0
            parameter.detach().add_(torch.randn_like(parameter), alpha=0.2 * (spread or 1))
        shape = len(_LENGTHS), min(sample.regions, settings.regions_max or sample.regions)
        corners = torch.rand(*shape, 2) / 2
        boxes = torch.cat([corners, corners + 0.1 + corners.flip(2) / 2], 2)
        self._regions = Regions(torch.randn(*shape, sample.feature_width), boxes, None)
        self._tokens = self._drawn_tokens()

    def check(self) -> list[str]:
        contracts: dict[str, Callable[[], None]] = {
            "repeatable": self._is_repeatable,
            "no peeking at later tokens": self._does_not_peek,
            "no dependence on batching": self._ignores_its_batch,
            "no dependence on padding": self._ignores_padding,
            "decoding equals teacher forcing": self._decodes_as_it_trains,
            "gradients": self._trains,
            "save and load": self._survives_saving,
        }
        if choose_dtype(choose_device(), self._settings.train_precision) == torch.bfloat16:
            contracts["bf16"] = self._trains_in_bf16
        for contract in contracts.values():
            self._model.eval()
            contract()
        return list(contracts)

    def _is_repeatable(self) -> None:
        first = self._logits(self._regions, self._tokens)
        if not first.isfinite().any(-1).all() or first.isnan().any():
            raise self._broken("gives logits that are not finite")
        if (first >= 0).all() and torch.isclose(first[:, :, 0].sum(-1), torch.ones(())).all():
            raise self._broken("gives probabilities. Give the logits, without a softmax")
        self._compare(
            first,
            self._logits(self._regions, self._tokens),
            "gives other logits when it is called again in eval mode. Draw random numbers, or change state, "
            "only while self.training is true",
        )

    def _does_not_peek(self) -> None:
        other, state = self._tokens.clone(), self._side_state.copy(only_changed=False)
        other[..., 3:] = self._drawn_tokens()[..., 3:]
        for is_training in (False, True):
            self._model.train(is_training)
            for module in self._model.modules():
                # Batch norm is allowed its statistics, and routing may reorder dropout's random numbers.
                if hasattr(module, "running_mean") or "Dropout" in type(module).__name__:
                    module.eval()
            found = []
            for tokens in (self._tokens, other):
                seed_generators(0, _CPU)
                found.append(self._logits(self._regions, tokens)[:, :, :3])
                load_tensors(self._model, state)
            self._compare(
                found[0],
                found[1],
                "peeks at later tokens: the logits of a step change when a later token does. "
                "Use a causal mask, and no bidirectional layer",
            )

    def _ignores_its_batch(self) -> None:
        alone = self._logits(self._image(0), self._tokens[:1, :1])
        self._compare(
            self._logits(self._regions, self._tokens)[:1, :1],
            alone,
            "depends on its batch: a caption's logits change with the other captions beside it. "
            "Check that no sum, softmax or layer runs over the first dimension",
        )

    def _ignores_padding(self) -> None:
        self._compare(
            self._logits(self._regions, self._tokens)[:1, 1:, :3],
            self._logits(self._image(0), self._tokens[:1, 1:, :4]),
            "depends on padding: a caption's logits change with the number of steps after them",
        )
        regions, slots = self._regions, self._regions.features.shape[1]
        kept = -(-2 * slots // 3)
        real = torch.arange(slots) < torch.tensor([[slots], [kept], [slots]])
        assert regions.boxes is not None
        padded = Regions(regions.features * real[..., None], regions.boxes * real[..., None], real)
        # A model for a grid of one size may fail on fewer regions, and no harm is done if it never gets them.
        with suppress(*[] if self._sample.has_padding else [RuntimeError, ValueError, AssertionError]):
            self._compare(
                self._logits(padded, self._tokens)[1:2],
                self._logits(self._image(1, kept), self._tokens[1:2]),
                "depends on padding: an image's logits change with the number of padded regions. "
                "Leave out those where regions.mask is false, as regions.mean() does",
            )

    @torch.no_grad()
    def _decodes_as_it_trains(self) -> None:
        model, tokens = self._model, self._tokens
        forced, encoded = self._logits(self._regions, tokens), model.encode(self._regions)
        state = [part.repeat_interleave(2, 0) for part in model.begin(encoded)]
        swapped = torch.arange(2 * len(tokens)) ^ 1
        for position in range(tokens.shape[2] - 1):
            hidden, state = model.step(encoded, state, tokens[..., position], position)
            real = tokens[..., position + 1] != PAD
            self._compare(
                forced[:, :, position][real],
                model.output_layer(1)(hidden).view(*real.shape, -1)[real],
                f"decodes otherwise than it trains: at step {position + 1}, its logits are not those of the "
                "whole caption. Either it peeks at later tokens, or `step` leaves something out of the state",
            )
            # A beam reorders its hypotheses.
            tokens, forced, state = tokens.flip(1), forced.flip(1), [part[swapped] for part in state]

    def _trains(self, dtype: torch.dtype = torch.float32) -> None:
        model, parameters = self._model.train(), list(trained_parameters(self._model).values())
        regions = replace(self._regions, features=self._regions.features.to(dtype))
        losses = model.losses(
            regions, Sequences(self._tokens[:, :1] if self._declared.second_loss else self._tokens)
        )
        if len(losses) != 1 + bool(self._declared.second_loss):
            raise self._broken(f"gives {len(losses)} losses. Name a second one with second_loss=")
        if losses[-1] < 0:
            raise self._broken("gives a negative loss, which GradNorm cannot balance. Add a constant")
        gradients = (
            GradNorm(1.0, 0.01, _CPU).gradients(losses, parameters)[0]
            if len(losses) > 1
            else torch.autograd.grad(losses[0], parameters, allow_unused=True)
        )
        if any(each is not None and each.is_sparse for each in gradients):
            raise self._broken("has sparse gradients. Build its embeddings with sparse=False")
        if not all(each is None or each.isfinite().all() for each in (*losses, *gradients)):
            raise self._broken(f"gives a loss or a gradient that is not finite, in {dtype}")

    def _survives_saving(self) -> None:
        model, loaded = self._model, self._built(seed=1).eval()
        load_tensors(loaded, trained_parameters(model) | frozen_parameters(model) | self._side_state.copy())
        self._compare(
            self._logits(self._regions, self._tokens),
            self._logits(self._regions, self._tokens, loaded),
            "changes when it is saved and loaded. Keep layers in an nn.ModuleList, and any other random or "
            "changing value in a buffer",
        )

    def _trains_in_bf16(self) -> None:
        place(self._model, _CPU, torch.bfloat16)
        try:
            with blaming(self._declared.place):
                self._trains(torch.bfloat16)
        except PluginError as error:
            cause = str(error).rstrip(".")
            raise PluginError(
                f"{cause}. It works in fp32, so you can also set train.precision to fp32."
            ) from error

    def _built(self, seed: int) -> Captioner:
        self._declared.load()
        seed_generators(seed, _CPU)
        return build_model(self._declared, self._settings, self._vocabulary, self._sample.feature_width)

    def _drawn_tokens(self) -> Tensor:
        lengths = torch.tensor(_LENGTHS)[..., None]
        steps = torch.arange(int(lengths.max()) + 1)
        tokens = torch.randint(len(SPECIALS), len(self._vocabulary), (*lengths.shape[:2], len(steps)))
        return tokens.where(steps > 0, START).where(steps != lengths, END).where(steps <= lengths, PAD)

    def _image(self, image: int, slots: int | None = None) -> Regions:
        regions = self._regions
        assert regions.boxes is not None
        return Regions(regions.features[None, image, :slots], regions.boxes[None, image, :slots], None)

    @torch.no_grad()
    def _logits(self, regions: Regions, tokens: Tensor, model: Captioner | None = None) -> Tensor:
        """[images, sequences, steps, vocabulary], zero at padding."""
        model, sequences = model or self._model, Sequences(tokens)
        hidden, rows = model.teacher_force(model.encode(regions), sequences)
        return rows.spread(model.output_layer(1)(hidden)).view(*sequences.shape, -1)

    def _compare(self, first: Tensor, second: Tensor, fault: str) -> None:
        first, second = first.log_softmax(-1).clamp(min=-1e3), second.log_softmax(-1).clamp(min=-1e3)
        spread = (first.amax(-1) - first.median(-1).values).max()
        if not (first - second).abs().max() <= _ROUNDING * spread + 1e-5:
            raise self._broken(fault)

    def _broken(self, fault: str) -> PluginError:
        return PluginError(f"{self._declared.place}: the model {self._declared.name} {fault}.")
