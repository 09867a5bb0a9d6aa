import re
from pathlib import Path

import jsonschema
import pytest

from search_spaces.file.loading import PRESETS
from search_spaces.file.yaml_file import read_yaml
from search_spaces.reference import generated_files, json_schema

ROOT = Path(__file__).parents[2]


def test_the_reference_and_the_schema_are_up_to_date():
    for name, content in generated_files().items():
        assert (ROOT / "docs" / name).read_text() == content, "run: python -m search_spaces.reference docs"


def test_the_schema_accepts_every_preset_and_example():
    for file in [*PRESETS.glob("*.yaml"), *ROOT.glob("examples/*.yaml")]:
        sweep, _ = read_yaml(file.read_text(), file.name)
        sweep.pop("on_demo", None)
        jsonschema.validate(sweep, json_schema())


@pytest.mark.parametrize(
    "sweep",
    [
        {"grid": {"modle": "m2"}},
        {"base": {"model": "lstm"}},
        {"base": {"train.lr": -1}},
        {"data": {"caption": "a"}},
    ],
)
def test_the_schema_rejects_mistakes(sweep):
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(sweep, json_schema())


def test_every_link_between_the_pages_leads_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
