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
from pyfh.errors import PyfhError, PyfhWarning

app = Commands("Fast Bayesian small area estimation.")
click.version_option(__version__, message="pyfh %(version)s")(app)
app.add(derive)
app.add(estimate)
app.add(fit)
app.add(phase)


def _print_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(f"warning: {message}", file=sys.stderr)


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
            command(args=arguments, prog_name=name)
        except (PyfhError, OSError) as error:
            print(f"error: {error}", file=sys.stderr)
            sys.exit(1)
        except MemoryError:
            advice = "use fewer --draws, --chains or --jobs, or a smaller file"
            print(f"error: there is not enough memory: {advice}", file=sys.stderr)
            sys.exit(1)
        finally:
            signal.signal(signal.SIGTERM, before)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run `pyfh` with these arguments, or those of the process."""
    run(app, arguments, "pyfh")
