"""Tables in, results out."""

from pyfh.io.columns import find_column
from pyfh.io.reading import read_table
from pyfh.io.writing import atomic_write, write_table

__all__ = ["atomic_write", "find_column", "read_table", "write_table"]
