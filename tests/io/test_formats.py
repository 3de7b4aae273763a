"""Files as agencies and other programs save them. All their values are invented."""

import bz2
import gzip
import json
import zipfile
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from pyfh import FayHerriot, InputError, PyfhWarning, TooLargeError, read_table
from pyfh.errors import collected_warnings
from pyfh.io import cells
from pyfh.io.numbers import NumberReader
from tests.io.test_reading import CLEAN, FILES, TABLE

WARNINGS = {
    "p04": "above the header",
    "p05": "above the header",
    "p13": "as the nation or a state",
    "p14": "is read as cp1250",
}


def case(prefix, **options):
    """Any other warning is an error."""
    expected = None if {"encoding", "keep_totals"} & set(options) else WARNINGS.get(prefix)
    with pytest.warns(PyfhWarning, match=expected) if expected else nullcontext():
        return read_table(next(FILES.glob(f"{prefix}_*")), **options)


def coefficients(table, formula):
    return FayHerriot(formula, table, se="se", area="county").eblup().summary()["mean"].tolist()


def test_a_deleted_sas_row_stays_deleted():
    assert len(table := case("p02")) == 11
    assert coefficients(table, "y ~ 1")[0] == pytest.approx(11.0606, abs=1e-4)


def test_sas_transport_version_8():
    assert coefficients(case("p07"), "y ~ x")[:2] == pytest.approx([2.58849, 0.588449], 1e-5)


def test_labelled_numbers_keep_both():
    table = case("p06", area="county")
    assert table.county.tolist() == list(map(str, range(101, 113)))
    assert table.county_label[[2, 8]].tolist() == ["Central", "Central"]
    join = FILES / "p06c_covariates.csv"
    assert read_table(FILES / "p06c_labelled_area.dta", area="county", join=join).x.equals(table.x)


def test_spss_with_its_own_missing_values(tmp_path):
    stored = TABLE.assign(y=TABLE.y.fillna(-9), kind=[1.0, 2, 3, 1])
    about = {
        "missing_ranges": {"y": [-9]},
        "variable_value_labels": {"kind": {1: "a", 2: "b", 3: "c"}},
    }
    pyreadstat.write_sav(stored, str(tmp_path / "t.sav"), **about)
    table = read_table(tmp_path / "t.sav")
    assert_frame_equal(table.iloc[:, :3], TABLE)
    with pytest.raises(InputError, match=r"C\(kind\).*I\(kind\)"):
        FayHerriot("y ~ kind", table, se="se")


@pytest.mark.parametrize("name", ["clean.xls", "clean.ods"])
def test_other_workbooks(name):
    with pytest.warns(PyfhWarning, match="row 1 .'Invented counties"):
        assert_frame_equal(read_table(FILES / name), TABLE)


def test_r_files_keep_factors_row_names_and_every_kind_of_na():
    assert_frame_equal(read_table(FILES / "clean.rds"), TABLE)
    with pytest.raises(InputError, match="'d' and 'other'"):
        read_table(FILES / "two.rda")
    table = read_table(FILES / "two.rda", sheet="other")
    assert table.f.cat.categories.tolist() == ["b", "a"]
    assert table.astype(object).fillna("?").to_numpy().tolist() == [
        ["A", 1, "b", "?"],
        ["B", "?", "?", "x"],
    ]


def test_compressed_downloads(tmp_path):
    for suffix, module in (("gz", gzip), ("bz2", bz2)):
        (tmp_path / f"t.csv.{suffix}").write_bytes(module.compress(CLEAN.encode()))
        assert_frame_equal(read_table(tmp_path / f"t.csv.{suffix}"), TABLE)
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        archive.writestr("B1-Column-Metadata.csv", "name,label\n")
        archive.writestr("../B1-Data.csv", CLEAN)
    assert_frame_equal(read_table(tmp_path / "t.zip"), TABLE)
    with zipfile.ZipFile(tmp_path / "t.zip", "a") as archive:
        archive.write(FILES / "clean.rds", "more/clean.rds")
    with pytest.raises(InputError, match="choose a file with sheet="):
        read_table(tmp_path / "t.zip")
    assert_frame_equal(read_table(tmp_path / "t.zip", sheet="clean.rds"), TABLE)


def test_eurostat(saved):
    table = case("p03", area="geo")
    assert len(table) == 10
    assert table.loc[0, ["geo", "2022", "2022_flag"]].tolist() == ["XA11", 12.9, "u"]
    assert table["2023"].isna().tolist() == [i == 5 for i in range(10)]
    text = (FILES / "p03_eurostat.tsv").read_text() + "A,PC,XA1\t9.1 \t: c\t9.5 \n"
    with pytest.warns(PyfhWarning, match="XA1, PC.*wider geography"):
        assert_frame_equal(read_table(saved(text), area="geo"), table)


