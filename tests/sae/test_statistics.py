"""statistic=, and the bare call, on simulated populations whose true values are known."""

import numpy as np
import pandas as pd
import pytest

import pyfh
from pyfh import Constraints, FayHerriot, InputError
from tests.sae.common import (
    allow_short_chains,
    assert_publishable,
    case,
    illinois,
    read,
)

AREAS = 50


def survey(statistic, seed, n=300):
    """A simple random sample's table from skewed units, and the areas' true values."""
    rng = np.random.default_rng(seed)
    sizes = np.round(rng.lognormal(3.8, 1, AREAS)).astype(int) + 3
    area, z = np.repeat(np.arange(AREAS), sizes), rng.normal(size=AREAS)
    x = rng.lognormal(0, 0.6, len(area))
    y = x * np.exp(0.15 * rng.normal(size=AREAS) + 0.2 * z)[area] * rng.gamma(4, 0.25, len(area))
    units = pd.DataFrame(
        {"area": area, "x": x, "y": (y > 3.5) * 1.0 if statistic == "proportion" else y}
    )
    groups = units.groupby("area")
    frame = pd.DataFrame({"area": range(AREAS), "N": sizes, "z": z, "x_total": groups.x.sum()})
    sample = units.sample(n, random_state=rng).assign(w=len(units) / n, units=len(units))
    kind = "total" if statistic == "total" else "mean"
    table = pyfh.direct_estimates(
        sample, "y", area="area", weight="w", fpc="units", areas=frame, statistic=kind
    )
    return table, (groups.y.sum() if kind == "total" else groups.y.mean()).to_numpy()


def model(statistic, table, **options):
    given = {"se": "se", "area": "area", "size": "sample_size", "population": "N"}
    given |= {"exposure": "x_total"} if statistic == "total" else {}
    return FayHerriot("direct ~ z", table, statistic=statistic, **given | options)


@pytest.mark.parametrize(
    ("statistic", "options"),
    [
        ("mean", {}),
        ("proportion", {}),
        ("total", {}),
        ("total", {"size": None, "population": None}),
    ],
)
@allow_short_chains
def test_intervals_cover_and_the_level_is_right(statistic, options):
    covered, levels = [], []
    for seed in range(25):
        table, truth = survey(statistic, seed)
        found = (
            model(statistic, table, **options).sample(300, 2, seed, burn=100, thin=2).estimates()
        )
        covered.append((found.ci_low <= truth + 1e-12) & (truth <= found.ci_high + 1e-12))
        levels.append(found.estimate @ table.N.values / (truth @ table.N.values))
        assert found.ci_low.min() >= 0 or statistic == "mean"
    assert 0.92 < np.mean(covered) < 0.995
    assert np.mean(levels) == pytest.approx(1, abs=0.08)


@pytest.mark.parametrize("statistic", ["mean", "proportion", "total"])
def test_defaults_are_publishable_checked_and_reported(statistic, tmp_path):
    table, truth = survey(statistic, 1)
    weights = np.ones(AREAS) if statistic == "total" else table.N.to_numpy()
    known = Constraints(lower=0.5 * truth, total=weights @ truth, weights=weights)
    for constraints in (None, known):
        fit = model(statistic, table, constraints=constraints).sample(seed=1)
        assert fit.converged
        assert fit.check().table.ok["Level"]
    assert fit.info["thin"] < 20
    np.testing.assert_allclose(fit.arrays["theta"] @ weights, weights @ truth, rtol=1e-9)
    assert (fit.arrays["theta"] >= 0.5 * truth).all()
    fit.report(tmp_path / "report.html")
    assert f"a {statistic}" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize("statistic", ["mean", "proportion", "total"])
def test_a_fully_counted_area_has_no_error(statistic):
    table, truth = survey(statistic, 2)
    table.loc[:1, ["direct", "se", "sample_size"]] = np.column_stack([truth, 0 * truth, table.N])[
        :2
    ]
    found = model(statistic, table).sample(seed=1).estimates()
    assert found.estimate[:2].tolist() == truth[:2].tolist()
    assert found.sd[:2].tolist() == [0, 0]
    assert (found.sd[2:] > 0).all()


