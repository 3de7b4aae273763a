import unicodedata
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pyfh import InputError, PyfhWarning, TooLargeError, read_table
from pyfh.io import cells, write_table

FILES = Path(__file__).parent / "files"
CLEAN = "area,y,se\n03001,1234.5,5.25\nCôte,,\nNA,-0.125,3\n03007,98,4.5\n"
TABLE = pd.DataFrame(
    {
        "area": ["03001", "Côte", "NA", "03007"],
        "y": [1234.5, np.nan, -0.125, 98],
        "se": [5.25, np.nan, 3, 4.5],
    }
)
Y = [122.56, 132.54, np.nan, 103.74, 98.66, 128.04, 99.75, 119.54, 128.12, 100.54, 100.45, 92.88]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",\r\n"),
        CLEAN.replace("\n", "\n,,\n \n"),
        CLEAN.replace(",,", ",.,n/a"),
        CLEAN.replace(",,", ",(D),-"),
        CLEAN.replace("1234.5", '"1,234.5"'),
        CLEAN.replace("1234.5", "$1\xa0234.5").replace("-", "−"),
        CLEAN.replace("1234.5", "+1.2345E3"),
        CLEAN.replace("area,y,se", "AREA,Y ,S.E."),
        CLEAN.replace(",,", ",.,.").replace(",", "   "),
        unicodedata.normalize("NFD", CLEAN),
        EUROPEAN,
        EUROPEAN.replace("1234,5", "1.234,5"),
        "sep=;\n" + EUROPEAN,
    ],
)
def test_ways_of_saving_give_one_table(saved, text):
    table = read_table(saved(text), area="area", numbers=["y", "se"])
    pd.testing.assert_frame_equal(table, TABLE)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_encodings(saved, encoding):
    pd.testing.assert_frame_equal(read_table(saved(CLEAN, encoding=encoding)), TABLE)


@pytest.mark.parametrize(
    "text, named",
    [
        ("Corn, by county\n\n" + CLEAN, "line 1 .'Corn, by county"),
        ("Exported:,2024-01-31\nBy:,me\n" + CLEAN, "line 1.*line 2.*above the header"),
        ("# one, two, three\n" + CLEAN, "line 1"),
        (",Survey,\n" + CLEAN, "line 1"),
        (CLEAN.replace("se\n", "se\n,acres,acres\n"), "line 2.*units"),
        (CLEAN + "Total,1332.375,\n", "line 6 .'Total, 1332.375"),
        (CLEAN + "Illinois total,1332.375,\nNote: in thousands\n", "Illinois total"),
        (CLEAN + "\nSource: a survey, 2022 round\n", "line 7.*below"),
        (CLEAN + "\nAll figures are in acres.,,\n", "line 7.*below"),
        (CLEAN.replace("NA", "area,y,se\nNA"), "line 4.*repeating"),
    ],
)
def test_rows_that_are_not_areas_are_left_out_and_named(saved, text, named):
    with pytest.warns(PyfhWarning, match=named):
        pd.testing.assert_frame_equal(read_table(saved(text)), TABLE)


@pytest.mark.parametrize(
    "name", ["St. Clair Co.", "Totalán", "# 4", "Source Lake", "Prince of Wales-Hyder Census Area"]
)
def test_an_unsampled_last_area_is_no_note(saved, name):
    assert read_table(saved(f"{CLEAN}{name},,\n")).area.iloc[-1] == name


@pytest.mark.parametrize("row", ["ID,,", "A,*,*", "A,*,xx", "2A,supp,conf"])
def test_an_unsampled_first_area_is_no_second_header(saved, row):
    table = read_table(
        saved(CLEAN.replace("se\n", f"se\n{row}\n")), missing=["*", "xx", "supp", "conf"]
    )
    assert table.area[0] == row.split(",")[0]


def test_what_could_be_a_note_or_units_is_kept_or_asked_about(saved):
    with pytest.warns(PyfhWarning, match="'All figures in acres'.*is kept"):
        assert len(read_table(saved(CLEAN + "All figures in acres,,\n"))) == 5
    path = saved(CLEAN.replace("se\n", "se\nname,acres,acres\n"))
    with pytest.raises(InputError, match=r"line 2: 'acres'.*leave_out"):
        read_table(path, numbers="y")
    with pytest.warns(PyfhWarning, match="line 2.*as asked"):
        pd.testing.assert_frame_equal(read_table(path, leave_out="name"), TABLE)
    with pytest.raises(InputError, match="no row 'Elm'"):
        read_table(saved(CLEAN), leave_out="Elm")


