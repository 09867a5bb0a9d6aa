"""Users' text and JSON files, with errors that name the line."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from trainable.errors import InputError

# A title such as "[draft] captions" does not make a table JSON.
_JSON_START = re.compile(r'\s*(\{\s*["\'}]|\[\s*[-\d"\'{\[\]])')


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Give the path of a file that can be read.") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: this is not UTF-8 text. Save the file as UTF-8.") from error


def is_json(path: Path, text: str) -> bool:
    return path.suffix.lower() == ".json" or _JSON_START.match(text) is not None


def parse_json(path: Path, text: str, object_hook: Callable[[dict[str, Any]], Any] | None = None) -> Any:
    try:
        return json.loads(text, object_hook=object_hook, strict=False)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {error.lineno}, column {error.colno}: this is not valid JSON ({error.msg}). "
            "Correct it, or download the file again if it was cut short."
        ) from error
    except (RecursionError, ValueError) as error:
        raise InputError(
            f"{path}: this JSON cannot be read ({error}). Check that it is the right file."
        ) from error
