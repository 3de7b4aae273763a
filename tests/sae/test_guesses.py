"""What pyfh infers from a table rests on evidence, is printed, and can be stated instead."""

import numpy as np
import pandas as pd
import pytest

import pyfh
from pyfh import FayHerriot, InputError


def totals(kind, seed=0, areas=60, expected=45, spread=0.1):
    """Simulated totals of skewed units, whose squared CVs are all near 1/n or above."""
    rng = np.random.default_rng(seed)
    N = np.round(rng.lognormal(7, 0.6, areas))
    rate, means = expected / N.mean(), 100 * rng.lognormal(0, spread, areas)
    n = np.maximum(rng.poisson(rate * N), 2)
    units = [mean * rng.lognormal(-0.6, 1.1, k) for mean, k in zip(means, n, strict=True)]
    if kind == "mean":
        y, se = N * [u.mean() for u in units], N * [u.std(ddof=1) for u in units] / n**0.5
    else:
        y, se = np.array([[u.sum(), np.sqrt(u @ u)] for u in units]).T / rate
    return pd.DataFrame({"N": N, "n": n, "y": y, "se": se, "truth": N * means})


def of_totals(table, formula="y ~ 1", **options):
    given = {"se": "se", "statistic": "total", "size": "n", "population": "N"}
    return FayHerriot(formula, table, **given | options)


@pytest.mark.parametrize("kind", ["mean", "sum"])
def test_a_weighted_sum_is_told_from_n_times_a_mean(kind):
    models = [of_totals(totals(kind, seed)) for seed in range(10)]
    assert [model.arguments["total_from"] for model in models] == [kind] * 10
    covered = []
    for model in models:
        table, fit = model.data, model.sample(seed=1)
        assert np.array_equal(fit.spec.areas.survey, table.y) == (kind == "mean")
        assert f"total_from={kind!r}" in repr(fit)
        covered.append(table.truth.between(fit.estimates().ci_low, fit.estimates().ci_high))
    assert np.mean(covered) > 0.92


def test_a_stated_reading_wins_and_is_saved(tmp_path):
    fit = of_totals(totals("sum"), total_from="mean").sample(seed=1)
    fit.save(tmp_path / "fit.pyfh")
    loaded = pyfh.load(tmp_path / "fit.pyfh")
    assert np.array_equal(loaded.spec.areas.survey, totals("sum").y)
    assert "total_from='mean'" in repr(loaded)


def test_totals_that_do_not_show_their_kind_are_asked_about():
    table = totals("sum", areas=20, expected=10, spread=0.6).assign(z=lambda d: d.y)
    with pytest.raises(InputError, match=r"total_from='sum'.*total_from='mean'"):
        of_totals(table).sample()
    with pytest.raises(InputError, match=r"For z: .*total_from='sum'"):
        of_totals(table, "y + z ~ 1", se=["se", "se"]).sample()
    assert of_totals(table, total_from="sum").vetted().arguments["total_from"] == "sum"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"total_from": "ht"}, "'sum' or 'mean'"),
        ({"total_from": "sum", "size": None}, "needs size"),
    ],
)
def test_a_reading_that_cannot_be_applied(options, message):
    with pytest.raises(InputError, match=message):
        of_totals(totals("sum"), **options)


def test_most_small_tables_of_skewed_means_are_refused():
    rng, refused = np.random.default_rng(1), 0
    for _ in range(100):
        x, n = rng.normal(size=15), rng.integers(50, 200, 15)
        truth = 100 + 13 * x + rng.normal(0, 7, 15)
        units = [t * rng.lognormal(-1.125, 1.5, k) for t, k in zip(truth, n, strict=True)]
        y, se = np.array([[u.mean(), u.std(ddof=1) / len(u) ** 0.5] for u in units]).T
        refused += bool(FayHerriot.from_arrays(y, np.c_[np.ones(15), x], se=se)._refusal)
    assert refused >= 75


@pytest.mark.parametrize(("share", "n"), [(0.4, 100), (0.01, 2000), (0.1, 200_000)])
@pytest.mark.parametrize("options", [{"statistic": "proportion"}, {"transform": "logit"}])
def test_errors_in_percent_are_refused(share, n, options):
    y = np.random.default_rng(1).binomial(n, share, 20) / n
    table = pd.DataFrame({"y": y, "n": n, "se": 100 * np.sqrt(y * (1 - y) / n)})
    with pytest.raises(InputError, match="in percent"):
        FayHerriot("y ~ 1", table, se="se", size="n", **options)
    # A design effect of 25 is large, but possible.
    FayHerriot("y ~ 1", table, se="se / 20", size="n", **options)


def state(withheld, head=None, farms=None):
    """Counties of about 5,000 head, and a last row that is by default their sum."""
    parts = np.random.default_rng(1).normal(5000, 900, 18).round()
    table = pd.DataFrame({"county": [*"ABCDEFGHIJKLMNOPQR", "Eastland"], "se": 300.0})
    table["head"] = [*parts, head or parts.sum()]
    table["farms"] = [*parts // 50, farms or (parts // 50).sum()]
    table.loc[: withheld - 1, "head"] = np.nan
    return table


@pytest.mark.parametrize("formula", ["head ~ 1", "head ~ farms"])
@pytest.mark.parametrize("table", [state(1), state(5), state(0)[1:]], ids=["one", "five", "absent"])
def test_a_whole_is_found_though_parts_are_withheld(table, formula):
    with pytest.raises(InputError, match="Eastland has about the sum"):
        FayHerriot(formula, table, se="se", area="county")
    panel = pd.concat([table.assign(year=year) for year in (1, 2)], ignore_index=True)
    with pytest.raises(InputError, match="Eastland has about the sum"):
        FayHerriot(formula, panel, se="se", area="county", time="year")
    FayHerriot(formula, table, se="se", area="county", keep_totals=True)


@pytest.mark.parametrize("table", [state(2, farms=1200), state(2, 300_000), state(2, 60_000)])
def test_a_large_area_is_no_whole(table):
    assert len(FayHerriot("head ~ farms", table, se="se", area="county").areas) == 19


@pytest.mark.parametrize("whole", [59, "59", "00059", "US", "07", "DE_TOT"])
def test_a_short_code_among_counties_is_a_whole(whole):
    codes = [whole, *(type(whole)(code) for code in range(7001, 7021, 2))]
    table = pd.DataFrame({"code": codes, "y": np.arange(11.0), "se": 1.0})
    with pytest.raises(InputError, match=f"^{whole} has the"):
        FayHerriot("y ~ 1", table, se="se", area="code")
