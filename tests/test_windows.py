"""What works otherwise on Windows. The wheels' tests run these on each system."""

import os
import platform
import sys
from types import SimpleNamespace

import click
import pytest

from pyfh import _chains, _random, cli
from pyfh.errors import TooLargeError


def test_a_star_is_not_expanded_to_the_names_of_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(click.core, "os", SimpleNamespace(**vars(os) | {"name": "nt"}))
    monkeypatch.setattr(sys, "argv", ["pyfh", "--missing", "*"])
    (tmp_path / "table.csv").touch()
    seen = []
    options = [click.Option(["--missing"])]
    command = click.Command("fit", params=options, callback=lambda missing: seen.append(missing))
    with pytest.raises(SystemExit):
        cli.run(command, None, "pyfh")
    assert seen == ["*"]


def test_the_memory_guard_knows_the_machine():
    assert 1e9 < _chains.memory_size() < 1e14
    with pytest.raises(TooLargeError):
        _chains.require_memory(10**13, "")


def test_the_vector_loops_are_built_where_the_processor_has_them():
    from numpy._core._multiarray_umath import __cpu_features__ as features

    x86 = platform.machine().lower() in ("amd64", "x86_64")
    wanted = x86 and features["AVX2"] and os.environ.get("PYFH_SIMD") != "baseline"
    assert (_random.INSTRUCTION_SET != "baseline") == wanted
