"""Tables in, results out."""

from pyfh.io.reading import read_table
from pyfh.io.writing import atomic_write, write_table

__all__ = ["atomic_write", "read_table", "write_table"]
