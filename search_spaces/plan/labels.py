"""Names a trial by only the settings that set it apart."""

from collections.abc import Mapping, Sequence
from typing import Any

from trainable.settings.definitions import DEFINITIONS

# Their values need no introduction, which keeps names short.
SELF_EXPLAINING = ("model", "size", "planning", "tags", "segmenter", "heldout")
_SHORT_NAMES = {"gradnorm.alpha": "alpha"}


def differing(axes: Sequence[str], trials: Sequence[Mapping[str, Any]]) -> list[str]:
    """The axes that vary, then as many other settings as it takes to tell `trials` apart."""
    chosen = [axis for axis in dict.fromkeys(axes) if len({trial.get(axis) for trial in trials}) > 1]
    distinct = len({frozenset(trial.items()) for trial in trials})
    groups = [tuple(trial.get(name) for name in chosen) for trial in trials]
    for name in dict.fromkeys([*DEFINITIONS, *(name for trial in trials for name in trial)]):
        if len(set(groups)) == distinct:
            break
        finer = [(*group, trial.get(name)) for group, trial in zip(groups, trials, strict=True)]
        if len(set(finer)) > len(set(groups)):
            chosen.append(name)
            groups = finer
    return chosen


def label(settings: Mapping[str, Any], names: Sequence[str]) -> str:
    return " ".join(_word(name, settings[name]) for name in names if name in settings)


def _word(name: str, value: Any) -> str:
    if value is not None and (name in SELF_EXPLAINING or value == "word"):
        return str(value)
    text = "?" if value is None else f"{value:.4g}" if isinstance(value, float) else value
    return f"{_SHORT_NAMES.get(name, name)}={text}"