def test_unseen_units_are_binomial():
    """With the proportions all but known, an area's unseen count has the binomial distribution."""
    table = pd.DataFrame({"p": 0.2, "n": [10**6] * 29 + [5], "N": [10**9] * 29 + [15]})
    fit = FayHerriot("p ~ 1", table, likelihood="binomial", size="n", population="N").sample(seed=1)
    counts = 15 * fit.arrays["theta"][..., -1] - 1
    np.testing.assert_allclose(counts, counts.round(), atol=1e-9)
    assert [counts.mean(), counts.var()] == pytest.approx([2, 1.6], abs=0.12)


@pytest.mark.parametrize("statistic", ["mean", "proportion", "total"])
def test_large_samples_are_trusted(statistic):
    rng = np.random.default_rng(1)
    n, z, effect = rng.integers(3000, 9000, 200), rng.normal(size=200), rng.lognormal(0, 0.6, 200)
    truth = 0.3 + 0.03 * z + rng.normal(0, 0.02, 200)
    se = np.sqrt(effect * truth * (1 - truth) / n)
    table = pd.DataFrame({"direct": rng.normal(truth, se), "se": se, "z": z, "n": n})
    options = {"exposure": 1} if statistic == "total" else {}
    textbook = FayHerriot("direct ~ z", table, se="se").integrate().estimates()
    ours = FayHerriot("direct ~ z", table, se="se", statistic=statistic, size="n", **options)
    ours = ours.sample(seed=1).estimates()
    assert ((ours.estimate - textbook.estimate) / textbook.sd).abs().max() < 0.4
    np.testing.assert_allclose(ours.sd, textbook.sd, rtol=0.12)


def test_a_bare_call_on_sums_is_refused_but_the_textbook_model_is_there():
    table = survey("total", 3)[0]
    bare = FayHerriot("direct ~ x_total", table, se="se")
    for fit in (bare.sample, bare.integrate, lambda: pyfh.compare(bare, bare)):
        with pytest.raises(InputError, match=r"too low.*statistic='total'"):
            fit()
    written = FayHerriot("direct ~ x_total", table, se="se", likelihood="normal")
    pd.testing.assert_frame_equal(bare.eblup().estimates(), written.eblup().estimates())
    assert not written.integrate().check().table.ok["Level"]


def test_a_ratio_model_of_sums_is_repaired(tmp_path):
    table = survey("total", 3)[0]
    fit = FayHerriot("direct ~ x_total - 1", table, se="se", effect_scale="x_total").sample(seed=1)
    said = FayHerriot("direct ~ 1", table, se="se", statistic="total", exposure="x_total")
    np.testing.assert_allclose(fit.arrays["theta"], said.sample(seed=1).arrays["theta"])
    fit.report(tmp_path / "report.html")
    assert "rise with their own" in fit.info["repaired"]
    assert "rise with their own" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize("lone", [np.nan, 0])
def test_totals_of_very_few_units_cover_without_their_sizes(lone):
    rng, covered = np.random.default_rng(1), []
    for _ in range(20):
        N = np.ceil(rng.lognormal(4.2, 0.8, 60))
        n = np.clip(rng.poisson(N / 22 * rng.lognormal(0, 0.8, 60)), 1, N - 1).astype(int)
        truth = N * rng.lognormal(0, 0.1, 60)
        units = [x * rng.normal(1, 0.2, k) for x, k in zip(truth, n, strict=True)]
        se = [x.std(ddof=1) / len(x) ** 0.5 if len(x) > 1 else lone for x in units]
        table = pd.DataFrame({"y": map(np.mean, units), "se": se, "N": N})
        model = FayHerriot("y ~ 1", table, se="se", statistic="total", exposure="N")
        found = model.integrate().estimates()
        covered.append((found.ci_low <= truth) & (truth <= found.ci_high))
    assert 0.9 < np.mean(covered) < 0.98


