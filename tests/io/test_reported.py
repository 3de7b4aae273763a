"""Files from R, from agencies and from other programs that were once misread."""

import errno
from pathlib import Path

import pandas as pd
import pytest
from xlsxwriter import Workbook, packager

from pyfh import InputError, read_table, write_table
from pyfh.errors import PyfhWarning

FILES = Path(__file__).parent / "files"


def test_rs_classes_have_rs_values():
    big, plain = (
        read_table(FILES / "q05_big_integers.rds"),
        pd.read_csv(FILES / "q05_big_integers.csv"),
    )
    assert big.floor.tolist() == plain.floor.tolist()
    assert big.tract.tolist() == plain.tract.astype(str).tolist()
    assert read_table(FILES / "q10_spss_missing.rds").y.isna().tolist()[:3] == [False, True, False]
    assert read_table(FILES / "q29_dates.rds").month.min() == pd.Timestamp("2021-01-01")


def test_a_legend_below_the_source_is_left_out():
    with pytest.warns(PyfhWarning, match="Fonte.*below the table"):
        table = read_table(FILES / "q32_sidra.csv")
    assert table.shape == (12, 3) and table.iloc[-1].tolist() == ["Lorne", 1407, 1461]


def test_a_second_header_of_labels_is_left_out():
    with pytest.warns(PyfhWarning, match="as units or labels"):
        table = read_table(FILES / "q33_two_header_rows.csv", area="GISJOIN")
    assert len(table) == 12 and table.AB1E001[0] == 900


@pytest.mark.parametrize("results", [None, [2, 0]])
def test_formulas_that_were_never_computed(tmp_path, results):
    with Workbook(path := tmp_path / "book.xlsx") as book:
        sheet = book.add_worksheet()
        for row, cells in enumerate([("area", "x", "y"), ("Ashby", 1), ("Brook", 0)]):
            sheet.write_row(row, 0, cells)
        for row in (1, 2):
            sheet.write_formula(row, 2, f"=2*B{row + 1}", None, results[row - 1] if results else 0)
    if results:
        assert read_table(path).y.tolist() == results
    else:
        with pytest.raises(InputError, match="C2: the formula has no saved result"):
            read_table(path)


@pytest.mark.parametrize(
    ("item", "adds_up"),
    [("CORN, GRAIN - YIELD, MEASURED IN BU / ACRE", False), ("HAY / HAYLAGE - ACRES", True)],
)
def test_only_amounts_have_a_total(tmp_path, item, adds_up):
    rows = [("STATE", "", "", 300), ("COUNTY", "ADAMS", "001", 140), ("COUNTY", "BOND", "005", 160)]
    table = pd.DataFrame(rows, columns=["Geo Level", "County", "County ANSI", "Value"])
    table.assign(**{"State ANSI": 17, "Data Item": item}).to_csv(tmp_path / "q.csv", index=False)
    with pytest.warns(PyfhWarning, match="as totals"):
        assert read_table(tmp_path / "q.csv").Value_total.notna().tolist() == [adds_up] * 2


@pytest.mark.parametrize("areas", [["DE", "FR", "IT"], ["DE11", "DE12", "FR10"]])
def test_de_tot_is_neither_an_area_nor_a_part_of_one(tmp_path, areas):
    lines = [f"NR,{code}\t{i + 0.5}" for i, code in enumerate(["DE_TOT", *areas])]
    (path := tmp_path / "e.tsv").write_text("\n".join(["unit,geo\\TIME_PERIOD\t2022", *lines]))
    with pytest.warns(PyfhWarning, match="DE_TOT"):
        assert read_table(path).geo.tolist() == areas


def test_a_full_disk_is_one_error_and_leaves_nothing(tmp_path, monkeypatch):
    def full(self):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(packager.Packager, "_write_workbook_file", full)
    with pytest.raises(OSError, match=r"No space left.*out\.xlsx"):
        write_table(pd.DataFrame({"a": [1]}), tmp_path / "out.xlsx")
    assert not list(tmp_path.iterdir())
