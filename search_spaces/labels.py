"""Names a trial by only the settings that its sweep varies."""

from collections.abc import Mapping, Sequence
from typing import Any

# Their values need no introduction.
_SELF_EXPLAINING = ("model", "size", "planning", "tags", "segmenter", "heldout")


def label(settings: Mapping[str, Any], names: Sequence[str]) -> str:
    words = [_word(name, settings[name]) for name in names if name in settings]
    return " ".join(words) or str(settings["model"])


def _word(name: str, value: Any) -> str:
    if value is None:
        return f"{name}=?"
    text = f"{value:.3g}" if isinstance(value, float) else str(value)
    return text if name in _SELF_EXPLAINING else f"{name}={text}"