def test_a_header_without_names_for_its_labels_and_a_footer():
    table = case("p04")
    assert table.shape == (9, 6)
    assert table.iloc[0].tolist() == ["09000", "Ashby, Landkreis", 15.7, 16.7, 17.7, 18.7]


def test_stacked_and_repeated_names(saved):
    table = case("p05", area="County FIPS Code", numbers="Jobless Rate (%)")
    assert len(table) == 12
    assert table.loc[0, ["County FIPS Code", "Labor Force"]].tolist() == ["001", 9000]
    for groups in (",Corn,,Oats,", ",Corn,Corn,Oats,Oats"):
        path = saved(f"{groups}\narea,y,se,y,se\nA,1,2,3,4\nB,5,6,7,8\n")
        assert read_table(path, area="area")["Oats se"].tolist() == [4, 8]
    path = saved("area,y,note,note\nA,1,a,b\nB,2,c,d\n")
    assert list(read_table(path, numbers="y"))[2:] == ["note (column 3)", "note (column 4)"]


def test_json_records(saved):
    table = case("p09")
    assert len(table) == 12
    assert table.loc[0, ["area", "Value"]].tolist() == ["99001", 14_130]
    records = json.dumps(json.loads(TABLE.to_json(orient="records")))
    assert_frame_equal(read_table(saved(records, "t.json")), TABLE)


def test_the_nation_and_a_state_are_no_counties(saved):
    assert case("p13")["County ID"].tolist() == [str(code) for code in range(99001, 99024, 2)]
    serial = "id,y\n" + "".join(f"{17000 + i},1.5\n" for i in range(9))
    assert len(read_table(saved(serial))) == 9


def test_central_european_text():
    assert case("p14").county[:2].tolist() == ["Łódzki", "Śląski"]
    assert case("p14", encoding="cp1252").county[0] == "£ódzki"
    with pytest.raises(InputError, match="cannot be read as 'utf-8'"):
        case("p14", encoding="utf-8")


@pytest.mark.parametrize(
    "names",
    [
        "Doña Ana,Cañon",
        "Ariège,Rhône,Île",
        "Møre,Tromsø,Ærø,Åland",
        "São João,Évora",
        "±,£,m²,Köln",
    ],
)
def test_western_text_stays_western(saved, names):
    text = "area;y\n" + "".join(f"{name};1\n" for name in names.split(","))
    assert read_table(saved(text, encoding="cp1252")).area.tolist() == names.split(",")


def test_excel_codes_as_shown_and_far_empty_cells():
    assert case("p21").county[0] == "01001"
    assert case("s02").shape == (20, 2)


def test_what_unpacks_past_a_limit_is_refused_before_it_is_parsed(saved, tmp_path, monkeypatch):
    with pytest.raises(TooLargeError, match="unpacked"):
        case("s03")
    with pytest.raises(TooLargeError, match="16,384 columns"):
        read_table(saved("a," * 200_000))
    with zipfile.ZipFile(tmp_path / "t.xlsx", "w", zipfile.ZIP_DEFLATED) as book:
        book.writestr("xl/worksheets/sheet1.xml", b"<row><c><v>1</v></c></row>" * 1_100_000)
    with pytest.raises(TooLargeError, match="1,048,576 rows"):
        read_table(tmp_path / "t.xlsx")
    monkeypatch.setattr(cells, "MAX_BYTES", 10_000)
    for name in ("t.csv.gz", "t.rds"):
        (tmp_path / name).write_bytes(gzip.compress(b"1\n" * 10_000))
        with pytest.raises(TooLargeError, match="unpacked"):
            read_table(tmp_path / name)


CELLS = ["1.5", "1,5", "1.234", "1,234", "0.123", "12", "-3", "1e3", "", "NA", "1234.567", "-999"]


@settings(max_examples=50, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(*[st.sampled_from(CELLS)] * 2), min_size=1, max_size=3),
    st.sampled_from(",;\t"),
)
def test_the_quick_way_to_numbers_agrees_with_the_careful_one(tmp_path_factory, rows, separator):
    path = tmp_path_factory.getbasetemp() / "quick.csv"
    table = pd.DataFrame(rows, pd.Index(list("ABC")[: len(rows)], name="area"), ["y", "x"])
    table.to_csv(path, sep=separator)

    def outcome():
        try:
            return read_table(path, numbers=["y", "x"], missing=-999)[["y", "x"]].to_numpy(float)
        except InputError as error:
            return str(error)

    quick = outcome()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(NumberReader, "plain", lambda *_: None)
        np.testing.assert_equal(quick, outcome())


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    st.lists(
        st.sampled_from([*',,;\t"\n\n\r #-', "a", "1", "2.5", "Total", "Note: a"]), max_size=20
    )
)
def test_any_text_gives_a_table_or_a_message(tmp_path_factory, pieces):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_text("".join(pieces), newline="")
    try:
        with collected_warnings():
            assert len(read_table(path))
    except InputError as error:
        assert "cannot be read as" not in str(error)
