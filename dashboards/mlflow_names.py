"""Names that MLflow accepts."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from search_spaces.labels import label


def run_name(settings: Mapping[str, Any], names: Sequence[str]) -> str:
    return label(settings, [name for name in names if settings.get(name) is not None])[:240]


def metric_name(name: str) -> str:
    """MLflow refuses most punctuation, and any name that is not a normalised relative path."""
    parts = re.sub(r"[^\w./ -]", "_", name.replace("@", "_at_"))[:250].split("/")
    return "/".join(part.strip(". ") or "_" for part in parts)[:250]
