"""Keeps the passwords in URIs out of messages and stored results."""

import re


def without_password(text: str) -> str:
    """Drop the user and the password of every URI in `text`."""
    return re.sub(r"://\S*@", "://", text)


def without_credentials(text: str) -> str:
    """Drop each URI's query too, which may hold a token."""
    return re.sub(r"(://[^\s?]*)\?[^\s'\"]*", r"\1", without_password(text))
