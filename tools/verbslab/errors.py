"""Failures that the user should see as a message, not as a traceback."""


class LabError(Exception):
    """Something did not work. The text names the cause and the next step."""

    status = 1


class UsageError(LabError):
    """The command was called wrongly."""

    status = 2


class DiskFull(LabError):
    """A folder of this machine's has no room. The text names it."""
