"""The `pyfh` command.

A command's module imports NumPy, pandas and the models inside its functions, which keeps
`pyfh --help` quick. Commands raise `InputError`; `main` turns it into a message.
"""

import io
import signal
import sys
import warnings
from collections.abc import Sequence

import click

from pyfh import __version__
from pyfh.cli.derive import derive
from pyfh.cli.estimate import estimate
from pyfh.cli.fit import fit
from pyfh.cli.parsing import Commands
from pyfh.cli.phase import phase
from pyfh.cli.programme import run as run_programme
from pyfh.errors import PyfhError, PyfhWarning

_NO_MEMORY = (
    "failed to map segment",
    "Cannot allocate memory",
    "can't start new thread",
    "bad_alloc",
    "excessive memory usage",
)

app = Commands("Fast Bayesian small area estimation.")
click.version_option(__version__, message="pyfh %(version)s")(app)
app.add(derive)
app.add(estimate)
app.add(fit)
app.add(phase)
app.add(run_programme)


def _print_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(f"warning: {message}", file=sys.stderr)


def _out_of_memory(error: BaseException | None) -> bool:
    """Loading a library, starting a thread and running a worker each fail in their own way."""
    if error is None or isinstance(error, MemoryError):
        return error is not None
    said = not isinstance(error, PyfhError) and any(sign in str(error) for sign in _NO_MEMORY)
    return said or _out_of_memory(error.__cause__)


def run(command: Commands, arguments: Sequence[str] | None, name: str) -> None:
    """Run a command line, showing each error or warning as one message, and exit."""
    # Unwinding, unlike dying, stops a batch's workers and removes temporary files.
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # A Windows console may lack Ł and δ.
    with warnings.catch_warnings():
        warnings.simplefilter("always", PyfhWarning)
        warnings.showwarning = _print_warning
        try:
            # On Windows click would turn --missing "*", or a formula's *, into names of files.
            command(args=arguments, prog_name=name, windows_expand_args=False)
        except Exception as error:
            if _out_of_memory(error):
                advice = "use fewer --draws, --chains or --jobs, or a smaller file"
                print(f"error: there is not enough memory: {advice}", file=sys.stderr)
            elif isinstance(error, PyfhError | OSError):
                print(f"error: {error}", file=sys.stderr)
            else:
                raise
            sys.exit(1)
        finally:
            signal.signal(signal.SIGTERM, before)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run `pyfh` with these arguments, or those of the process."""
    run(app, arguments, "pyfh")
