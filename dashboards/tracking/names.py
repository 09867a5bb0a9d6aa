"""Names that MLflow accepts, and that tell runs apart."""

import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from search_spaces.plan.labels import label


def run_name(settings: Mapping[str, Any], names: Sequence[str]) -> str:
    return label(settings, [name for name in names if settings.get(name) is not None])[:240]


def with_data(name: str, data: Mapping[str, str], sections: Sequence[Mapping[str, str]]) -> str:
    """Ends `name` with those of its data parameters that are not the same in all `sections`."""
    words = []
    for key, value in sorted(data.items()):
        if any(section.get(key) != value for section in sections):
            others = [section[key].split("/") for section in sections if key in section]
            parts = value.split("/")  # the folders that all paths share say nothing
            shared = max(n for n in range(len(parts)) if all(other[:n] == parts[:n] for other in others))
            words.append(f"{key.removeprefix('data.')}={'/'.join(parts[shared:])}")
    return f"{name[:140]} [{' '.join(words)[:100]}]" if words else name


def without_data(name: str) -> str:
    return name.partition(" [")[0]


@cache
def metric_name(name: str) -> str:
    """MLflow refuses most punctuation, and any name that is not a normalised relative path."""
    parts = re.sub(r"[^\w./ -]", "_", name.replace("@", "_at_"))[:250].split("/")
    return "/".join(part.strip(". ") or "_" for part in parts)[:250]
