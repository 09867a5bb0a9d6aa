"""`@capsweep.model`: what a model uses, needs and costs. Nothing here imports PyTorch."""

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from trainable.errors import InputError
from trainable.models.own_settings import OwnSetting, own_settings
from trainable.plugins.declaration import Declaration, checked_name, declare, declared_in
from trainable.settings.definitions import MODEL_SETTINGS, Settings
from trainable.settings.estimates import Weights
from trainable.settings.recipes import Recipes, recurrent_recipes

SIZES = ("paper", "small", "tiny")
TRANSFORMER_SETTINGS = (
    "net.width",
    "net.layers",
    "net.heads",
    "net.feedforward",
    "net.dropout",
    "net.region_dropout",
)
Network = TypeVar("Network")


@dataclass(frozen=True, kw_only=True)
class Model(Declaration):
    KIND = "model"

    uses: Sequence[str] = ()  # those of MODEL_SETTINGS that its network reads
    own: dict[str, OwnSetting] = field(default_factory=dict)  # by the constructor's parameter
    recipes: Recipes = field(default_factory=lambda: recurrent_recipes({}))
    needs_boxes: bool = False
    second_loss: str | None = None  # its name in learning curves
    tokenizer: Sequence[str] | None = None  # the own settings that choose it, if the model brings one
    base: str | None = None  # the built-in model that it is, or is a variant of
    weights: Weights | None = None
    revision: int = 1  # of the built-in equations and first weights

    @property
    def settings(self) -> set[str]:
        """All of MODEL_SETTINGS that count for it."""
        # A batch holds a second loss's negatives, which must not be the image's other captions.
        training = ["gradnorm.alpha", "gradnorm.lr"] if self.second_loss else ["train.captions_per_image"]
        return {*self.uses, *training, *["vocab"] * (self.tokenizer is None)}

    @property
    def ranks(self) -> bool:
        """Whether it is a `Ranker`."""
        return "decode.rerank" in self.uses

    def arguments(self, settings: Settings) -> dict[str, Any]:
        """The cell's value of each own setting, by the constructor's name for it."""
        return {name: settings.own.get(f"{self.name}.{name}") for name in self.own}

    def tokenizer_arguments(self, settings: Settings) -> dict[str, Any]:
        return {name: self.arguments(settings)[name] for name in self.tokenizer or ()}


def model(
    name: str,
    *,
    defaults: Mapping[str, Any] | None = None,
    recipes: Mapping[str, Mapping[str, Any]] | None = None,
    needs_boxes: bool = False,
    second_loss: str | None = None,
    uses: Sequence[str] = (),
    weights: Weights | None = None,
    revision: int | None = None,
) -> Callable[[Network], Network]:
    """Declare a network. A subclass of a declared one starts from all that its parent declares.

    `defaults` changes the default of any setting. `recipes` does so for one size, or for cells that have a
    `self_critical` stage. `uses` names the `net` settings that the network reads from its `settings`.
    """
    checked_name(name, "model")
    if unknown := set(recipes or ()) - {*SIZES, "self_critical"}:
        raise InputError(f"recipes: '{unknown.pop()}' is none of the sizes {', '.join(SIZES)}.")
    if unknown := set(uses) - set(MODEL_SETTINGS):
        raise InputError(f"uses: '{unknown.pop()}' is none of {', '.join(MODEL_SETTINGS)}.")

    def register(network: Network) -> Network:
        is_built_in = isinstance(network, str)
        start = Model(name=name, base=name, recipes={}) if is_built_in else _described(name, network)
        changed = {size: {**start.recipes.get(size, {}), **(defaults or {})} for size in SIZES}
        changed["self_critical"] = {
            setting: value
            for setting, value in start.recipes.get("self_critical", {}).items()
            if setting not in (defaults or {})
        }
        declare(
            replace(
                start,
                target=network,
                uses=(*start.uses, *uses),
                recipes={size: {**each, **(recipes or {}).get(size, {})} for size, each in changed.items()},
                needs_boxes=needs_boxes or start.needs_boxes,
                second_loss=second_loss or start.second_loss,
                weights=weights,
                revision=revision or start.revision,
            )
        )
        return network

    return register


def _described(name: str, network: Any) -> Model:
    """What follows from the class itself, and from its nearest declared ancestor."""
    classes = {f"{each.__module__}:{each.__name__}" for each in getattr(network, "__mro__", ())}
    if "torch.nn.modules.module:Module" not in classes:
        raise InputError(f"The model {name} must be a class that is derived from torch.nn.Module.")
    has_forward = any("forward" in vars(each) for each in network.__mro__ if each.__name__ != "Module")
    if has_forward == ("trainable.models.protocol:Captioner" in classes):
        raise InputError(
            f"The model {name} is a Captioner, whose forward is never called. Override encode, or "
            "teacher_force and step."
            if has_forward
            else f"The model {name} needs a method forward(self, regions, tokens)."
        )
    if has_forward and hasattr(network, "begin") != hasattr(network, "step"):
        raise InputError(f"To decode step by step, the model {name} needs both begin and step.")
    parent, own, tokenizer = _parent(network) or Model(name=name), own_settings(network), None
    if callable(getattr(network, "tokenizer", None)):
        tokenizer = list(inspect.signature(network.tokenizer).parameters)
        if unknown := set(tokenizer) - set(own):
            raise InputError(
                f"{name}.tokenizer takes '{unknown.pop()}'. It must be a static method whose parameters are "
                "settings of the model."
            )
    renamed = {f"{parent.name}.{setting}": f"{name}.{setting}" for setting in parent.own}
    return replace(
        parent,
        name=name,
        own=own,
        tokenizer=tokenizer,
        second_loss=parent.second_loss or ("second" if hasattr(network, "second_loss") else None),
        recipes={
            size: {renamed.get(setting, setting): value for setting, value in recipe.items()}
            for size, recipe in parent.recipes.items()
        },
    )


def _parent(network: type) -> Model | None:
    for ancestor in network.__mro__[1:]:
        module = ancestor.__module__
        for each in declared_in(Model, sys.modules.get(module), sys.modules.get(module.rpartition(".")[0])):
            if each.target in (ancestor, f"{module}:{ancestor.__name__}"):
                return each
    return None
