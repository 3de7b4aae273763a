import numpy as np
import openpyxl
import pandas as pd
import pytest

from pyfh import InputError
from pyfh.io import atomic_write, write_table

NAMES = ["=1+1", "{=1+1}", "@SUM(A1)", "-2+3", "-5", "03001", "http://example.org", "<script>"]
TABLE = pd.DataFrame({"=y": [-1.5, np.nan, np.inf, 1, 2, 3, 4, 5]}, pd.Index(NAMES, name="area"))


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "out.csv"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_write(path) as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_a_private_file_stays_private(tmp_path):
    path = tmp_path / "out.csv"
    path.touch(mode=0o600)
    write_table(TABLE, path)
    assert path.stat().st_mode & 0o777 == 0o600


def test_csv_disarms_formulas_and_leaves_numbers(tmp_path):
    write_table(TABLE, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().splitlines()[:7] == [
        "area,'=y",
        "'=1+1,-1.5",
        "{=1+1},",
        "'@SUM(A1),inf",
        "'-2+3,1.0",
        "-5,2.0",
        "03001,3.0",
    ]


def test_excel_holds_names_as_text_cells(tmp_path):
    write_table([TABLE[:3], TABLE[3:]], tmp_path / "out.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    assert [(cell.value, cell.data_type) for cell in sheet["A"][1:]] == [(n, "s") for n in NAMES]
    assert [cell.value for cell in sheet["B"]] == ["=y", -1.5, None, "inf", 1, 2, 3, 4, 5]


@pytest.mark.parametrize("name, cause", [("out.doc", "end its name"), ("no/out.csv", "folder")])
def test_bad_destinations_are_named(tmp_path, name, cause):
    with pytest.raises(InputError, match=cause):
        write_table(TABLE, tmp_path / name)


def test_a_carriage_return_is_quoted(tmp_path):
    write_table(pd.DataFrame({"area": ["A\rB"], "y": [1.5]}), tmp_path / "out.csv")
    assert pd.read_csv(tmp_path / "out.csv").to_numpy().tolist() == [["A\rB", 1.5]]


@pytest.mark.parametrize("table", [np.zeros((1, 16_385)), [["x" * 32_768]]], ids=["wide", "long"])
def test_what_excel_cannot_hold_is_refused(tmp_path, table):
    with pytest.raises(InputError, match=r"write a \.csv file"):
        write_table(pd.DataFrame(table), tmp_path / "out.xlsx")
    assert not list(tmp_path.iterdir())


def test_parquet_keeps_names_and_types_across_parts(tmp_path):
    write_table([TABLE[:3].assign(f=None), TABLE[3:].assign(f="u")], tmp_path / "out.parquet")
    back = pd.read_parquet(tmp_path / "out.parquet")
    pd.testing.assert_frame_equal(back.iloc[:, :2], TABLE.reset_index())
    assert back.f.count() == 5
