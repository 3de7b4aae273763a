"""Read a table from a file."""

from os import PathLike

import pandas as pd


def read_table(path: str | PathLike[str]) -> pd.DataFrame:
    """Read a CSV file."""
    return pd.read_csv(path)
