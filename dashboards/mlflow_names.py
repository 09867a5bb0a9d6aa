"""Names of runs and metrics, and text that is safe to show on a shared server."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from trainable.config import DEFINITIONS

# Their values need no label, which keeps names within MLflow's narrow column.
_SELF_EXPLAINING = ("model", "size", "planning", "tags", "segmenter", "heldout")
_LABELS = {"gradnorm.alpha": "alpha"}


def differing(axes: Sequence[str], trials: Sequence[Mapping[str, Any]]) -> list[str]:
    """The axes that vary, then as many other settings as it takes to tell `trials` apart."""
    chosen = [axis for axis in dict.fromkeys(axes) if len({trial.get(axis) for trial in trials}) > 1]
    distinct = len({frozenset(trial.items()) for trial in trials})
    groups = [tuple(trial.get(name) for name in chosen) for trial in trials]
    for name in DEFINITIONS:
        if len(set(groups)) == distinct:
            break
        finer = [(*group, trial.get(name)) for group, trial in zip(groups, trials, strict=True)]
        if len(set(finer)) > len(set(groups)):
            chosen.append(name)
            groups = finer
    return chosen


def run_name(settings: Mapping[str, Any], names: Sequence[str]) -> str:
    words = [_word(name, settings[name]) for name in names if settings.get(name) is not None]
    return " ".join(words)[:240]


def _word(name: str, value: Any) -> str:
    if name in _SELF_EXPLAINING or value == "word":
        return str(value)
    return f"{_LABELS.get(name, name)}={f'{value:.4g}' if isinstance(value, float) else value}"


def metric_name(name: str) -> str:
    """MLflow refuses most punctuation, and any name that is not a normalised relative path."""
    parts = re.sub(r"[^\w./ -]", "_", name.replace("@", "_at_"))[:250].split("/")
    return "/".join(part.strip(". ") or "_" for part in parts)[:250]


def without_credentials(text: str) -> str:
    """Drop the user, the password and the query of every URI in `text`."""
    return re.sub(r"(://[^\s?]*)\?[^\s'\"]*", r"\1", re.sub(r"://\S*@", "://", text))