@pytest.mark.parametrize("mirrored", [False, True])
def test_arcsines_of_small_counts_are_repaired(mirrored, tmp_path):
    rng = np.random.default_rng(1)
    x, n = rng.normal(size=400), rng.integers(2, 15, 400)
    truth = 0.04 * np.exp(0.3 * x + rng.normal(0, 0.3, 400))
    table = pd.DataFrame({"p": np.abs(mirrored - rng.binomial(n, truth) / n), "x": x, "n": n})

    def model(**options):
        return FayHerriot("p ~ x", table, size="n", transform="arcsine", **options)

    def level(fit):
        return np.abs(mirrored - fit.estimates().estimate).mean() / truth.mean()

    fit, written = model().sample(seed=1), model(likelihood="normal").sample(seed=1)
    assert level(written) < 0.6 and 0.85 < level(fit) < 1.15
    assert f"estimates are {mirrored:d}" in fit.info["repaired"]
    for saved in (fit, written):
        saved.save(tmp_path / "fit.pyfh")
        pd.testing.assert_frame_equal(pyfh.load(tmp_path / "fit.pyfh").summary(), saved.summary())
    with pytest.raises(InputError, match=r"arcsines are too.*statistic='proportion'"):
        model(prior=pyfh.HalfCauchy(0.1)).sample()


@pytest.mark.parametrize("statistic", ["mean", "proportion"])
def test_a_table_of_direct_estimates_fits_as_it_comes(statistic):
    table = survey(statistic, 4)[0]
    bare = FayHerriot("direct ~ z", table, se="se")
    assert f"statistic={statistic!r}" in bare.sample(seed=1).info["repaired"]
    with pytest.raises(InputError, match="standard error of zero"):
        bare.eblup()
    with pytest.raises(InputError, match=r"standard error of zero.*statistic="):
        FayHerriot("direct ~ z", pd.DataFrame(table.to_dict("list")), se="se")


def test_dropping_the_zeros_of_a_rare_proportion_is_refused():
    table = survey("proportion", 4)[0]
    with pytest.raises(InputError, match=r"drops the zeros.*statistic="):
        FayHerriot("direct ~ z", table, se="se", zero_se="unsampled").sample()


def test_sound_tables_are_seldom_refused():
    rng, refused = np.random.default_rng(1), 0
    for _ in range(300):
        n = rng.integers(10, 60)
        truth, se = rng.normal(100, 10, n), rng.lognormal(2.5, 0.8, n)
        refused += bool(FayHerriot.from_arrays(rng.normal(truth, se), np.ones(n), se=se)._refusal)
    assert refused <= 1


