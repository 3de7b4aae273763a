"""Area codes across tables, and codes for missing values at every door."""

import numpy as np
import pandas as pd
import pytest

import pyfh
from pyfh import InputError
from pyfh.errors import PyfhWarning
from pyfh.io.codes import match_codes
from pyfh.sae.inputs.missing import refuse_codes

RNG = np.random.default_rng(0)
TOWNS = np.array([f"0{1001 + 2 * i}" for i in range(12)])
CENSUS = pd.DataFrame({"town": TOWNS.repeat(200), "school": RNG.integers(4, 18, 2400)})
LEVEL = 8 + 0.08 * CENSUS.school + RNG.normal(0, 0.3, 12).repeat(200)
RECORDS = CENSUS.assign(income=np.exp(RNG.normal(LEVEL, 0.4)), w=10.0).iloc[::10]
AREAS = CENSUS.groupby("town", as_index=False).agg(school=("school", "mean"), N=("school", "size"))
POOR = {"indicator": "headcount", "line": 6000}


def unit(records=RECORDS, census=CENSUS, formula="income ~ school", **options):
    return pyfh.UnitLevel(formula, records, area="town", census=census, **options)


def estimates(model):
    return model.sample(200, seed=1).estimates().to_numpy()


@pytest.mark.parametrize(
    ("codes", "known", "places"),
    [
        ([1001, 1003.0, None, 7], ["01003", "01001"], [1, 0, -1, -1]),
        (["01001", "1003.0", "00"], [1003, 1001, 0], [1, 0, 2]),
        (["TOWN  A ", "Co\u0302te"], ["Côte", "Town A"], [1, 0]),
        (["01", "1", "001", 1], ["1", "01"], [1, 0, -1, 0]),
    ],
)
def test_codes_match_whatever_their_spelling(codes, known, places):
    assert match_codes(codes, known).tolist() == places


@pytest.mark.parametrize("options", [POOR, POOR | {"areas": AREAS[:5]}, {}])
def test_records_without_leading_zeros_are_of_the_same_towns(options):
    bare = RECORDS.astype({"town": int})
    np.testing.assert_array_equal(estimates(unit(bare, **options)), estimates(unit(**options)))


def test_a_panel_matches_its_areas_and_its_times():
    census = pd.concat([CENSUS.assign(year=2020), CENSUS.assign(year=2021)])
    records = RECORDS.assign(year=np.resize([2020, 2021], len(RECORDS)))
    other = records.astype({"town": int, "year": str})
    ours, theirs = (unit(table, census, time="year").areas.direct for table in (records, other))
    np.testing.assert_array_equal(ours, theirs)


def test_nothing_goes_unmatched_in_silence():
    misspelt = RECORDS.replace({"town": {"01001": "O1001"}})
    with pytest.raises(InputError, match="O1001"):
        unit(misspelt, **POOR)
    with pytest.warns(PyfhWarning, match="O1001, and no record is of 01001"):
        unit(misspelt, areas=AREAS, **POOR)
    twice = CENSUS.assign(town=CENSUS.town.mask(CENSUS.index < 50, "01001 "))
    with pytest.raises(InputError, match="both '01001 ' and '01001'"):
        unit(census=twice, areas=AREAS)
    assert "census also has 01023" in str(unit(areas=AREAS[:-1], **POOR).sample(200, seed=1))


def test_values_and_totals_are_matched_too():
    table = AREAS.assign(y=RNG.normal(20, 3, 12), state=["01", "02"] * 6)
    se = {int(town): 1.0 + i for i, town in reversed(list(enumerate(TOWNS)))}
    known = pyfh.Constraints(total={2: 125, 1: 115}, by="state")
    found = pyfh.FayHerriot("y ~ 1", table, se=se, area="town", constraints=known).sample(seed=1)
    assert found.estimates().direct_se.tolist() == list(range(1, 13))
    assert found.estimates().estimate[::2].sum() == pytest.approx(115)


def coded(table, column, code):
    return table.assign(**{column: table[column].mask(np.arange(len(table)) % 97 == 3, code)})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: unit(census=coded(CENSUS, "school", 99)), "'school' has 99"),
        (lambda: unit(census=coded(CENSUS.assign(n=2), "n", 9999), count="n"), "'n' has 9999"),
        (lambda: unit(coded(RECORDS, "w", 99999), weight="w"), "'w' has 99999"),
        (
            lambda: unit(census=None, areas=coded(AREAS, "school", -999), population="N"),
            "'school' has -999.*01007",
        ),
        *[
            (lambda f=f: unit(coded(RECORDS, "income", np.nan), formula=f), "response is missing")
            for f in ("I(income < 8000) ~ school", "ifelse(income < 8000, 1, 0) ~ school")
        ],
        (lambda: unit(census=CENSUS.assign(school=12 * CENSUS.school)), "median of 'school'"),
        (lambda: unit(RECORDS.assign(d=0), CENSUS.assign(d=1), "income ~ d"), "d are constant"),
    ],
)
def test_what_is_no_value_is_refused_at_every_door(call, message):
    with pytest.raises(InputError, match=message):
        call()


@pytest.mark.parametrize(
    ("values", "refused"),
    [
        ([*range(26)] * 2 + [99, 99], True),
        ([*range(26)] * 2 + [97, 98, 99, 99], True),
        ([*range(0, 9000, 100), -9, -8, -9], True),
        ([*range(100)] * 2, False),
        ([3, 5, 8, 9, 11, 14, 17, 20, 22, 99], False),
        ([*range(-9, 60)] * 2, False),
        ([*range(1000, 1040), 99], False),
    ],
)
def test_codes_are_told_from_true_values(values, refused):
    try:
        refuse_codes("x", np.array(values, float), str)
    except InputError:
        assert refused
    else:
        assert not refused


@pytest.mark.parametrize("term", ["scale(school)", "poly(school, 1)", "I(school - mean(school))"])
def test_a_census_gets_the_records_centres(term):
    ours, plain = unit(formula=f"income ~ {term}").eblup(), unit().eblup()
    np.testing.assert_allclose(ours.estimates().estimate, plain.estimates().estimate, rtol=1e-5)


def test_a_long_tail_in_the_census_is_no_change_of_scale():
    land = np.random.default_rng(1).lognormal(0, 1.5, 2400)
    land[5::200] = 4000 + np.arange(12)
    model = unit(RECORDS.assign(land=land[::10]), CENSUS.assign(land=land), "income ~ land")
    np.testing.assert_allclose(model.areas.X[:, 1], land.reshape(12, 200).mean(axis=1), rtol=0.15)


def test_true_and_false_in_a_file(tmp_path):
    poor = RECORDS.income < 6000
    RECORDS.assign(poor=poor.map({True: "TRUE", False: "FALSE"})).to_csv(tmp_path / "r.csv")
    records = pyfh.read_table(tmp_path / "r.csv")
    shares = poor.groupby(RECORDS.town).mean()
    for formula, expected in {"poor": shares, "!poor": 1 - shares, "poor == TRUE": shares}.items():
        found = unit(records, formula=f"{formula} ~ school").sample(200, seed=1).estimates()
        np.testing.assert_allclose(found.direct, expected)
    direct = pyfh.direct_estimates(records, "poor", area="town", weight="w")
    np.testing.assert_allclose(direct.direct, shares)
