"""Errors that are shown to the user as they are, with no traceback."""

import msgspec

BAD_JSON = (msgspec.MsgspecError, ValueError, RecursionError)
"""What msgspec raises for text that is of the wrong shape, is not UTF-8, or is nested too deeply."""


class LedgerError(Exception):
    """Something could not be done. The message says what was tried, what happened and what to do."""

    exit_status = 1


class UsageError(LedgerError):
    """A flag, environment variable or configuration key is wrong."""

    exit_status = 2