def test_a_row_that_sums_the_others_is_left_out_only_beyond_chance(saved):
    def path(unit):
        rows = "".join(f"A{i},{unit * i:.2f}\n" for i in range(1, 7))
        return saved(f"area,y\nIllinois,{21 * unit:.2f}\n{rows}")

    assert len(read_table(path(10))) == len(read_table(path(10.37), keep_totals=True)) == 7
    with pytest.warns(PyfhWarning, match="Illinois.*sum of the other rows"):
        assert len(read_table(path(10.37))) == 6


def test_total_as_a_category_is_kept(saved):
    rows = [f"A{i},{sex},{i}.5\n" for i in range(9) for sex in ("Total", "Male", "Female")]
    path = saved("area,sex,y\n" + "".join(rows))
    assert len(read_table(path)) == len(read_table(path, area="area")) == 27


@pytest.mark.parametrize(
    "text, value",
    [
        ('area,y,x\nA,"1,234",0.5\n', 1234),
        ('area,y,x\nA,"1,234","0,5"\n', 1.234),
        ("area;y;x\nA;1.234;0,5\n", 1234),
        ("area;y;x\nA;1.234;0.5\n", 1.234),
        ("area;y\nA;1.234\nB;1.234.567\n", 1234),
        ("area,y\nA,1.234\nB,870\n", 1.234),
    ],
)
def test_other_numbers_settle_the_decimal_mark(saved, text, value):
    assert read_table(saved(text)).y[0] == value


@pytest.mark.parametrize(
    "text",
    [
        "a;y\nA;1.234\nB;87\n",
        "a\ty\nA\t1.234\n",
        'a,y\nA,"1,234"\n',
    ],
)
def test_an_open_decimal_mark_is_asked_for(saved, text):
    with pytest.raises(InputError, match=r"line 2: '1[.,]234' in column 'y'.*--decimal"):
        read_table(saved(text))
    assert {read_table(saved(text), decimal=mark).y[0] for mark in ".,"} == {1.234, 1234}


@pytest.mark.parametrize(
    "text, message",
    [
        (CLEAN.replace("1234.5", "1,234.5"), "line 2: 4 fields under 3"),
        (CLEAN.replace("1234.5,5.25", "1,234.5,"), "line 2: 4 fields under 3"),
        (CLEAN.replace("-0.125,", ""), "line 4: 2 fields under 3"),
        (CLEAN.replace("Côte", '"Côte'), "line 3: a quoted field"),
        (CLEAN.replace("Côte", '"Côte').replace("NA", '"NA"'), "line 3: a quoted field"),
        (CLEAN.replace("98", "about 98"), "line 5: 'about 98' in column 'y'"),
        (CLEAN.replace("98", '"98,5"'), "line 5: '98,5'.*decimal mark"),
        (CLEAN.replace("98", '"98,125"'), "line 5: '98,125'.*--decimal"),
        (CLEAN.replace("98", "98%"), "no % sign"),
        (CLEAN.replace("NA", ""), "line 4: column 'area' is empty"),
        (CLEAN.replace("se\n", "y\n"), "2 columns are named 'y'"),
        (CLEAN.replace("y,", "acres,"), "no column 'y'.*'acres'"),
        (CLEAN.partition("\n")[2], "add a row of names"),
        ("area,y\n", "no rows"),
        ("", "empty"),
    ],
)
def test_faults_are_named(saved, text, message):
    with pytest.raises(InputError, match=message):
        read_table(saved(text), area="area", numbers=["y"])


def test_another_column_does_not_make_thousands_into_decimals(saved):
    path = saved("area;se;x\nA;1.200;0.5\nB;950;1\nC;320;2\n")
    with pytest.raises(InputError, match=r"'1\.200'.*decimal="):
        read_table(path)


def test_a_stray_word_among_numbers_is_pointed_out(saved):
    with pytest.warns(PyfhWarning, match="line 5: '#DIV/0!'"):
        read_table(saved(CLEAN.replace("98", "#DIV/0!")))


def test_codes_stay_text_and_counts_do_not(saved):
    path = saved("fips,key,zone,area,n\n17001,007,1.0,12,3\n17003,120,2.0,40,-999\n")
    table = read_table(path, area="fips", text=["zone"], missing=[-999])
    assert table.iloc[0].tolist() == ["17001", "007", "1", 12, 3]
    assert np.isnan(table.n[1])


@pytest.mark.parametrize("name", ["f05_stata.dta", "f06_sas.xpt", "f09_semicolon_cp1252.csv"])
def test_other_formats(name):
    table = read_table(FILES / name, area="area", numbers=["y", "x1"])
    first = ["NA", "Côte"] if name.endswith("csv") else ["03001", "03003"]
    assert table.area[:3].tolist() == [*first, "03005"]
    np.testing.assert_allclose(table.y, Y)


