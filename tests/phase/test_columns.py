"""Tables as surveys write them, and files too large to read at once."""

import gzip
import io

import numpy as np
import pandas as pd
import pytest

from pyfh import InputError
from pyfh.cli import surveys
from pyfh.phase import PhaseCurve, fit_objects
from tests.phase.test_many import command
from tests.reference.phase import curve, simulate_survey


@pytest.fixture
def table():
    rows = simulate_survey(np.random.default_rng(1), 6, 2, 8)
    return rows.drop(columns=["H", "night", "apparition"]).round(4)


@pytest.mark.parametrize(
    "names",
    [
        {"object": "i:ssnamenr", "band": "i:fid", "mag": "i:magpsf_red", "error": "i:sigmapsf"},
        {"object": "provid", "band": "filt", "mag": "m", "error": "dm"},
    ],
)
def test_the_columns_of_fink_atlas_and_the_mpc_are_found(table, names):
    theirs = table.rename(columns=names).assign(id=table.index)
    pd.testing.assert_frame_equal(fit_objects(theirs), fit_objects(table))


@pytest.mark.parametrize(
    ("names", "more", "message"),
    [
        ({"mag": "m"}, {"V": 17.0}, "could be in 'm' and 'V'"),
        ({"mag": "psfMag"}, {"V": 17.0}, "could be in 'V' and 'psfMag'"),
        ({"band": "F"}, {}, "'F' could be the band"),
        ({"band": "passband"}, {}, "'passband' could be the band"),
        ({"object": "trkSub"}, {"id": range(288)}, "Name it with object="),
        ({}, {"Obj_Sun_LTC_km": 3.7e8, "Range_LTC_km": 2.2e8}, "has distances"),
    ],
)
def test_a_doubt_about_a_column_is_an_error(table, names, more, message):
    with pytest.raises(InputError, match=message):
        fit_objects(table.rename(columns=names).assign(**more))


def test_radians_are_refused_but_the_small_angles_of_distant_objects_are_not(table):
    with pytest.raises(InputError, match="radians"):
        fit_objects(table.assign(alpha=np.radians(table["alpha"])))
    rows = table.query("object == 0 and band == 'r'")
    with pytest.raises(InputError, match="radians"):
        PhaseCurve(np.radians(rows["alpha"]), rows["mag"])
    alpha = np.linspace(0.05, 1.5, 200)
    steep = np.random.default_rng(1).normal(curve("HG", alpha, [5, -0.2]), 0.01)
    assert PhaseCurve(alpha, steep, 0.01, "HG").fit().params["H"] == pytest.approx(5, abs=0.01)


def save(table, path):
    if path.suffix == ".parquet":
        return table.to_parquet(path)
    layout = {"sep": ";", "decimal": ","} if path.suffix == ".txt" else {}
    text = "Simulated survey\n\n" * (path.suffix == ".txt") + table.to_csv(index=False, **layout)
    return path.write_bytes(gzip.compress(text.encode()) if path.suffix == ".gz" else text.encode())


@pytest.mark.parametrize("options", [[], ["--sample", "--seed", 1]])
@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.txt", "a.parquet"])
def test_batches_give_what_the_whole_file_gives(
    table, name, options, tmp_path, capsys, monkeypatch
):
    """Rows are in order of time; one object lacks the reference band, and one cannot be fitted."""
    table = table.query("object != 4 or band == 'r'").sort_values("mjd")
    table.loc[table["object"] == table["object"].iloc[0], "error"] = 0
    save(table, path := tmp_path / name)

    def run():
        status, out, err = command(capsys, path, "--reference-band", "g", *options)
        assert status == 1 and "fitted 9 of 11 curves" in err
        assert err.count("warning:") == err.count("above the header") == (name == "a.txt")
        return pd.read_csv(io.StringIO(out)).sort_values(["object", "band"], ignore_index=True)

    whole, sizes, batches = run(), [], surveys.batches
    monkeypatch.setattr(surveys, "PIECE_BYTES", 1500)
    monkeypatch.setattr(surveys, "BATCH_ROWS", 20)
    monkeypatch.setattr(
        surveys, "batches", lambda *given: (sizes.append(len(x)) or x for x in batches(*given))
    )
    pd.testing.assert_frame_equal(run(), whole)
    assert len(sizes) == 6 and sum(sizes) == len(table)


def test_a_fault_in_a_late_piece_is_given_its_line_in_the_file(
    table, tmp_path, capsys, monkeypatch
):
    lines = table.to_csv(index=False).splitlines()
    lines[250] += ",1,2"
    (path := tmp_path / "a.csv").write_text("\n".join(lines))
    whole = command(capsys, path)
    monkeypatch.setattr(surveys, "PIECE_BYTES", 1500)
    assert command(capsys, path) == whole
    assert "line 251" in whole[2]


def test_a_truncated_gzip_file_is_an_error(table, tmp_path, capsys):
    save(table, path := tmp_path / "a.csv.gz")
    path.write_bytes(path.read_bytes()[:-500])
    assert "a.csv.gz is damaged" in command(capsys, path)[2]
