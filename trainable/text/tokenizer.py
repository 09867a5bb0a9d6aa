"""The one caption tokeniser, for training and for scoring."""

import re

_WORD = re.compile(r"\w+(?=n't)|n't|'(?:s|re|ve|ll|d|m)\b|\w+(?:[-/]\w+)*")


def tokenize(caption: str) -> list[str]:
    """Lower-case words without punctuation, clitics split off."""
    return _WORD.findall(caption.lower())
