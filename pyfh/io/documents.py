"""Read a JSON file of limited size."""

import json
from pathlib import Path
from typing import Any

from pyfh.errors import InputError, TooLargeError


def read_json(path: Path, kind: str, most_megabytes: int, remedy: str) -> Any:
    """``kind`` says what the file should be, and ``remedy`` what to do about too large a one."""
    try:
        if path.stat().st_size > most_megabytes * 10**6:
            raise TooLargeError(f"{path} is over {most_megabytes} MB: {remedy}.")
        return json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not {kind}: it is not JSON in UTF-8 ({error}).") from error
