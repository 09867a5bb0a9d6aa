"""The errors that a user is expected to read."""


class InputError(Exception):
    """Something that the user supplied cannot be used. The message names it, the cause and the remedy."""


class DivergedError(Exception):
    """Training produced a loss that is not finite."""


class SupersededError(Exception):
    """Another worker has taken over this trial, so this one must write nothing more."""
