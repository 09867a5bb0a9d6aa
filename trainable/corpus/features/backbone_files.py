"""Which files make up a backbone, in a folder or in the hub's cache. Found without importing transformers."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from trainable.errors import InputError

_CONFIG, _WEIGHTS, _SHARDS = "config.json", "model.safetensors", "model.safetensors.index.json"
_PROCESSORS = ("preprocessor_config.json", "processor_config.json")


def locate(name: str, commit: str | None) -> tuple[Path, str | None]:
    """The model's folder, and its commit if it is from the hub. A cached model needs no network."""
    if Path(name).is_dir():
        return Path(name), None
    if name.startswith((".", "/", "~")):
        raise unloadable(name, "there is no such folder.")
    try:
        folder = _cached(name, commit) or _download(name, commit)
    except Exception as error:  # the hub's client has no one class for its failures
        raise unloadable(f"{name} at commit {commit}" if commit else name, error) from error
    return folder, folder.name


def model_files(name: str, folder: Path) -> list[Path]:
    """Those that transformers reads. A README or a tokeniser beside them does not count."""
    processors = [file for file in _PROCESSORS if (folder / file).is_file()]
    try:
        if not processors and not is_timm(read_object(folder / _CONFIG)):
            processors = [_PROCESSORS[0]]
        files = [folder / file for file in (_CONFIG, *_weights(folder), *processors)]
    except (OSError, ValueError) as error:
        raise unloadable(name, error) from error
    for file in files:
        if not file.is_file():
            raise unloadable(name, f"{file} is missing.")
    return files


def is_timm(config: dict[str, Any]) -> bool:
    """Such a model's config.json also says how to prepare the pixels."""
    return isinstance(config.get("pretrained_cfg"), dict)


def unloadable(name: str, cause: object) -> InputError:
    first_line = str(cause).strip().partition("\n")[0] or type(cause).__name__
    return InputError(
        f"The backbone {name} cannot be loaded. Give the hub name or the folder of a vision model of "
        f"transformers or timm, with {_WEIGHTS}. Cause: {first_line}"
    )


def check_grid_side(name: str, side: int, own_side: int) -> None:
    if side > own_side:
        raise InputError(
            f"data.grid_side is {side}, but {name} gives a grid of side {own_side}. Give at most that."
        )


def _weights(folder: Path) -> list[str]:
    is_sharded = (folder / _SHARDS).is_file() and not (folder / _WEIGHTS).is_file()
    first = str(
        read_object(folder / _CONFIG).get("transformers_weights") or (_SHARDS if is_sharded else _WEIGHTS)
    )
    if not first.endswith(".json"):
        return [first]
    shards = read_object(folder / first).get("weight_map")
    if not isinstance(shards, dict):
        raise ValueError(f"{folder / first} lists no weights.")
    return [first, *sorted(set(map(str, shards.values())))]


def read_object(file: Path) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(content := json.loads(file.read_bytes()), dict):
            return content
    raise ValueError(f"{file} holds no JSON object.")


def _cached(name: str, commit: str | None) -> Path | None:
    """None also after a download that was cut short."""
    from huggingface_hub import try_to_load_from_cache

    config = try_to_load_from_cache(name, _CONFIG, revision=commit)
    if isinstance(config, str):
        with suppress(InputError):
            model_files(name, Path(config).parent)
            return Path(config).parent
    return None


def _download(name: str, commit: str | None) -> Path:
    """Not left to transformers, which would ask a public service to convert a model without safetensors."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import (
        are_progress_bars_disabled,
        disable_progress_bars,
        enable_progress_bars,
    )

    wanted = [_CONFIG, *_PROCESSORS, _SHARDS, "model*.safetensors"]
    had_bars = not are_progress_bars_disabled()
    disable_progress_bars()
    try:
        return Path(snapshot_download(name, revision=commit, allow_patterns=wanted))
    finally:
        if had_bars:
            enable_progress_bars()
