"""The identity of stored results."""

import hashlib
import json
import re
from typing import Any

KEY_LENGTH = 16
KEY_PATTERN = re.compile(f"[0-9a-f]{{{KEY_LENGTH}}}")


def key_of(*parts: Any) -> str:
    """Hash JSON values. Anything else raises, because a `repr` would make keys unstable."""
    text = json.dumps(parts, sort_keys=True, separators=(",", ":"), allow_nan=False)
    return hashlib.sha256(text.encode()).hexdigest()[:KEY_LENGTH]


def seed_of(*parts: Any) -> int:
    """A 32-bit seed that depends on nothing but `parts`."""
    return int(key_of(*parts)[:8], 16)
