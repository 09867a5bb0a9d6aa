"""Wording for a value that is refused."""

import difflib
from collections.abc import Iterable

from pydantic import ValidationError

_LEAST_LIKENESS = 0.7


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that names a valid key, if one is near."""
    by_spelling = {key.lower(): key for key in sorted(known, key=lambda key: "train." not in key)}
    name = name.lower().replace("-", "_")
    near = [key for key in by_spelling if key.endswith(f".{name}") or key.replace(".", "_") == name]
    near = near or difflib.get_close_matches(name, by_spelling, n=1, cutoff=_LEAST_LIKENESS)
    return f" The nearest is '{by_spelling[near[0]]}'." if near else ""


def reason(error: ValidationError) -> str:
    messages = (problem["msg"].removeprefix("Value error, ") for problem in error.errors())
    return ", or ".join(dict.fromkeys(message.replace("Input should", "it should") for message in messages))
