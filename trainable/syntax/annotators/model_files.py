"""Which files make up a Stanza or depccg model. Found without importing either, for `plan`'s sake."""

import json
import os
import runpy
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from trainable.errors import InputError
from trainable.text.language import ENGLISH

PARSER_PROCESSORS = ("pos", "lemma", "depparse")
TAGGER_PROCESSORS = ("pos",)

GET_PARSER = (
    "Download Stanza's models with `python -c \"import stanza; stanza.download('{}')\"`, "
    "or set data.parser to a Stanza model folder."
)
GET_TAGGER = "Fit a tagger with `capsweep fit-tagger CORPUS FOLDER` and set data.ccg to that folder."
GET_DEPCCG = "Run `pip install 'depccg>=3'` and `depccg_en download`."


def released_folder() -> Path:
    """Where `stanza.download` puts its models."""
    if chosen := os.environ.get("STANZA_RESOURCES_DIR"):
        return Path(chosen)
    spec = find_spec("stanza")
    if spec is None or spec.origin is None:
        raise InputError(f"Stanza is not installed. Run `pip install stanza`. {GET_PARSER.format(ENGLISH)}")
    from platformdirs import user_cache_dir

    version = runpy.run_path(str(Path(spec.origin).with_name("_version.py")))["__resources_version__"]
    return Path(user_cache_dir("stanza", "StanfordNLP", version)) / "resources"


def parser_files(folder: Path | None, language: str = ENGLISH) -> list[Path]:
    return _stanza_files(
        folder or released_folder(), PARSER_PROCESSORS, GET_PARSER.format(language), language
    )


def tagger_files(folder: Path) -> list[Path]:
    return _stanza_files(folder, TAGGER_PROCESSORS, GET_TAGGER)


def depccg_folder() -> Path:
    """The ELMo model, which the planning paper used, if it has been downloaded; else the basic one."""
    if find_spec("depccg") is None:
        raise InputError(f"data.ccg is depccg, which is not installed. {GET_DEPCCG}")
    home = Path(os.environ.get("DEPCCG_HOME", "~/.cache/depccg")).expanduser()
    for folder in (home / "lstm_parser_elmo", home / "tri_headfirst"):
        if (folder / "tagger_model.pt").is_file() or (folder / "weights.th").is_file():
            return folder
    raise InputError(f"data.ccg is depccg, but {home} holds no English model. Run `depccg_en download`.")


def depccg_files() -> list[Path]:
    return sorted(file for file in depccg_folder().rglob("[!.]*") if file.is_file())


def _stanza_files(
    folder: Path, processors: Sequence[str], remedy: str, language: str = ENGLISH
) -> list[Path]:
    """The default model of each processor, then the vectors and language models that it depends on."""
    listing = folder / "resources.json"
    if not listing.is_file():
        raise InputError(f"There is no Stanza model in {folder}: it has no resources.json. {remedy}")
    files = []
    try:
        languages = json.loads(listing.read_text(encoding="utf-8"))
        name = languages[language].get("alias", language)
        for processor in processors:
            if (package := languages[name]["packages"]["default"][processor]) == "identity":
                continue  # the lemmatizer of a language without inflection, which has no file
            files.append(folder / name / processor / f"{package}.pt")
            for needed in languages[name][processor][package].get("dependencies", []):
                files.append(folder / name / needed["model"] / f"{needed['package']}.pt")
    except (OSError, ValueError) as error:
        raise InputError(f"{listing} cannot be read: {error}. {remedy}") from error
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{listing} does not list default models of the language {language} for "
            f"{', '.join(processors)}. {remedy}"
        ) from error
    for file in files:
        if not file.is_file():
            raise InputError(f"The Stanza model {file} is missing. {remedy}")
    return files
