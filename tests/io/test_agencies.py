import csv
import json
from pathlib import Path

import numpy as np
import pytest
from numpy import nan
from numpy.testing import assert_allclose

from pyfh import PyfhWarning, read_table

FILES = Path(__file__).parent / "files"
CENSUS = (FILES / "f01_nass_census.csv").read_text()
ACS = (FILES / "f03_acs_download.csv").read_text("utf-8")


def as_from_the_api(text):
    for page, api in [("Geo Level", "agg_level_desc"), ("County", "county_name")]:
        text = text.replace(f'"{page}"', f'"{api}"')
    return text


def without_zeros(text):
    return text.replace('"03"', "3").replace('"00', '"').replace('"01', '"1')


@pytest.mark.parametrize("change", [str, as_from_the_api, without_zeros])
def test_quick_stats_census(saved, change):
    with pytest.warns(PyfhWarning, match="line 2 .'STATE.*as totals"):
        table = read_table(saved(change(CENSUS))).set_index("area")
    assert table.index.tolist() == [f"03{county:03}" for county in range(1, 18, 2)]
    assert_allclose(table.Value[:6], [124_500, 98_000, nan, 0.25, 870, 1_010_200])
    assert_allclose(table["CV (%)"][:6], [8.2, 12.5, nan, 99.95, 99.95, 0.05])
    assert table.Value_se["03003"] == 12_250
    assert table.Value_flag.dropna().to_dict() == {
        "03005": "withheld",
        "03007": "under half a unit; CV at least 99.95%",
        "03009": "CV at least 99.95%",
        "03011": "CV under 0.05%",
    }
    assert (table.Value_total == 1_402_300).all()


@pytest.mark.parametrize("remainder, total", [("2,300", 1_400_000), ("(D)", nan)])
def test_the_listed_counties_total_excludes_the_remainder(saved, remainder, total):
    row = CENSUS.splitlines()[2].replace('"ALDER","001"', '"OTHER COUNTIES",""')
    with pytest.warns(PyfhWarning, match="OTHER COUNTIES"):
        table = read_table(saved(CENSUS + row.replace("124,500", remainder)))
    assert len(table) == 9
    assert_allclose(table.Value_total, total)
    assert_allclose(table.Value_whole, 1_402_300)


def test_quick_stats_survey():
    with pytest.warns(PyfhWarning) as caught:
        table = read_table(FILES / "f02_nass_survey.csv")
    assert "2 tables, which differ in Year" in str(caught[0].message)
    assert "remainders" in str(caught[1].message)
    assert table[["Year", "area", "Value"]].to_numpy().tolist() == [
        [2018, "03001", 121_000],
        [2018, "03003", 95_500],
        [2021, "03001", 126_000],
    ]
    assert table.Value_se.isna().all()


def test_acs_download():
    table = read_table(FILES / "f03_acs_download.csv").set_index("area")
    assert table.NAME["03005"] == "Cañon County, Examplia"
    assert_allclose(table.B99999_001E, [52300, 48100, 61000, *[nan] * 5, 0])
    assert_allclose(table.B99999_001E_se, [2000, 1000, 0, *[nan] * 5, 13 / 1.645])
    flags = {"03005": "controlled", "03009": "censored", "03011": "censored"}
    assert table.B99999_001E_flag.dropna().to_dict() == flags


@pytest.mark.parametrize("as_json", [False, True])
def test_acs_api(saved, as_json):
    path = FILES / "f04_acs_api.csv"
    if as_json:
        path = saved(json.dumps(list(csv.reader(path.read_text().splitlines()))), "api.json")
    table = read_table(path).set_index("area")
    assert_allclose(table.B99999_001E, [52300, 61000, *[nan] * 4])
    assert_allclose(table.B99999_001M, [3290, 0, *[nan] * 4])
    assert table.B99999_001E_flag.dropna().to_dict() == {"03003": "controlled", "03007": "censored"}
    assert np.nanmin(table.select_dtypes("number")) == 0


def test_a_margin_that_is_merely_zero_is_not_exact(saved):
    assert read_table(saved(ACS.replace('"13"', '"0"'))).attrs == {}


def test_the_state_among_acs_counties_is_no_area(saved):
    with pytest.warns(PyfhWarning, match="0400000US03, Examplia"):
        assert len(read_table(saved(ACS + '"0400000US03","Examplia","55000","90",\n'))) == 9


def test_census_codes_under_other_headers_are_not_numbers(saved):
    with pytest.warns(PyfhWarning, match="line 3: -666666666"):
        assert np.isnan(read_table(saved("area,income\nA,5\nB,-666666666\n")).income[1])
