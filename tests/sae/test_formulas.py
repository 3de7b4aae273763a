"""Formulas as R users write them, and the rows and values that a model refuses."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import pyfh
from pyfh import FayHerriot, InputError
from pyfh.sae.inputs.columns import Columns
from pyfh.sae.inputs.formulas import response
from pyfh.sae.inputs.rows import require_areas

FILES = Path(__file__).parents[1] / "io" / "files"
DATA = pd.read_csv(FILES / "p19_unlisted_level.csv")
WIDE = pd.read_csv(FILES / "p16_dotted_names.csv").assign(x=DATA.x, g=DATA.g, n=np.arange(12) + 900)
WIDE = WIDE.assign(
    count=WIDE.y * WIDE.n, count_se=WIDE.se * WIDE.n, **{"yield": WIDE.x, "c": WIDE.x}
)


def model(formula="y ~ x", data=WIDE, **options):
    return FayHerriot(formula, data, **{"se": "se", "area": "county"} | options)


@pytest.mark.parametrize(
    "formula, options",
    [
        ("y ~ mean.inc", {}),
        ("y ~ `Pop. density`", {}),
        ("y ~ exp(log(`Pop. density`))", {}),
        ("y ~ sqrt(yield^2)", {}),
        ("y ~ ifelse(g == 'a', c, mean.inc)", {}),
        ("y ~ poly(x, 1, raw=TRUE)", {}),
        ("y ~ .", {"data": DATA.drop(columns="g")}),
        ("y ~ . - g", {"data": DATA}),
        ("count / n ~ x", {"se": "count_se / n"}),
        ("y ~ x", {"se": None, "variance": "se^2"}),
        ("y ~ x", {"data": WIDE.assign(count_se_n=1), "se": "count_se / n"}),
        ("y ~ x", {"data": WIDE.rename(columns={"se": "Error (%)"}), "se": "error (%)"}),
    ],
)
def test_spellings_of_one_line(formula, options):
    found = model(formula, **options).eblup().summary()["mean"]
    assert found.tolist()[:2] == pytest.approx([2.58849, 0.588449], 1e-5)


def test_powers_and_factors_mean_what_they_do_in_r():
    areas = model("y ~ I(x^2) + factor(g, levels=c('b', 'a', 'c'))").areas
    np.testing.assert_allclose(areas.X[:, 1:].T, [DATA.x**2, DATA.g == "a", DATA.g == "c"])
    assert model("y ~ log(mean.inc)").areas.coefficients[1] == "log(mean.inc)"


@pytest.mark.parametrize(
    "formula, options, message",
    [
        ("y ~ C(g, levels=['a','b'])", {}, "levels= lacks 'c'"),
        ("y ~ x + x^2", {}, r"I\(x\^2\)"),
        ("y ~ x + (1 + x + n | g)", {}, r"\|\|"),
        ("y ~ offset(log(n))", {}, "exposure="),
        ("y ~ d$x", {}, "by itself"),
        ("cbind(count, n) ~ x", {}, "size="),
        ("count / n ~ x", {"se": "count_se"}, "far too large"),
        ("y ~ x", {"se": "count_se / m"}, "no column 'm'"),
        ("y ~ x", {"se": "print(se) / n"}, "Cannot compute"),
    ],
)
def test_what_is_not_accepted_is_explained(formula, options, message):
    with pytest.raises(InputError, match=message):
        model(formula, **options)


def test_a_code_is_no_covariate():
    table = pd.read_csv(FILES / "p08_minus999.csv")
    with pytest.raises(InputError, match=r"'x' has -999.*Fenwick"):
        model(data=table)
    assert model(data=table.drop(5)).eblup().summary()["mean"]["x"] == pytest.approx(
        0.590, abs=1e-3
    )


@pytest.mark.parametrize("code", [-666666666, -2147483648, -9999, -99, 9999])
@pytest.mark.parametrize("column, formula", [("y", "y ~ x"), ("x", "y ~ g + abs(x)")])
def test_other_codes(code, column, formula):
    with pytest.raises(InputError, match=f"'{column}' has {code}.*Ashby"):
        model(formula, DATA.assign(**{column: DATA[column].mask(DATA.index == 0, code)}))


def test_values_among_their_like_are_no_codes():
    assert model(data=DATA.assign(x=np.linspace(-999, 999, 12))).areas.X[0, 1] == -999


@pytest.mark.parametrize("other", ["north", "North "])
def test_one_name_spelt_two_ways(other):
    twice = ["North", other, *"ABCDEFGHIJ"]
    table = DATA.assign(name=twice, zone=np.resize(["North", other, "South"], 12), w=2)
    for call in (
        lambda: model(data=table, area="name"),
        lambda: model(data=table, nested_in="zone"),
        lambda: model("y ~ zone", table),
        lambda: pyfh.direct_estimates(table, "y", area="g", weight="w", strata="zone"),
    ):
        with pytest.raises(InputError, match=f"both 'North' and '{other}'"):
            call()


def test_a_total_is_refused_in_a_data_frame_too():
    table = pd.read_csv(FILES / "s01_batch_state_rows.csv").query("crop == 'corn'")
    with pytest.raises(InputError, match="Illinois has the sum"):
        model("acres ~ corn", table)
    assert len(model("acres ~ corn", table, keep_totals=True).areas) == 16
    with pytest.raises(InputError, match="State total has the name"):
        model(data=DATA.replace("Lyle", "State total"))
    with pytest.raises(InputError, match="0 and 99000 have the code"):
        model("Poverty Percent ~ 1", pd.read_csv(FILES / "p13_saipe_parents.csv"), area="County ID")


def test_a_panel_has_a_total_at_each_time():
    table = pd.read_csv(FILES / "s01_batch_state_rows.csv")
    labels = pd.MultiIndex.from_frame(table[["county", "crop"]])
    with pytest.raises(InputError, match=r"^Illinois has the sum"):
        require_areas(Columns(labels), table.acres.to_numpy(), False)
    kept = (table.county != "Illinois").to_numpy()
    require_areas(Columns(labels[kept]), table.acres.to_numpy()[kept], False)


def test_whole_numbers_may_be_floats():
    np.testing.assert_array_equal(
        model().sample(draws=500.0, seed=1.0).estimates(), model().sample(500, seed=1).estimates()
    )


def test_an_infinite_population_has_no_correction():
    records = pd.read_csv(FILES / "p22_fpc_inf.csv")
    table = pyfh.direct_estimates(records, "y", area="a", weight="w", strata="s", fpc="N")
    assert table.se.tolist() == pytest.approx([0.6508558, 0.8592823])


def test_a_damaged_saved_fit_is_one_message(tmp_path):
    model().eblup().save(path := tmp_path / "fit.pyfh")
    whole, refused = path.read_bytes(), 0
    for at in range(0, len(whole), len(whole) // 60):
        path.write_bytes(whole[:at] + b"\xff" * 8 + whole[at + 8 :])
        try:
            pyfh.load(path)
        except InputError:
            refused += 1
    assert refused > 20


LOGIC = pd.DataFrame(
    {
        "a": [1, 1, 0, 0, 1, np.nan, np.nan],
        "b": [1, 0, 1, 0, np.nan, 1, 0],
        "k": pd.Categorical(["2", "1", "3", "2", None, "1", "2"]),
        "grade": pd.Categorical([*"cabbcab"], [*"cba"], ordered=True),
        "state": ["17", "18", "17", "19", "17", "18", None],
    }
)
NA = np.nan


@pytest.mark.parametrize(
    "side, expected",  # What R gives.
    [
        ("I((a == 1) + (b == 1))", [2, 1, 1, 0, NA, NA, NA]),
        ("(a == 1) - (b == 1)", [0, 1, -1, 0, NA, NA, NA]),
        ("I(-(grade > 'c') - (grade > 'b'))", [0, -2, -1, -1, 0, -2, -1]),
        ("I(a < 1)", [0, 0, 1, 1, 0, NA, NA]),
        ("a > 0 & b < 1", [0, 1, 0, 0, NA, 0, NA]),
        ("a > 0 | b > 0", [1, 1, 1, 0, 1, 1, NA]),
        ("(a > 0) & (b < 1)", [0, 1, 0, 0, NA, 0, NA]),
        ("!a == 1", [0, 0, 1, 1, 0, NA, NA]),
        ("k == 2", [1, 0, 0, 1, NA, 0, 1]),
        ("state != 17", [0, 1, 0, 1, 0, 1, NA]),
        ("a == '1'", [1, 1, 0, 0, 1, NA, NA]),
        ("k.isin(['1', '3'])", [0, 1, 1, 0, NA, 1, 0]),
        ("ifelse(a > 0, b, 5)", [1, 0, 5, 5, NA, NA, NA]),
        ("ifelse(is.na(a), 7, a)", [1, 1, 0, 0, 1, 7, 7]),
        ("a - mean(a, na.rm=TRUE)", [0.4, 0.4, -0.6, -0.6, 0.4, NA, NA]),
    ],
)
def test_logic_is_that_of_r(side, expected):
    columns = Columns.of(len(LOGIC), LOGIC.index, LOGIC, None)
    np.testing.assert_allclose(response(f"{side} ~ 1", columns), expected)


@pytest.mark.parametrize(
    "side, names, values",
    [
        ("x > 10 & n < 908", ["I(x > 10 & n < 908)"], [(WIDE.x > 10) & (WIDE.n < 908)]),
        ("(g == 'a') + (g == 'b')", ["I(g == 'a')", "I(g == 'b')"], [WIDE.g == c for c in "ab"]),
        ("((g == 'a') | (g == 'b'))", ["I(g == 'a' | g == 'b')"], [WIDE.g != "c"]),
        ("x + !late", ["x", "I(!late)"], [WIDE.x, WIDE.n <= 905]),
        ("x:(n > 905)", ["x:I(n > 905)"], [WIDE.x * (WIDE.n > 905)]),
        ("factor(n > 905)", ["C(n > 905)[T.True]"], [WIDE.n > 905]),
        ("I(x / sd(x))", ["I(x / sd(x))"], [WIDE.x / WIDE.x.std()]),
        ("arrow", ["arrow[T.b]", "arrow[T.c]"], [WIDE.g == c for c in "bc"]),
    ],
)
def test_conditions_are_terms(side, names, values):
    table = WIDE.assign(late=WIDE.n > 905, arrow=WIDE.g.astype(pd.ArrowDtype(pa.string())))
    areas = model(f"y ~ {side}", table).areas
    assert list(areas.coefficients[1:]) == names
    np.testing.assert_allclose(areas.X[:, 1:].T, np.array(values, float))


def test_a_condition_among_terms_needs_brackets():
    with pytest.raises(InputError, match="in brackets"):
        model("y ~ x + n > 905")


def test_a_natural_spline_goes_with_an_intercept():
    X = model("y ~ cr(x, df=3)").areas.X
    assert np.linalg.matrix_rank(X) == np.linalg.matrix_rank(np.column_stack([X, WIDE.x])) == 4
