"""Which field of a record names the image, and which hold its captions, its file and its split."""

import re
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from trainable.errors import InputError

# In lower case without spaces or punctuation, the most telling first.
_IDS = ("imageid", "cocoid", "imgid", "photoid")
FILES = (
    "filename", "imagename", "imagefile", "imagefilename", "imagepath", "filepath",
    "image", "images", "img", "file", "path", "photo",
)  # fmt: skip
_CAPTIONS = (
    "caption", "captions", "captiontext", "sentence", "comment", "raw", "text", "description",
    "sentences", "sentencesraw", "captionstr", "references",
    "prediction", "pred", "predictedcaption", "generatedcaption", "generatedtext", "hypothesis",
)  # fmt: skip
_FLAGS = ("isrejected", "isprecanned")  # VizWiz's, whose own scorer leaves these captions out
ROW_FIELD = re.compile(r".*(row(id|no|num|number)?|index|idx|position|offset)|pos|i")
SPLIT_NAMES = {
    **dict.fromkeys(["train", "training", "restval"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
HOW_TO_NAME = (
    "Name the fields under data.fields, or with --fields or --result-fields, as in image=url,caption=alt. "
    "In a table without a header, give the columns' numbers."
)


def as_list(value: Any) -> Any:
    """A single value stands for a list of one."""
    return value if isinstance(value, list | tuple) else [value]


Names = Annotated[tuple[str, ...], BeforeValidator(as_list)]


class Roles(NamedTuple):
    image: str  # empty, as the next two may be, if no field has the role
    file: str
    split: str
    captions: list[str]
    flags: list[str]


class Fields(BaseModel):
    """Names that replace the recognised ones. In a table without a header, columns are numbered from 1."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)
    image: Names = Field((), description="The field with the image's id or file name.")
    caption: Names = Field((), description="The field, or fields, with one caption or a list of them.")
    file: Names = Field((), description="The field with the file name, where the image has an id as well.")
    split: Names = Field((), description="The field that says train, val or test.")

    @classmethod
    def parse(cls, text: str) -> Self:
        """From the command line's form, such as `image=url,caption=short,caption=long`."""
        named: dict[str, list[str]] = {}
        for role, _, name in (item.partition("=") for item in text.split(",") if item.strip()):
            if plain(role) not in cls.model_fields or not name.strip():
                raise InputError(f"{text!r} names no fields. Write image=, caption=, file= or split=NAME.")
            named.setdefault(plain(role), []).append(name.strip())
        return cls.model_validate(named)

    def for_lists(self) -> "Fields":
        """A list of images need not have the fields of the captions, so the recognised ones come next."""
        usual = {"image": (*_IDS, *self.file, *FILES, "id"), "file": FILES, "split": ("split",)}
        return Fields(**{role: named + usual[role] for role, named in self if named and role in usual})

    def roles(self, names: Sequence[str], is_table: bool = True) -> Roles:
        def matching(wanted: Sequence[str]) -> list[str]:
            return [name for each in map(plain, wanted) for name in names if plain(name) == each] or [""]

        file = matching(self.file or FILES)[0]
        image = matching(self.image or [*_IDS, *(self.file or FILES), "id"])[0]
        stems = [plain(name).rstrip("0123456789") for name in names]  # caption_1, caption_2
        best = next((stem for stem in _CAPTIONS if stem in stems), None)
        numbered = [name for name, stem in zip(names, stems, strict=True) if stem == best]
        if not is_table:  # there, a caption2 beside a caption is often a translation
            numbered = [name for name in numbered if plain(name) == best] or numbered
        captions = list(filter(None, matching(self.caption))) if self.caption else numbered
        split, flags = matching(self.split or ["split"])[0], list(filter(None, matching(_FLAGS)))
        return Roles(image, "" if file == image else file, split, captions, flags)


RECOGNISED = Fields()


def plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())
