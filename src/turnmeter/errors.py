"""The error that commands report without a traceback."""


class TurnmeterError(Exception):
    """Bad input or "could not check". The message says what happened and what to do next; commands exit 2."""
