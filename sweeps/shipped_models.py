"""Other nodes get Stanza's models through the store."""

import shutil
from pathlib import Path

from trainable.digests import digest_files
from trainable.store import Store
from trainable.syntax import model_files


def ship(store: Store, folder: Path, is_parser: bool) -> str:
    """Where the store holds a copy of the parser or the tagger in `folder`."""
    models = model_files.parser_files(folder) if is_parser else model_files.tagger_files(folder)
    files = [folder / "resources.json", *models]

    def copy(target: Path) -> None:
        for file in files:
            (target / file.relative_to(folder)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, target / file.relative_to(folder))

    stored = f"prepared/parsers/{digest_files(files)}"
    if not store.has_folder(stored):
        store.ensure_folder(stored, copy)
    return stored