def test_stata_codes_become_text_and_its_floats_stay_as_typed(tmp_path):
    stored = pd.DataFrame({"fips": np.int32([17001]), "y": np.float32([1.1])})
    stored.to_stata(tmp_path / "t.dta", write_index=False)
    assert read_table(tmp_path / "t.dta").iloc[0].tolist() == ["17001", 1.1]


def test_sas_zero_is_zero():
    assert read_table(FILES / "f06_sas.xpt").X1[4] == 0


def test_sas_keeps_a_last_row_whose_name_is_padded(tmp_path):
    data = bytearray((FILES / "f06_sas.xpt").read_bytes())
    start = data.index(b"03001")
    rows = [data[i : i + 37] for i in range(start, start + 5 * 37, 37)]
    data[644:646] = (16).to_bytes(2)  # The width of AREA, which was 5.
    data[start:] = b"".join(row[:5].ljust(16) + row[5:] for row in rows)
    (tmp_path / "t.xpt").write_bytes(data)
    np.testing.assert_allclose(read_table(tmp_path / "t.xpt").Y, Y[:5])


def test_a_transport_file_that_is_cut_short_is_refused(tmp_path):
    (tmp_path / "t.xpt").write_bytes((FILES / "f06_sas.xpt").read_bytes()[:-100])
    with pytest.raises(InputError, match="cut short"):
        read_table(tmp_path / "t.xpt")


def test_parquet_keeps_its_index_and_types(tmp_path):
    TABLE.set_index("area").to_parquet(tmp_path / "t.parquet")
    pd.testing.assert_frame_equal(read_table(tmp_path / "t.parquet"), TABLE)


def test_excel_table_under_a_title_on_the_second_sheet():
    with pytest.warns(PyfhWarning, match="Invented county table.*Note: invented.*Total"):
        table = read_table(FILES / "f08_excel.xlsx")
    assert table.area.tolist() == [f"{code:05}" for code in range(3001, 3024, 2)]
    np.testing.assert_array_equal(table.y, Y)


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_excel_numbers_are_not_subject_to_the_marks_of_its_text(tmp_path):
    path = workbook(tmp_path / "t.xlsx", a=[["area", "y"], ["A", 1.234], ["B", "2,5"]])
    assert read_table(path).y.tolist() == [1.234, 2.5]


def test_excel_asks_which_of_two_tables(tmp_path):
    rows = [["area", "y"], ["A", 1], ["B", 2]]
    path = workbook(tmp_path / "t.xlsx", corn=rows, oats=[*rows, ["C", 3]])
    with pytest.raises(InputError, match="'corn' and 'oats'"):
        read_table(path)
    assert len(read_table(path, sheet="Oats")) == 3


def test_excel_formula_without_a_result_is_not_an_empty_cell(tmp_path):
    path = workbook(tmp_path / "t.xlsx", a=[["area", "y"], ["A", 1], ["B", 2], ["C", "=B2*2"]])
    with pytest.raises(InputError, match="cell B4"):
        read_table(path)


@pytest.mark.parametrize("suffix", ["xlsx", "dta", "xpt", "sas7bdat", "parquet", "xls"])
def test_a_file_that_is_not_what_its_name_says(saved, suffix):
    with pytest.raises(InputError, match=f"t.{suffix}"):
        read_table(saved(CLEAN, f"t.{suffix}"))


def test_size_limits_come_before_parsing(tmp_path, monkeypatch):
    monkeypatch.delattr("pyarrow.csv.read_csv")
    path = tmp_path / "big.csv"
    path.write_bytes(b"a\n" * (cells.MAX_ROWS + 2))
    with pytest.raises(TooLargeError, match="5,000,000 rows"):
        read_table(path)
    with path.open("wb") as file:
        file.truncate(cells.MAX_BYTES + 1)
    with pytest.raises(TooLargeError, match="bytes"):
        read_table(path)


NAMES = st.text('aé=+-@,;"<01 \r', min_size=1, max_size=6).filter(
    lambda name: name == name.strip() and name.strip("-")
)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.dictionaries(NAMES, st.floats(-1e8, 1e8), min_size=2, max_size=5))
def test_what_is_written_reads_back(tmp_path_factory, values):
    table = pd.DataFrame({"area": list(values), "y": list(values.values()), "se": 0.5})
    path = tmp_path_factory.mktemp("round") / "t.csv"
    write_table(table, path)
    back = read_table(path, area="area")
    pd.testing.assert_frame_equal(back, table, check_dtype=False, check_exact=True)