def test_published_tables_fit_as_written(shared):
    grapes = pd.read_csv(shared / "public-data/grapes_synthetic.csv")
    acs = pd.read_csv(shared / "public-data/acs2023_county_poverty.csv").dropna()
    rates = acs.assign(**{name: acs[name] / acs.pep for name in ("pov_count", "pov_se", "snap")})
    models = [
        illinois(),
        FayHerriot("direct_est ~ C(major_area)", pyfh.datasets.milk(), se="std_error"),
        FayHerriot("grapehect ~ area + workdays - 1", grapes, variance="var"),
        FayHerriot("pov_count ~ snap", acs, se="pov_se"),
        FayHerriot("pov_count ~ snap + pep - 1", acs, se="pov_se", effect_scale="pep"),
        FayHerriot("pov_count ~ snap", rates, se="pov_se"),
    ]
    assert all(model.vetted() is model.written for model in models)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"statistic": "median"}, "statistic must be one of"),
        ({"likelihood": "gamma"}, "likelihood must be one of"),
        ({"statistic": "mean"}, "needs size="),
        ({"statistic": "mean", "size": 9, "likelihood": "normal"}, "Give one of them"),
        ({"statistic": "mean", "size": 9, "smooth": "pooled"}, "no use for smooth="),
        ({"statistic": "mean", "size": 9, "population": 8}, "above the population for areas A01"),
        ({"statistic": "mean", "size": 1}, "says nothing of the sampling variance"),
        ({"statistic": "total"}, "needs exposure="),
        ({"statistic": "total", "exposure": 0}, "exposure is missing, zero or negative"),
        ({"statistic": "proportion", "size": 9}, "not a proportion.*A01.*percentages"),
        ({"likelihood": "binomial"}, "needs size="),
        ({"population": 9}, "say what is estimated"),
        ({"residual": "t"}, "StudentT"),
        ({"covariate_se": {"x3": 1}}, "must be a numeric term"),
        ({"covariate_se": {"x1": -1}}, "missing or negative for areas A01"),
        ({"covariate_se": {"x1": 1e3}}, "all noise"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(InputError, match=message):
        case("n01", **options)


def test_rounding_noise_is_a_zero():
    with pytest.raises(InputError, match="zero for area Dunmore"):
        FayHerriot("y ~ x", read("p01"), variance="v", area="county")


def test_the_ml_mse_of_an_unsampled_area():
    fit = FayHerriot("y ~ x", read("p17"), se="se", area="county").eblup("ml")
    assert fit.estimates().sd["Ashby"] ** 2 == pytest.approx(2.9718, abs=1e-4)


def test_an_eblup_needs_no_prior():
    with pytest.warns(pyfh.PyfhWarning, match="δ² = 0"):
        fit = FayHerriot("y ~ 1", read("p18"), se="se", area="county").eblup()
    assert fit.summary()["mean"].tolist() == pytest.approx([15.4828, 0], abs=1e-4)


def test_very_unequal_areas_under_floors_and_a_weighted_total():
    known = Constraints(lower="lo", total="T", weights="w")
    options = {"prior": pyfh.Shrinkage(), "effect_scale": "size", "constraints": known}
    assert_publishable(case("s04", "y ~ x + z", area="a", **options).sample(seed=1))


def test_an_interval_starts_at_a_bound_where_the_density_is_highest():
    fit = illinois(constraints=Constraints(lower="lower_tight")).sample(seed=1)
    table = fit.estimates()
    assert (table.ci_low == fit.model.data.lower_tight.to_numpy()).mean() > 0.9
    inside = (fit.arrays["theta"] >= table.ci_low.values) & (
        fit.arrays["theta"] <= table.ci_high.values
    )
    np.testing.assert_allclose(inside.mean(axis=(0, 1)), 0.95, atol=0.001)


@pytest.mark.parametrize(("sizes", "factor"), [([5] * 8, 1), ([5, 5, 5, 5, 6, 6, 6, 6], 11 / 9)])
def test_only_sizes_left_to_chance_have_short_errors(sizes, factor):
    table = pd.DataFrame({"y": np.arange(8.0), "n": sizes, "se": np.power(sizes, -0.5)})
    found = pyfh.FayHerriot("y ~ 1", table, se="se", statistic="mean", size="n")
    assert np.mean(found.areas.se**2 * sizes) == pytest.approx(factor, rel=0.01)


def test_a_rare_event_in_a_small_area_is_no_total():
    shares = np.r_[0.5, [0.03] * 16, np.zeros(13)]
    table = pd.DataFrame({"y": shares, "n": np.r_[2, [100] * 29]})
    found = pyfh.FayHerriot("y ~ 1", table, statistic="proportion", size="n").integrate()
    assert found.estimates().estimate[0] < 0.4


def test_one_large_sample_of_97_is_no_code_but_several_are():
    table = pd.DataFrame({"p": np.arange(40) % 3 / 4, "n": [97, *[4] * 39]})
    model = pyfh.FayHerriot("p ~ 1", table, size="n", statistic="proportion")
    assert model.arguments["size"][0] == 97
    table.loc[1, "n"] = 97
    with pytest.raises(pyfh.InputError, match="looks like a code"):
        pyfh.FayHerriot("p ~ 1", table, size="n", statistic="proportion")
