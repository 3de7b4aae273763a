import importlib.util
import os
import shutil
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"

os.environ.setdefault("MPLBACKEND", "Agg")


def _refuse(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def shared():
    """The folder of other people's data and references, which is kept outside the project."""
    if not SHARED.is_dir():
        _refuse("../shared is absent")
    return SHARED


def pytest_runtest_setup(item):
    if item.get_closest_marker("r") and not (
        shutil.which("R") and importlib.util.find_spec("rpy2")
    ):
        _refuse("needs R and rpy2")
