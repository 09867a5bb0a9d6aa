"""Other nodes get Stanza's models through the store."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from trainable.store import Store
from trainable.workspace.digests import digest_files
from trainable.workspace.folders import ensure_folder
from trainable.workspace.paths import PARSERS


def ship(store: Store, folder: Path, models: Sequence[Path]) -> str:
    """Where the store holds a copy of `folder` with only these of its files."""
    files = [folder / "resources.json", *models]

    def copy(target: Path) -> None:
        for file in files:
            (target / file.relative_to(folder)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, target / file.relative_to(folder))

    stored = f"{PARSERS}/{digest_files(files)}"
    ensure_folder(store, stored, copy)
    return stored
