"""What a model accepts, and how it refuses the rest."""

import numpy as np
import pandas as pd
import pytest

import pyfh
from pyfh import FayHerriot
from tests.sae.common import case, illinois, read


def estimates(model):
    return model.integrate().estimates()


def assert_base(model, name="n01"):
    np.testing.assert_allclose(estimates(model), estimates(case(name)), rtol=1e-9)


@pytest.mark.parametrize(
    ("name", "formula", "message"),
    [
        ("n02", "y ~ x1 + x2", r"'se'.*zero for area A01.*one sampled unit.*zero_se"),
        ("n09", "y ~ x1 + x2 + x3", "^x1, x2 and x3 are collinear"),
        ("n10", "y ~ x1 + x2 + x3", "^x1, x2 and x3 are collinear"),
        ("n11", "y ~ x1 + x2", "Too few areas for this prior.*at least 5"),
        ("n12", "y ~ x1 + x2", "Too few areas for this prior.*at least 5"),
        ("n14", "y ~ x1 + x2", r"'x\d'.*A06"),
        ("n14", "y ~ x1 * center(x2)", r"'x\d'.*A06"),
        ("n15", "y ~ x1 + x2", "'se'.*A06"),
        ("n16", "y ~ x1 + x2", "A01 appears more than once"),
        ("n17", "y ~ x1 + x2", "'se' is negative for area A01"),
        ("n01", "y ~ x1 + x9", "no column 'x9'"),
        ("n01", "y ~ x1 + np.log(x9)", "no column 'x9'"),
        ("n01", "y ~ np.log(x1 - 5)", r"log\(x1 - 5\).*A04"),
        ("n01", "y ~ x1 +", "Cannot evaluate[^\x1b]*$"),
        ("n01", "y ~ fctor(x1)", "Cannot evaluate.*fctor"),
        ("n01", "y ~ C(area, Treatment('Z'))", "Cannot evaluate"),
        ("n01", "y + se ~ x1", "se= for each response"),
        ("n01", "~ x1", "one column of direct estimates"),
        ("n01", "y", "must read like"),
        ("n01", "y ~ 0", "no covariates"),
    ],
)
def test_bad_tables_and_formulas(name, formula, message):
    with pytest.raises(pyfh.InputError, match=message):
        case(name, formula).sample()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"se": None}, "needs standard errors"),
        ({"cv": 5}, "exactly one of"),
        ({"se": [1, 2]}, "one value for each"),
        ({"se": np.inf}, "infinite"),
        ({"effect_scale": 0}, "above zero"),
        ({"zero_se": "drop"}, "zero_se must be"),
        ({"prior": "jeffreys"}, "improper"),
        ({"prior": "flat"}, "must be 'flat_sd'"),
        ({"tau_prior": "flat_sd"}, "nested_in"),
        ({"beta_prior": pyfh.Normal([0, 0], 1)}, "mean for each of"),
        ({"beta_prior": pyfh.Normal(0, cov=-np.eye(3))}, "positive definite"),
        ({"se": None, "moe": 5, "moe_level": 90}, "moe_level"),
        ({"constraints": {"lower": 0}}, "pyfh.Constraints"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(pyfh.InputError, match=message):
        case("n01", **options)


def test_bad_priors():
    with pytest.raises(pyfh.InputError, match="improper"):
        pyfh.InverseGamma(0, 0)
    with pytest.raises(pyfh.InputError, match="above zero"):
        pyfh.HalfCauchy(-1)


def test_the_areas_that_each_prior_needs():
    data = read("n01")
    for prior, needed in (("flat_sd", 5), ("flat_variance", 6), (pyfh.Shrinkage(), 3)):
        assert np.isfinite(estimates(case(data.head(needed), prior=prior))).all(axis=None)
        with pytest.raises(pyfh.InputError, match=f"at least {needed} "):
            case(data.head(needed - 1), prior=prior).integrate()


def test_every_measure_of_uncertainty():
    data = read("n01")
    for options in (
        {"variance": data.se**2},
        {"cv": 100 * data.se / data.y},
        {"moe": 1.645 * data.se},
        {"moe": 1.959963984540054 * data.se, "moe_level": 0.95},
    ):
        assert_base(case(data, se=None, **options))


@pytest.mark.parametrize(
    "formula",
    ["y~x1+x2", "y ~ 1 + X1 + x2 + x1*1", "`y` ~ `x1` + I(x2)", "I(y) ~ scale(x1) + center(x2)",
     "y ~ 0 + one + x1 + x2", "y ~ one + x1 + x2 - 1", "y ~ `corn (acres)` + scale"],
)  # fmt: skip
def test_spellings_of_one_model(formula):
    data = read("n13").assign(one=1)
    data["corn (acres)"], data["scale"], data["acres"] = data.x1, data.x2, np.nan
    assert_base(case(data, formula.replace(" + x1*1", "")), "n13")


def test_nullable_and_object_columns():
    data = read("n13")
    for table in (data.convert_dtypes(), data.astype(object)):
        assert_base(case(table), "n13")


@pytest.mark.parametrize("column", ["y", "se", "x1"])
def test_numbers_stored_as_text_are_refused(column):
    data = read("n01").astype({column: str})
    with pytest.raises(pyfh.InputError, match=f"'{column}' holds text"):
        case(data)
    data.loc[4, column] = "#DIV/0!"
    with pytest.raises(pyfh.InputError, match=f"'{column}' holds text.*#DIV/0.*area A05\\."):
        case(data)


def test_categories():
    data = read("n01")
    data["code"] = np.resize(["01", "02", "03"], len(data))
    data["region"] = data.code.map({"01": "n", "02": "s", "03": "w"})
    data["kind"] = pd.Categorical(data.region, ["n", "s", "unused", "w"])
    tables = [estimates(case(data, f"y ~ x1 + {term}")) for term in ("C(code)", "region", "kind")]
    np.testing.assert_allclose(tables[0], tables[1])
    np.testing.assert_allclose(tables[0], tables[2])
    data.loc[data.region == "w", "y"] = np.nan
    with pytest.raises(pyfh.InputError, match=r"region\[T.w\] is constant among the sampled"):
        case(data, "y ~ region")
    data.loc[3, "region"] = None
    with pytest.raises(pyfh.InputError, match=r"'region'.*A04"):
        case(data, "y ~ region")


def test_series_are_aligned_or_refused():
    data = read("n01")
    indexed = data.set_index("area")
    shuffled = indexed.sample(frac=1, random_state=1)
    X = shuffled[["x1", "x2"]].assign(one=1)
    assert_base(FayHerriot.from_arrays(indexed.y, X, se=shuffled.se))
    assert_base(case(data, se=shuffled.se))
    assert_base(case(data, se=data.se[::-1]))
    with pytest.raises(pyfh.InputError, match="lacks area A01"):
        FayHerriot.from_arrays(indexed.y, X, se=indexed.se[1:])
    with pytest.raises(pyfh.InputError, match="which value is whose"):
        FayHerriot.from_arrays(indexed.y, X, se=data.se)


def test_row_numbers_are_not_mistaken_for_area_codes():
    data = read("n01").assign(area=np.roll(np.arange(30), 1))
    by_code = data.set_index("area").se.sort_index()
    assert_base(case(data, se=by_code))
    assert_base(case(data, se=data.se))
    with pytest.raises(pyfh.InputError, match="which value is whose"):
        case(data, se=by_code.rename_axis(None))


def test_a_response_transformed_in_the_formula():
    data = read("n13")
    with pytest.warns(pyfh.PyfhWarning, match=r"those of log\(y\).*transform="):
        assert case(data, "log(y) ~ sqrt(x1)").areas.sampled.sum() == 28
    with pytest.raises(pyfh.InputError, match="cv= does not carry over"):
        case(data, "log(y) ~ x1", se=None, cv=5)
    data.loc[0, "y"] = -1
    with pytest.raises(pyfh.InputError, match="undefined for area A01"):
        case(data, "log(y) ~ x1")


def test_cvs_that_look_like_fractions():
    with pytest.raises(pyfh.InputError, match="percent"):
        case("n01", se=None, cv=0.05)


def test_only_the_responses_own_flag_makes_a_zero_exact():
    data = read("n02").assign(flag=["controlled", *[""] * 29])
    assert case(data.rename(columns={"flag": "y_flag"})).areas.exact.sum() == 1
    with pytest.raises(pyfh.InputError, match="A01"):
        case(data.rename(columns={"flag": "x1_flag"}))


def test_zero_standard_errors():
    data = read("n02")
    dropped = estimates(case(data.assign(y=data.y.where(data.se > 0))))
    table = estimates(case(data, zero_se="unsampled"))
    np.testing.assert_allclose(table.estimate, dropped.estimate)
    assert table.direct.iloc[0] == 122.56
    data.loc[:3, ["y", "se"]] = 0
    with pytest.raises(pyfh.InputError, match=r"A01, A02, A03 and A04.*improper"):
        case(data, zero_se="exact")


def test_a_tie_within_a_district_takes_a_prior_that_allows_it():
    y, se = [3.0, 3, 1, 6, 4, 2, 5, 7, 9, 2], [0, 0, 0, *[1.0] * 7]
    given = {"se": se, "zero_se": "exact", "nested_in": np.arange(10) // 2}
    model = pyfh.FayHerriot.from_arrays(y, np.ones(10), **given)
    assert model.arguments["prior"] == pyfh.Shrinkage()
    assert model.integrate().summary().loc["delta2", "ci_low"] > 0.01
    with pytest.raises(pyfh.InputError, match="improper"):
        pyfh.FayHerriot.from_arrays(y, np.ones(10), prior="flat_sd", **given)


def test_arguments_rebuild_the_model():
    constraints = pyfh.Constraints(lower="lower", total=11799, weights=1)
    model = illinois(constraints=constraints, nested_in="district", smooth="~ corn")
    again = FayHerriot.from_arrays(**model.arguments)
    np.testing.assert_array_equal(*(m.sample(seed=1).arrays["theta"] for m in (model, again)))


def test_the_callers_table_is_neither_changed_nor_followed():
    data = pyfh.datasets.illinois()
    model = illinois(data)
    before = model.sample(seed=1).aggregate("district")
    pd.testing.assert_frame_equal(data, pyfh.datasets.illinois())
    data.loc[:, ["acres", "district"]] = [0.0, "D"]
    pd.testing.assert_frame_equal(model.sample(seed=1).aggregate("district"), before)


@pytest.mark.parametrize(
    ("options", "call", "message"),
    [
        ({"df": 5}, lambda m: m.eblup(), "not defined with df"),
        ({"transform": "log"}, lambda m: m.eblup(), "not defined with transform"),
        ({"constraints": pyfh.Constraints(lower=0)}, lambda m: m.eblup(), "constraints"),
        ({"df": 5}, lambda m: m.sample(method="exact"), "takes 'gibbs'"),
        ({}, lambda m: m.sample(method="metropolis"), "does not fit"),
        ({}, lambda m: m.sample(sweeps=3), "sweeps= is for"),
        ({}, lambda m: m.sample(draws=0), "draws must be"),
        ({}, lambda m: m.sample(thin=1.5), "thin must be"),
        ({}, lambda m: m.sample(seed=-1), "seed must be"),
        ({}, lambda m: m.sample(draws=10**12), r"integrate\(\)"),
        ({}, lambda m: m.eblup("em"), "'reml'"),
        ({}, lambda m: m.integrate().estimates(95), "level must"),
    ],
)
def test_bad_requests(options, call, message):
    with pytest.raises(pyfh.InputError, match=message):
        call(illinois(**options))
