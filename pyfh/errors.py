"""The exceptions and warnings that a user can catch."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from sys import _getframe

_PACKAGE = Path(__file__).parent
_collected: ContextVar[list[str]] = ContextVar("collected")


class PyfhError(Exception):
    """Base of every error that pyfh raises on purpose."""


class InputError(PyfhError, ValueError):
    """The data or an argument cannot be used; the message names the cause and a remedy."""


class InfeasibleError(InputError):
    """No set of values satisfies the constraints."""


class TooLargeError(InputError):
    """The request is past a size limit, or would not fit in memory."""


class SamplingError(PyfhError, RuntimeError):
    """A sampler met something that it cannot go on from."""


class PyfhWarning(UserWarning):
    """Base of every warning that pyfh gives."""


class ConvergenceWarning(PyfhWarning):
    """The draws are not yet fit to publish."""


class ConflictWarning(PyfhWarning):
    """The constraints contradict the model."""


@contextmanager
def collected_warnings() -> Iterator[list[str]]:
    """Gather what `warn` is told in this thread. `warnings.catch_warnings` is not thread-safe."""
    token = _collected.set([])
    try:
        yield _collected.get()
    finally:
        _collected.reset(token)


def warn(message: str, category: type[PyfhWarning] = PyfhWarning) -> None:
    """Give a warning that points at the caller's line, however deep in pyfh it arose."""
    if (collected := _collected.get(None)) is not None:
        collected.append(message)
        return
    frame, level = _getframe(), 1
    while frame.f_back and Path(frame.f_code.co_filename).is_relative_to(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def listing(items: Iterable[object], most: int = 8) -> str:
    """Name things in a message: ``A, B and C``, or ``A, B and 40 more``."""
    names = list(items)
    shown = [str(name) for name in names[:most]]
    if len(names) > most:
        shown.append(f"{len(names) - most:,} more")
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))
