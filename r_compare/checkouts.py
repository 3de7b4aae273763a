"""Time the pyfh that is built in another folder, such as an earlier commit's."""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from r_compare.timing import Contender

_TIMED = """
import sys, time, pandas, pyfh
rows, now = pandas.read_csv(sys.stdin), getattr(time, sys.argv[1])
table, seed = rows[:100], 0
{code}
table, seed = rows, int(sys.argv[2])
start = now()
{code}
print(now() - start)
"""


@dataclass
class InCheckout(Contender):
    """Python ``code`` that reads ``table`` and ``seed``, after a warm-up on the first rows."""

    folder: Path
    code: str
    table: pd.DataFrame

    def run(self, seed: int, cpu: bool) -> tuple[float, None]:
        clock = "process_time" if cpu else "perf_counter"
        done = subprocess.run(
            [sys.executable, "-c", _TIMED.format(code=self.code), clock, str(seed)],
            input=self.table.to_csv(index=False),
            cwd=self.folder,
            capture_output=True,
            text=True,
            check=True,
        )
        return float(done.stdout), None

    def measured(self, cpu: bool) -> tuple[None, tuple[float, None]]:
        return None, self.run(0, cpu)


def baseline(code: str, table: pd.DataFrame, work: float) -> list[InCheckout]:
    """Commit 444d567, if PYFH_BASELINE names a folder in which that is built."""
    folder = os.environ.get("PYFH_BASELINE")
    return [InCheckout("pyfh at 444d567", Path(folder), code, table, work=work)] if folder else []
