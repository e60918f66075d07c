"""ridgekit's own warning and error."""

import inspect
import warnings


class RidgeWarning(UserWarning):
    """The result is what was asked for, but it is likely to mislead."""


class Undefined(ValueError):
    """The quantity asked for does not exist for these data."""


def warn(message: str) -> None:
    """Give a `RidgeWarning` that points at the caller's own line."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("ridgekit."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, RidgeWarning, stacklevel=level)
