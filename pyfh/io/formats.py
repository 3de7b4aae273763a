"""Send each kind of file to the library that parses it."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from pyfh.errors import InputError, PyfhError, listing
from pyfh.io.arrow import FEATHER, PARQUET
from pyfh.io.cells import Cells, check_size
from pyfh.io.delimited import read_delimited
from pyfh.io.layout import take_header

_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_R = (".rds", ".rda", ".rdata")
_TYPED = (".dta", ".sas7bdat", ".xpt", ".sav", ".zsav", ".por", *PARQUET, *FEATHER, *_R)
_UNREAD = (".xlsb", ".numbers", ".pdf", ".doc", ".docx", ".dbf", ".shp", ".7z", ".tar", ".pyfh")
_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\xfd7zXZ": "lzma"}
_PACKED = (".gz", ".bz2", ".xz")
_ABOUT = ("readme", "metadata", "notes", "license", "licence", "__macosx")


class Request(NamedTuple):
    """What the caller knows of a file. The ``wanted`` column names help to find its table."""

    wanted: Collection[str]
    missing: Collection[str]
    sheet: str | None
    separator: str | None
    encoding: str | None


def load_cells(path: Path, request: Request) -> Cells:
    """The table in a file, under its column names."""
    if not path.is_file():
        raise InputError(f"{path} is a folder" if path.is_dir() else f"there is no file {path}")
    check_size(path.name, size=path.stat().st_size)
    with _parsing(path), ExitStack() as stack:
        if path.suffix.lower() in (".zip", *_PACKED, *_R):
            from tempfile import TemporaryDirectory

            folder = Path(stack.enter_context(TemporaryDirectory(prefix="pyfh-")))
            path, request = _unpacked(path, folder, request)
        suffix = path.suffix.lower()
        if suffix in (*_UNREAD, ".zip", *_PACKED):
            raise InputError(f"pyfh does not read {path.name}: save its table as .xlsx or .csv")
        if suffix in _TYPED:
            from pyfh.io.typed import read_typed

            return read_typed(path, request.sheet, request.encoding)
        if suffix in (*_WORKBOOKS, ".json"):
            from pyfh.io.sheets import read_sheet

            grid = read_sheet(path, request.wanted, request.sheet)
        else:
            grid = read_delimited(path, request.separator, request.encoding)
    return take_header(grid, request.wanted, request.missing)


def load_r(path: Path) -> Any:
    """The object in an .rds file, which need not be a data frame."""
    from tempfile import TemporaryDirectory

    from pyfh.io.typed import read_r

    with _parsing(path), TemporaryDirectory(prefix="pyfh-") as folder:
        return read_r(_unpacked(path, Path(folder), Request((), (), None, None, None))[0], None)


@contextmanager
def _parsing(path: Path) -> Iterator[None]:
    try:
        yield
    except (PyfhError, Warning, MemoryError, ImportError):
        raise
    except Exception as error:  # The parsers share no class for a damaged file.
        if isinstance(error, OSError) and error.errno:
            raise InputError(f"cannot read {path}: {error.strerror}") from error
        raise InputError(
            f"{path.name} cannot be read as a {path.suffix} file ({error}): export it again"
        ) from error


def _unpacked(path: Path, folder: Path, request: Request) -> tuple[Path, Request]:
    """The table inside, copied to ``folder`` unless it passes the limit on the way."""
    from zipfile import ZipFile

    with ExitStack() as stack:
        if path.suffix.lower() == ".zip":
            archive = stack.enter_context(ZipFile(path))
            names = [member.filename for member in archive.infolist() if not member.is_dir()]
            name = _member(names, request.sheet, path.name)
            check_size(path.name, size=archive.getinfo(name).file_size)
            if request.sheet in (name, Path(name).name):
                request = request._replace(sheet=None)
            source = stack.enter_context(archive.open(name))
        else:
            name = path.stem if path.suffix.lower() in _PACKED else path.name
            source = stack.enter_context(path.open("rb"))
            start = source.read(8)
            source.seek(0)
            for magic, module in _COMPRESSIONS.items():
                if start.startswith(magic):
                    source = import_module(module).open(source)
        inner = folder / Path(name).name
        with inner.open("wb") as copy:
            while block := source.read(2**22):
                check_size(f"{path.name}, unpacked,", size=copy.tell() + len(block))
                copy.write(block)
    return inner, request


def _member(names: list[str], chosen: str | None, source: str) -> str:
    tables = [name for name in names if chosen in (name, Path(name).name)] or [
        name
        for name in names
        if not (any(word in name.lower() for word in _ABOUT) or name.lower().endswith(_UNREAD))
    ]
    if len(tables or names) != 1:
        raise InputError(
            f"{source} holds {listing(map(repr, names)) or 'nothing'}: choose a file with sheet= "
            "(--sheet)"
        )
    return (tables or names)[0]
