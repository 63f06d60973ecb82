"""Errors that are shown to the user as they are, with no traceback."""


class LedgerError(Exception):
    """Something could not be done. The message says what was tried, what happened and what to do."""

    exit_status = 1


class UsageError(LedgerError):
    """A flag, environment variable or configuration key is wrong."""

    exit_status = 2
