import pytest
from numpy import nan
from numpy.testing import assert_array_equal

from pyfh import InputError, PyfhWarning, read_table

DIRECT = "area,y\n03001,1.5\n03003,2.5\nElm,3.5\n"


@pytest.fixture
def joined(saved):
    def join(other, first=DIRECT, **options):
        return read_table(saved(first), area="area", join=saved(other, "more.csv"), **options)

    return join


def test_rows_are_matched_by_area_whatever_its_case_and_zeros(joined):
    table = joined("x;AREA\n30;ELM\n10;3001\n20;3003\n")
    assert table.to_numpy().tolist() == [["03001", 1.5, 10], ["03003", 2.5, 20], ["Elm", 3.5, 30]]


def test_an_area_without_a_row_is_named(joined):
    with pytest.warns(PyfhWarning, match="no row for 03003"):
        assert_array_equal(joined("area,lower\nElm,3\n03001,1\n").lower, [1, nan, 3])


def test_extra_areas_are_named_or_added(joined):
    other = "area,x\n03001,1\nFir,4\n03003,2\nElm,3\n"
    with pytest.warns(PyfhWarning, match="left out Fir"):
        assert len(joined(other)) == 3
    table = joined(other, add_areas=True)
    assert table.area.iloc[-1] == "Fir"
    assert_array_equal(table[["y", "x"]].iloc[-1], [nan, 4])


def test_a_misspelt_area_is_an_error(joined):
    with pytest.raises(InputError, match=r"no row for Elm.*Elmm"):
        joined("area,lower\n03001,1\n03003,2\nElmm,3\n")


def test_two_rows_for_an_area_are_an_error(joined):
    with pytest.raises(InputError, match="more than one row for Elm"):
        joined("area,x\n03001,1\n03003,2\nElm,3\nElm,4\n")


def test_a_shared_column_that_tells_rows_apart_is_a_key(joined):
    first = "area,crop,y\nA,corn,1.5\nA,oats,2.5\n"
    assert joined("area,Crop,x\nA,oats,2\nA,corn,1\n", first).x.tolist() == [1, 2]
    assert joined("area,x\nA,7\n", first).x.tolist() == [7, 7]
    with pytest.warns(PyfhWarning, match="no row for A oats"):
        assert_array_equal(joined("area,crop,x\nA,corn,1\n", first).x, [1, nan])


def test_a_column_in_both_files_is_never_overwritten(joined):
    assert list(joined(DIRECT)) == ["area", "y"]
    with pytest.warns(PyfhWarning, match="y_more"):
        table = joined(DIRECT.replace("1.5", "9.5"))
    assert (table.y[0], table.y_more[0]) == (1.5, 9.5)


def test_totals_by_group_reach_every_row_of_their_group(joined):
    first = "area,crop,y\nA,corn,1.5\nA,oats,2.5\nB,corn,3.5\n"
    assert joined("crop,total\noats,3\ncorn,5\n", first).total.tolist() == [5, 3, 5]
    with pytest.raises(InputError, match="no column 'area' to join by"):
        joined("fips,x\nA,1\nB,2\n", first)


def test_the_exact_name_wins_across_files(joined):
    first, other = "area,Cash\nA,1.5\nB,2.5\n", "area,cash\nA,7.5\nB,8.5\n"
    table = joined(other, first, numbers="cash")
    assert (table.cash.tolist(), table.Cash.tolist()) == ([7.5, 8.5], [1.5, 2.5])
    with pytest.raises(InputError, match="could mean 'Cash' and 'cash'"):
        joined(other, first, numbers="CASH")


@pytest.mark.parametrize("column", ["state", "st"])
def test_two_places_of_one_name_do_not_share_a_row(joined, column):
    first = f"{column},area,y\nIL,Adams,1.5\nIA,Adams,2.5\nIL,Bond,3.5\nIL,Cook,1.5\nIA,Polk,1.5\n"
    with pytest.raises(InputError, match=f"several rows named Adams.*{column}"):
        joined("area,x\nAdams,1\nBond,2\nCook,3\nPolk,4\n", first)
    other = f"{column},area,x\nIA,Adams,9\nIL,Adams,1\nIL,Bond,2\nIL,Cook,3\nIA,Polk,4\n"
    assert joined(other, first).x.tolist() == [1, 9, 2, 3, 4]
