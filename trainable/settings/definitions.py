"""Every trial setting, defined once: its type, default, bounds, meaning, stage and when it counts.

A setting added later must default to None, meaning the behaviour before it. None is not hashed, so the
keys of stored results stay as they are.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

Stage = Literal["train", "self_critical", "decode"]
STAGES: tuple[Stage, ...] = ("train", "self_critical", "decode")
REPLICATE_AXES = ("heldout", "seed")
_SPELLINGS = {"interleaved": "interleave", "weighted": "weight", "words": "word", "ciderd": "cider"}


@dataclass(frozen=True)
class When:
    """The cells that use a setting. The others drop it before hashing."""

    text: str
    holds: Callable[["Settings"], bool]


def plain_word(value: Any) -> Any:
    if value is None or value is False:
        return "none"
    if not isinstance(value, str):
        return value
    plain = re.sub(r"[-_ ]", "", value.lower())
    return _SPELLINGS.get(plain, plain)


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("Input should be a number")
    if isinstance(value, str) and (thousands := re.fullmatch(r"(\d+(?:\.\d+)?)[kK]", value.strip())):
        return round(float(thousands[1]) * 1000)
    return value


def _vocab(value: Any) -> Any:
    return "word" if plain_word(value) == "word" else _number(value)


def _heldout(value: Any) -> Any:
    if value is False or str(value).lower() == "none":
        return None
    return f"heldout_{value}" if str(value).isdigit() else value


Word, Number = BeforeValidator(plain_word), BeforeValidator(_number)
Count = Annotated[int, Field(ge=1, le=1_000_000), Number]
Width = Annotated[int, Field(ge=2, le=16_384), Number]
SmallCount = Annotated[int, Field(ge=1, le=1_000), Number]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False), Number]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False), Number]
Share = Annotated[float, Field(ge=0, lt=1), Number]

BY_MODEL = When("the model declares it", lambda s: False)  # a cell that uses one was given a value for it
PLANNED = When("planning is not standard", lambda s: s.planning != "standard")
WORDS = When("vocab is word", lambda s: s.uses("vocab") and s.vocab == "word")
SUBWORDS = When("vocab is a number", lambda s: s.vocab != "word")
WARMED_UP = When("train.schedule is warmup", lambda s: s.train_schedule == "warmup")
SELF_CRITICAL = When("self_critical is not none", lambda s: s.self_critical != "none")
SAMPLED = When("self_critical is greedy or mean", lambda s: s.self_critical in ("greedy", "mean"))
GATES = ("model", "planning", "vocab", "train.schedule", "self_critical")  # all that these conditions read


def _setting(name: str, default: Any, meaning: str) -> Any:
    return Field(default, alias=name, description=meaning)


class Settings(BaseModel):
    """One cell. `cells.resolve` makes it, checks the names in it, and supplies its model's defaults.

    The extra values are the settings of a user's own model, such as `gru.width`.
    """

    model_config = ConfigDict(frozen=True, extra="allow")

    # fmt: off

    model: str = _setting(
        "model", ..., "The captioner.")
    size: Annotated[Literal["paper", "small", "tiny"], Word] = _setting(
        "size", "paper", "Chooses the defaults of the other settings.")
    planning: Annotated[Literal["standard", "sequential", "interleave", "multitask"], Word] = _setting(
        "planning", "standard", "Where a caption's tags go in the training sequence.")
    tags: Annotated[str, PLANNED] = _setting(
        "tags", "pos", "The tag set.")
    vocab: Annotated[Literal["word"] | Count, BeforeValidator(_vocab), BY_MODEL] = _setting(
        "vocab", "word", "Whole words, or this many SentencePiece pieces.")
    segmenter: Annotated[Literal["unigram", "bpe"], Word, SUBWORDS] = _setting(
        "segmenter", "unigram", "SentencePiece's algorithm.")
    heldout: Annotated[str | None, BeforeValidator(_heldout)] = _setting(
        "heldout", None, "Concept pairs kept out of training: 1 to 4, or a name from data.pairs.")
    seed: Annotated[int, Field(ge=0, lt=2**32), Number] = _setting(
        "seed", 0, "Seeds the weights, the order of examples and dropout.")

    words_max: Annotated[Count, WORDS] = _setting(
        "words.max", 10_000, "Keep at most this many of the commonest training words.")
    words_min_count: Annotated[Count, WORDS] = _setting(
        "words.min_count", 1, "Keep only words seen this often in training.")
    text_max_words: SmallCount = _setting(
        "text.max_words", 20, "The longest generated caption, in words.")
    text_truncate: bool = _setting(
        "text.truncate", False, "Also cut training captions to text.max_words.")
    regions_max: SmallCount | None = _setting(
        "regions.max", None, "Read only this many regions of an image.")

    net_width: Annotated[Width, BY_MODEL] = _setting(
        "net.width", 1000, "Width of the LSTMs or of the transformer.")
    net_embedding: Annotated[Width, BY_MODEL] = _setting(
        "net.embedding", 1000, "Width of token embeddings.")
    net_attention: Annotated[Width, BY_MODEL] = _setting(
        "net.attention", 512, "Width of additive attention.")
    net_joint: Annotated[Width, BY_MODEL] = _setting(
        "net.joint", 1024, "Width of the space shared by images and sentences.")
    net_layers: Annotated[SmallCount, BY_MODEL] = _setting(
        "net.layers", 3, "Layers in the encoder, and in the decoder.")
    net_heads: Annotated[SmallCount, BY_MODEL] = _setting(
        "net.heads", 8, "Attention heads.")
    net_feedforward: Annotated[Width, BY_MODEL] = _setting(
        "net.feedforward", 2048, "Hidden width of feed-forward sublayers.")
    net_memory: Annotated[SmallCount, BY_MODEL] = _setting(
        "net.memory", 40, "Memory slots in each encoder layer.")
    net_dropout: Annotated[Share, BY_MODEL] = _setting(
        "net.dropout", 0.0, "Dropout; in the LSTM models, of embeddings and the last hidden layer.")
    net_region_dropout: Annotated[Share, BY_MODEL] = _setting(
        "net.region_dropout", 0.1, "Dropout of projected regions.")
    pooling: Annotated[Literal["last", "mean", "weight"], Word, BY_MODEL] = _setting(
        "pooling", "weight", "How a sentence's states become its vector.")
    ranking_margin: Annotated[Positive, BY_MODEL] = _setting(
        "ranking.margin", 0.2, "Margin of the ranking loss.")
    ranking_negatives: Annotated[Literal["hardest", "all"], Word, BY_MODEL] = _setting(
        "ranking.negatives", "hardest",
        "Rank against the mean of all negatives, or the hardest wherever its loss is under two margins.")
    gradnorm_alpha: Annotated[NonNegative, BY_MODEL] = _setting(
        "gradnorm.alpha", 2.5, "GradNorm's asymmetry.")
    gradnorm_lr: Annotated[Positive, BY_MODEL] = _setting(
        "gradnorm.lr", 0.01, "Learning rate of GradNorm's task weights.")

    train_batch_size: Count = _setting(
        "train.batch_size", 100, "Captions in a batch.")
    train_captions_per_image: Annotated[SmallCount, BY_MODEL] = _setting(
        "train.captions_per_image", 5, "Captions of one image that share a batch, and its encoding.")
    train_lr: Positive = _setting(
        "train.lr", 1e-4, "Adam's learning rate; under warm-up, its peak.")
    train_schedule: Annotated[Literal["constant", "warmup", "step"], Word] = _setting(
        "train.schedule", "constant", "warmup: linear rise, then 1/sqrt(step). step: × 0.8 every 3 epochs.")
    train_warmup_steps: Annotated[Count, WARMED_UP] = _setting(
        "train.warmup_steps", 10_000, "Steps until the peak rate.")
    train_beta2: Share = _setting(
        "train.beta2", 0.999, "Adam's second decay rate.")
    train_epsilon: Positive = _setting(
        "train.epsilon", 1e-8, "Adam's epsilon.")
    train_clip: Positive | None = _setting(
        "train.clip", None, "Clip each gradient value to this magnitude.")
    train_max_epochs: Count = _setting(
        "train.max_epochs", 120, "Stop after this many passes over the captions.")
    train_patience: Count = _setting(
        "train.patience", 5, "Stop after this many epochs without a better validation score.")
    train_metric: str = _setting(
        "train.metric", "bleu", "The greedy validation score that picks the best epoch.")
    train_precision: Annotated[Literal["auto", "bf16", "fp32"], Word] = _setting(
        "train.precision", "auto", "Of the arithmetic; weights stay fp32. auto: bf16 if the hardware has it.")

    self_critical: Annotated[Literal["none", "greedy", "mean", "beam"], Word, SELF_CRITICAL] = _setting(
        "self_critical", "none",
        "Go on to optimise a reward, against the greedy caption, the other samples' mean or the beam's mean.")
    self_critical_reward: Annotated[str | None, SELF_CRITICAL] = _setting(
        "self_critical.reward", None, "The metric that is rewarded. Without one, it is CIDEr-D.")
    self_critical_lr: Annotated[Positive, SELF_CRITICAL] = _setting(
        "self_critical.lr", 2e-5, "Adam's learning rate.")
    self_critical_schedule: Annotated[Literal["constant", "step"], Word, SELF_CRITICAL] = _setting(
        "self_critical.schedule", "constant", "step: × 0.8 every 3 epochs.")
    self_critical_beta2: Annotated[Share, SELF_CRITICAL] = _setting(
        "self_critical.beta2", 0.999, "Adam's second decay rate.")
    self_critical_images: Annotated[SmallCount, SELF_CRITICAL] = _setting(
        "self_critical.images", 10, "Images in a batch.")
    self_critical_samples: Annotated[SmallCount, Field(ge=2), SELF_CRITICAL] = _setting(
        "self_critical.samples", 5, "Samples, or beam width, for each image.")
    self_critical_temperature: Annotated[Positive | None, SAMPLED] = _setting(
        "self_critical.temperature", None, "Divides the logits of samples. Below 1, they are nearer greedy.")
    self_critical_max_epochs: Annotated[Count, SELF_CRITICAL] = _setting(
        "self_critical.max_epochs", 30, "Stop after this many passes over the images.")
    self_critical_metric: Annotated[str, SELF_CRITICAL] = _setting(
        "self_critical.metric", "cider", "The score that picks the best epoch. It follows the reward.")

    decode_beam: SmallCount = _setting(
        "decode.beam", 100, "Beam width.")
    decode_n_best: SmallCount = _setting(
        "decode.n_best", 5, "Distinct captions kept for each image.")
    decode_rerank: Annotated[bool, BY_MODEL] = _setting(
        "decode.rerank", True, "Order the beam by similarity to the image.")

    # fmt: on

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.uses("net.heads") and self.net_width % self.net_heads:
            raise ValueError(f"net.heads ({self.net_heads}) must divide net.width ({self.net_width})")
        return self

    @cached_property
    def used(self) -> dict[str, Any]:
        """The settings that count in this cell, by their dotted names: what is hashed and stored."""
        values = vars(self)
        shared = {name: values[attribute] for name, (attribute, _) in DEFINITIONS.items() if self.uses(name)}
        return {name: value for name, value in (shared | self.own).items() if value is not None}

    @property
    def own(self) -> dict[str, Any]:
        return self.model_extra or {}

    @property
    def tag_set(self) -> str | None:
        return self.tags if PLANNED.holds(self) else None

    def uses(self, name: str) -> bool:
        if name not in DEFINITIONS:
            return name.startswith(f"{self.model}.")
        attribute, when = DEFINITIONS[name]
        return attribute in self.model_fields_set if when is BY_MODEL else when is None or when.holds(self)

    def of_stage(self, stage: Stage) -> dict[str, Any]:
        return {name: value for name, value in self.used.items() if stage_of(name) == stage}


# Dotted name -> (attribute, condition)
DEFINITIONS: dict[str, tuple[str, When | None]] = {
    str(field.alias): (attribute, next((item for item in field.metadata if isinstance(item, When)), None))
    for attribute, field in Settings.model_fields.items()
}
MODEL_SETTINGS = tuple(name for name, (_, when) in DEFINITIONS.items() if when is BY_MODEL)


@cache
def stage_of(name: str) -> Stage:
    return next((stage for stage in STAGES if name.split(".")[0] == stage), "train")


def restore(stored: Mapping[str, Any]) -> Settings:
    """The cell whose `used` settings these are. No recipe applies: what is absent was unused, or None."""
    return Settings.model_validate(stored)
