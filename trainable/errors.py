"""The errors that a user is expected to read."""


class InputError(Exception):
    """Something that the user supplied cannot be used. The message names it, the cause and the remedy."""


class PluginError(InputError):
    """A user's own code failed, or broke a contract. The message starts with the file and the line."""


class DamagedError(InputError, ValueError):
    """A file that capsweep stored is gone, or is not what was written."""

    def __init__(self, file: object, cause: object = None) -> None:
        super().__init__(file, cause)

    def __str__(self) -> str:
        file, cause = self.args
        if cause is None:
            return f"{file} is missing. Run the sweep again to rebuild it."
        return f"{file} is damaged ({cause}). Delete it, and run the sweep again to rebuild it."


class DivergedError(Exception):
    """Training produced a loss that is not finite."""


class SupersededError(Exception):
    """Another worker has taken over this trial, so this one must write nothing more."""
