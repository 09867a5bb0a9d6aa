"""The `data` section of a sweep file."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from trainable.corpus.features.backbone import DEFAULT_BACKBONE, MAX_GRID_SIDE
from trainable.corpus.features.channels import Channels
from trainable.corpus.features.size_order import SizeOrder
from trainable.corpus.fields import Fields, Names, as_list
from trainable.metrics.inputs import MetricOptions
from trainable.registry.cells import checked
from trainable.settings.definitions import Number
from trainable.text.language import language_code


def _located(path: Path, info: ValidationInfo) -> Path:
    return Path((info.context or {}).get("folder", "."), path.expanduser()).absolute()


def _name_or_folder(name: str, info: ValidationInfo) -> str:
    folder = _located(Path(name), info)
    return str(folder) if folder.is_dir() or name.startswith((".", "/", "~")) else name


Located = Annotated[Path, AfterValidator(_located)]
Files = Annotated[tuple[Located, ...], BeforeValidator(as_list)]
LanguageCode = Annotated[str, AfterValidator(language_code)]
HubModel = Annotated[str, AfterValidator(_name_or_folder)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Demo(Section):
    images: int = Field(600, ge=20, le=200_000, description="Scenes to generate.")
    seed: int = Field(0, ge=0, description="Seeds the scenes and their captions.")


class Splits(Section):
    train: Files = Field((), description="Lists of the training images.")
    val: Files = Field((), description="Lists of the validation images.")
    test: Files = Field((), description="Lists of the test images.")


class EvaluationConfig(Section):
    """A further set of images that each trained model is tried on."""

    captions: Files = Field((), description="Its references. Without them, it is decoded and not scored.")
    fields: Fields = Field(Fields(), description="As data.fields.")
    language: LanguageCode | None = Field(None, description="Default: data.language.")
    list: Files = Field(
        (), description="Lists of its images. Default: all with captions, or all photographs."
    )
    split: Literal["train", "val", "test"] | None = Field(
        None, description="Only the images that its files put in this split."
    )
    images: Files = Field(
        (), description="Its photographs. Without these and features, those of `data` serve."
    )
    features: Located | None = Field(None, description="Its features, made as those of training were.")
    feature_ids: Located | None = Field(None, description="As data.feature_ids.")
    channels: Channels | None = Field(None, description="As data.channels.")
    boxes: Located | None = Field(None, description="As data.boxes.")
    size_order: SizeOrder | None = Field(None, description="As data.size_order.")
    test: bool = Field(False, description="Use it only under `--test`, like the test split.")

    @model_validator(mode="after")
    def _describes_its_own_features(self) -> Self:
        if not self.features and (self.feature_ids or self.channels or self.boxes or self.size_order):
            raise ValueError("feature_ids, channels, boxes and size_order describe the set's own features")
        return self


def _set_name(name: str) -> str:
    """It starts the names of columns and of MLflow's metrics."""
    if not re.fullmatch(r"[A-Za-z][\w-]{0,39}", name, re.ASCII):
        raise ValueError("a set's name starts with a letter, and has up to 40 letters, digits, - and _")
    if name.lower() in ("train", "val", "test", "best", "greedy", "cost", "study", "self_critical", "spice"):
        raise ValueError(f"the name '{name}' is taken by capsweep itself. Choose another")
    return name


class DataConfig(Section):
    """Paths are relative to the sweep file."""

    demo: Demo | None = Field(None, description="The built-in synthetic corpus.")
    captions: Files = Field((), description="JSON, JSON Lines, Parquet, tables, token files or folders.")
    fields: Fields = Field(Fields(), description="The captions' fields, where they are not recognised.")
    language: LanguageCode | None = Field(
        None, description="Of the captions, as a code such as de or zh. Default: English."
    )
    splits: Splits = Field(Splits(), description="Default: the captions file's own, or a seeded draw.")
    train_share: Annotated[float, Number] = Field(
        1.0, gt=0, le=1, description="Train on this share of the training images. Smaller shares are nested."
    )
    evaluations: dict[Annotated[str, AfterValidator(_set_name)], EvaluationConfig] = Field(
        {}, description="Name -> a further set of images that each model is tried on."
    )
    features: Located | None = Field(
        None, description="Bottom-up TSV, HDF5, safetensors, .npy or .npz: one file, or a folder."
    )
    feature_ids: Located | None = Field(None, description="Lists the image of each row of stacked features.")
    channels: Channels | None = Field(
        None, description="Whether the width is an array's `first` or `last` axis. Default: by its shape."
    )
    boxes: Located | None = Field(None, description="Boxes that are kept apart from the features.")
    size_order: SizeOrder | None = Field(
        None, description="Of `ID_size`: `height_width` or `width_height`. Default: by the boxes."
    )
    images: Located | tuple[Located, ...] | None = Field(
        None, description="One or several folders of photographs."
    )
    backbone: HubModel = Field(DEFAULT_BACKBONE, description="Extracts features from photographs.")
    grid_side: int | None = Field(
        None, ge=1, le=MAX_GRID_SIDE, description="Pool the backbone's grid to this side."
    )
    parser: Located | None = Field(None, description="A Stanza folder. Default: its released models.")
    ccg: Literal["depccg"] | Located | None = Field(
        None, union_mode="left_to_right", description="A folder from `capsweep fit-tagger`, or depccg."
    )
    annotations: Files = Field((), description="The captions, already annotated in CoNLL-U.")
    pairs: dict[str, Names] = Field({}, description="Your own held-out sets: name -> concept pairs.")
    synonyms: dict[str, Names] = Field({}, description="Word -> the lemmas that also count as it.")
    heldout_splits: dict[str, Located] = Field({}, description="Held-out set -> its published split file.")
    bertscore_model: HubModel = Field(MetricOptions.bertscore_model, description="BERTScore's encoder.")

    @model_validator(mode="before")
    @classmethod
    def _demo_by_name(cls, value: Any) -> Any:
        if value == "demo":
            return {"demo": {}}
        if isinstance(value, dict) and "demo" in value and value["demo"] in (None, True):
            return value | {"demo": {}}
        return value

    @field_validator("pairs", "heldout_splits", mode="before")
    @classmethod
    def _set_names(cls, sets: Any) -> Any:
        return (
            {checked("heldout", name): item for name, item in sets.items()}
            if isinstance(sets, dict)
            else sets
        )

    @field_validator("images", mode="wrap")
    @classmethod
    def _one_folder_alone(cls, value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        """A list of one folder is stored as that folder."""
        names = [] if value is None else as_list(value)
        if not all(isinstance(name, str | Path) for name in names):
            raise ValueError("give the path of a folder, or a list of such paths")
        folders = tuple(dict.fromkeys(validate(names)))
        return folders if len(folders) > 1 else next(iter(folders), None)

    @property
    def image_folders(self) -> tuple[Path, ...]:
        return tuple(as_list(self.images or ()))

    @model_validator(mode="after")
    def _one_corpus(self, info: ValidationInfo) -> Self:
        if (info.context or {}).get("is_partial"):  # the grid completes it
            return self
        if self.demo and (self.captions or self.features or self.images):
            raise ValueError("the demo corpus brings its own captions and features")
        stated = [name for name in ("feature_ids", "channels", "size_order") if getattr(self, name)]
        if stated and not self.features and (self.demo or self.images):
            raise ValueError(f"{stated[0]} describes data.features, which is not set")
        return self
