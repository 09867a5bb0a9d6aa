"""Reads YAML into plain values, remembering the line of each, within limits."""

import datetime
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.constructor import DuplicateKeyError
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.scalarbool import ScalarBoolean

from trainable.errors import InputError

MAX_BYTES = 100_000
MAX_DEPTH = 20
MAX_ALIASES = 200
MAX_VALUES = 100_000  # with aliases expanded

_NO_TAGS = "YAML tags are not allowed in a sweep file."

Place = tuple[str | int, ...]


def read_yaml(text: str, origin: str) -> tuple[Any, dict[Place, int]]:
    """YAML 1.2, in which `1e-4` is a number and `no` is a word."""
    if len(text) > MAX_BYTES:
        raise InputError(f"{origin} is longer than {MAX_BYTES:,} characters, the limit for a sweep file.")
    lines: dict[Place, int] = {}
    try:
        _check_limits(text, origin)
        return _plain(YAML().load(text), (), lines, origin), lines
    except DuplicateKeyError as error:
        name = str(error.problem).partition(" with value")[0].removeprefix("found duplicate key ")
        line = error.problem_mark.line + 1
        raise InputError(f"{origin}, line {line}: the key {name} is repeated. Keep one.") from None
    except MarkedYAMLError as error:
        line = (error.problem_mark or error.context_mark).line + 1
        raise InputError(f"{origin}, line {line}: not valid YAML: {error.problem}.") from None
    except (YAMLError, ValueError, TypeError) as error:
        raise InputError(f"{origin} is not valid YAML: {str(error).splitlines()[0]}.") from None


def _check_limits(text: str, origin: str) -> None:
    depth = aliases = 0
    for event in YAML().parse(text):
        depth += isinstance(event, events.CollectionStartEvent) - isinstance(event, events.CollectionEndEvent)
        if getattr(event, "tag", None) and not str(event.tag).endswith((":str", ":int", ":float")):
            raise InputError(f"{origin}, line {event.start_mark.line + 1}: {_NO_TAGS}")
        aliases += isinstance(event, events.AliasEvent)
        if depth > MAX_DEPTH or aliases > MAX_ALIASES:
            limits = f"{MAX_DEPTH} levels of nesting or {MAX_ALIASES} aliases"
            raise InputError(f"{origin}, line {event.start_mark.line + 1}: past the limit of {limits}.")


def _plain(node: Any, place: Place, lines: dict[Place, int], origin: str) -> Any:
    if len(lines) > MAX_VALUES or len(place) > MAX_DEPTH:
        raise InputError(f"{origin}: its aliases expand past {MAX_VALUES:,} values or {MAX_DEPTH} levels.")
    if isinstance(node, dict | list):
        children = {}
        for key, child in node.items() if isinstance(node, dict) else enumerate(node):
            name = str(key) if isinstance(node, dict) else key
            # A key that was merged in has no line of its own.
            position = (getattr(getattr(node, "lc", None), "data", None) or {}).get(key)
            lines[*place, name] = position[0] + 1 if position else lines.get(place, 1)
            children[name] = _plain(child, (*place, name), lines, origin)
        return children if isinstance(node, dict) else list(children.values())
    if node is None or isinstance(node, bool | ScalarBoolean):
        return node if node is None else bool(node)
    for kind in (int, float, str):
        if isinstance(node, kind):
            return kind(node)
    if isinstance(node, datetime.date):
        return str(node)
    raise InputError(f"{origin}, line {lines.get(place, 1)}: {_NO_TAGS}")
