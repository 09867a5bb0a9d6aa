"""The `data` section of a sweep file."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from trainable.corpus.features.backbone import DEFAULT_BACKBONE, MAX_GRID_SIDE
from trainable.metrics.inputs import MetricOptions
from trainable.registry.cells import checked


def as_list(value: Any) -> Any:
    """A single value stands for a list of one."""
    return value if isinstance(value, list | tuple) else [value]


def _located(path: Path, info: ValidationInfo) -> Path:
    return Path((info.context or {}).get("folder", "."), path.expanduser()).absolute()


def _name_or_folder(name: str, info: ValidationInfo) -> str:
    folder = _located(Path(name), info)
    return str(folder) if folder.is_dir() or name.startswith((".", "/", "~")) else name


Located = Annotated[Path, AfterValidator(_located)]
Files = Annotated[tuple[Located, ...], BeforeValidator(as_list)]
Names = Annotated[tuple[str, ...], BeforeValidator(as_list)]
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


class DataConfig(Section):
    """Paths are relative to the sweep file."""

    demo: Demo | None = Field(None, description="The built-in synthetic corpus.")
    captions: Files = Field((), description="COCO or Karpathy JSON, Flickr token files, CSV or TSV.")
    splits: Splits = Field(Splits(), description="Default: the captions file's own, or a seeded draw.")
    features: Located | None = Field(None, description="Bottom-up TSV, HDF5, or a folder of .npy or .npz.")
    boxes: Located | None = Field(None, description="Boxes that are kept apart from the features.")
    images: Located | None = Field(None, description="A folder of photographs.")
    backbone: HubModel = Field(DEFAULT_BACKBONE, description="Extracts features from photographs.")
    grid_side: int | None = Field(
        None, ge=1, le=MAX_GRID_SIDE, description="Pool the backbone's grid to this side."
    )
    parser: Located | None = Field(None, description="A Stanza folder. Default: its released English models.")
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

    @model_validator(mode="after")
    def _one_corpus(self) -> Self:
        if self.demo and (self.captions or self.features or self.images):
            raise ValueError("the demo corpus brings its own captions and features")
        return self
