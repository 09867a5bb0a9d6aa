"""Other nodes get Stanza's models through the store."""

import shutil
from pathlib import Path

from trainable.store import Store
from trainable.syntax.annotators import model_files
from trainable.workspace.digests import digest_files
from trainable.workspace.folders import ensure_folder
from trainable.workspace.paths import PARSERS


def ship(store: Store, model: str, given: Path | None, language: str) -> str:
    """Where the store holds a copy of the folder, with only the files of the `parser` or the `ccg` tagger."""
    folder = given or model_files.released_folder()
    models = (
        model_files.parser_files(folder, language) if model == "parser" else model_files.tagger_files(folder)
    )
    files = [folder / "resources.json", *models]

    def copy(target: Path) -> None:
        for file in files:
            (target / file.relative_to(folder)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, target / file.relative_to(folder))

    stored = f"{PARSERS}/{digest_files(files)}"
    ensure_folder(store, stored, copy)
    return stored
