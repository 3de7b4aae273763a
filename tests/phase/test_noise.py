"""The default noise model: against dense algebra, and on simulated and real surveys."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from pyfh import InputError, PyfhWarning
from pyfh._schedule import Schedule
from pyfh.diagnostics import mcse_mean
from pyfh.phase import Normal, PhaseCurve, evaluate, fit_objects, sample_objects
from pyfh.phase.epochs import epochs
from pyfh.phase.models import MODELS
from pyfh.phase.noise import Survey, learn
from pyfh.phase.sampler.chains import sample
from pyfh.phase.tables import split_curves
from tests.reference.phase import TYPICAL, covariance, curve, simulate, simulate_survey


def small_object(timed, grouped=False):
    """Three bands, an outlier, and rows in the kernels' order. `grouped`: blocks and stations."""
    rows = simulate_survey(np.random.default_rng(3), 1, 2, 4)
    rows["band"] = np.resize(list("rggrrirgi"), len(rows))
    rng = np.random.default_rng(3)
    if grouped:
        rows["night"] //= 2
        rows["mjd"] = rows.groupby("night")["mjd"].transform("first") + 0.01 * (rows.index % 6)
        rows["band"], rows["station"] = list("rrrgggiiirrrrrrgggiiiggg"), rows["night"] % 2
    nights = rng.normal(0, 0.05, 8)[rows["night"]] + 0.1 * rows.get("station", 0)
    rows["mag"] = rng.normal(curve("HG", rows["alpha"].to_numpy(), [7, 0.45]) + nights, 0.06)
    rows.loc[7, "mag"] += 1.5
    rows = rows if timed else rows.drop(columns="mjd")
    curves = split_curves(rows, MODELS["HG"], {}, False, False, True)
    survey = Survey(MODELS["HG"], curves.observations, curves.first_curve, True)
    assert survey.in_blocks[0] == (timed and grouped)
    rows["block"] = rows["band"] + rows["night"].astype(str)
    # So few nights leave pauses that are long enough to end an apparition.
    rows = rows.loc[curves.observations.rows[survey.order]].assign(apparition=survey.apparition)
    return rows, survey


def slopes_at(alpha, g):
    return (curve("HG", alpha, [0, g + 1e-6]) - curve("HG", alpha, [0, g - 1e-6])) / 2e-6


def departures_at(alpha, learned, survey):
    halfway = (learned.shared[0, 1] + learned.params[survey.band, 1]) / 2
    return 0.5 * slopes_at(alpha, halfway)[:, None]


@pytest.mark.parametrize("grouped", [False, True])
@pytest.mark.parametrize("timed", [True, False])
def test_posterior_and_evidence_match_dense_brute_force(timed, grouped):
    rows, survey = small_object(timed, grouped)
    run = sample(survey, {"H": Normal(7, 0.2)}, Schedule.checked(3000, 4, 1, None, None, 1, False))
    learned = run.target.learned
    assert learned.trust[rows.index.get_loc(7)] < 0.05

    rng, size = np.random.default_rng(1), 30_000
    typical = stats.gmean(rows["error"])
    # Thinning a log-uniform variable gives the scatter's prior.
    scatter = stats.loguniform(typical / 100, 1e3).rvs(5 * size, rng)
    scatter = scatter[rng.uniform(size=5 * size) < 1 / (1 + (scatter / 0.3) ** 2)][:size]
    g, share = rng.uniform(-0.253, 1.194, size), timed * rng.uniform(size=size)
    apparition, shape = (stats.lomax(3, scale=3 * x).rvs(size, rng) for x in (0.08, 0.06))
    ratios = rng.normal(0, 0.5, (size, 3))
    rest, part = scatter * np.sqrt(1 - share), timed * grouped * rng.uniform(size=size)
    own = (rest * np.sqrt(1 - part))[:, None] * np.exp(ratios - ratios.mean(1, keepdims=True))
    block, station = rest * np.sqrt(part), stats.lomax(3, scale=0.3).rvs(size, rng)
    more = {"block": block, "station": station} if grouped else {}
    night, band = scatter * np.sqrt(share), np.eye(3)[survey.band]
    alpha = rows["alpha"].to_numpy()
    slopes = departures_at(alpha, learned, survey)
    scales = own @ band.T, night, timed * apparition, shape
    full = covariance(rows, slopes, *scales, learned.trust, learned.night_trust, **more)
    full += 0.2**2 * band @ band.T
    residuals = rows["mag"].to_numpy() - curve("HG", alpha, [7, g[:, None]])
    solved = np.linalg.solve(full, residuals[..., None])[..., 0]
    trusts = np.r_[learned.trust, learned.night_trust[~rows["night"].duplicated()]]
    likelihood = np.exp(
        learned.penalty[0]
        - 0.5 * (np.linalg.slogdet(2 * np.pi * full)[1] + np.log(trusts).sum())
        - 0.5 * (solved * residuals).sum(axis=1)
    )
    weights = likelihood / likelihood.sum()

    departures = 0.5 * shape[:, None] ** 2 * ((solved * slopes.T) @ (band - 1 / 3))
    levels = 7 + 0.2**2 * solved @ band
    colours = levels - levels[:, :1] + learned.lever[:, 1] * departures
    colours -= learned.reference_lever[:, 1] * departures[:, :1]
    expected = {
        "H": levels,
        "G": g[:, None] + departures,
        "colour": colours,
        "scatter": np.hypot(own, np.hypot(night, block)[:, None]),
    } | ({"night": night[:, None], "apparition": apparition[:, None]} if timed else {})
    expected |= {name: sd[:, None] for name, sd in more.items() if sd.any()}
    assert list(run.arrays) == list(expected)
    for name, exact in expected.items():
        own = slice(name == "colour", None)
        ours, exact = run.arrays[name][..., own], exact[:, own]
        centre = weights @ exact
        error = np.hypot(mcse_mean(ours), np.linalg.norm(weights * (exact - centre).T, axis=1))
        assert (abs(ours.mean(axis=(0, 1)) - centre) < 4 * error).all(), name
    error = np.hypot(run.integral.error, np.linalg.norm(weights))
    assert error < 0.11
    assert abs(run.integral.log_integral - np.log(likelihood.mean())) < 4 * error


@pytest.mark.parametrize("grouped", [False, True])
def test_best_fit_is_generalised_least_squares(grouped):
    rows, survey = small_object(True, grouped)
    learned = learn(survey, constrained=False)
    log_scatter, *odds, log_apparition, log_shape, log_station = learned.coordinates[0, :6]
    scatter, (share, part) = np.exp(log_scatter), special.expit(odds) * [1, grouped]
    rest, ratios = scatter * np.sqrt(1 - share), learned.coordinates[0, 6:]
    own = rest * np.sqrt(1 - part) * np.exp(0.5 * (ratios - np.mean(ratios)))
    more = {"block": [rest * np.sqrt(part)], "station": [np.exp(log_station)]} if grouped else {}
    others = np.array([[scatter * np.sqrt(share)], [np.exp(log_apparition)], [np.exp(log_shape)]])
    alpha, g = rows["alpha"].to_numpy(), learned.shared[0, 1]
    slopes = slopes_at(alpha, g)[:, None]
    trusts = learned.trust, learned.night_trust
    departures = departures_at(alpha, learned, survey)
    (full,) = covariance(rows, departures, own[None, survey.band], *others, *trusts, **more)
    design = np.c_[np.eye(3)[survey.band], slopes]
    errors = np.linalg.inv(design.T @ np.linalg.solve(full, design))
    best = errors @ design.T @ np.linalg.solve(full, rows["mag"] - curve("HG", alpha, [0, g]))
    assert (abs(best - [*learned.params[:, 0], 0]) < 0.05 * np.sqrt(errors.diagonal())).all()
    np.testing.assert_allclose(learned.se[:, 0], np.sqrt(errors.diagonal()[:3]), rtol=0.01)

    # The colour is a contrast of the levels and of the bands' departures, which are random effects.
    band, centred = np.eye(3)[survey.band], np.eye(3) - 1 / 3
    prior = (0.5 * np.exp(log_shape)) ** 2 * centred
    shared = 2 * departures * band @ prior
    contrast = np.eye(3)[1:] - np.eye(3)[0]
    of_shapes = learned.lever[1:, 1, None] * np.eye(3)[1:]
    of_shapes[:, 0] = -learned.reference_lever[1:, 1]
    gains = np.linalg.solve(full, shared @ of_shapes.T).T
    fixed = np.c_[contrast, [0, 0]] - gains @ design
    variance = of_shapes @ (prior @ of_shapes.T - shared.T @ gains.T) + fixed @ errors @ fixed.T
    expected = np.sqrt(variance.diagonal()) * (1.3 if grouped else 1)
    np.testing.assert_allclose(learned.colour_se, [0, *expected], rtol=0.01)


def test_a_simulated_survey_covers_h_and_the_colour():
    table = simulate_survey(np.random.default_rng(1), 400)
    truth = table.groupby(["object", "band"], sort=False)["H"].first().to_numpy()
    fits = fit_objects(table)
    g = (fits["band"] == "g").to_numpy()
    assert 0.92 < (abs(fits["H"] - truth) < 1.96 * fits["H_se"]).mean() < 0.98
    assert (abs(fits["colour"] - 0.55) < 1.96 * fits["colour_se"])[g].mean() > 0.92
    trusting = fit_objects(table, noise="gaussian")
    assert (abs(trusting["H"] - truth) < 1.96 * trusting["H_se"]).mean() < 0.6

    posts = sample_objects(table.query("object < 100"), seed=1, jobs=1).query("band == 'g'")
    known = truth[g][:100]
    assert 0.9 <= ((posts["H_low"] < known) & (known < posts["H_high"])).mean() < 1
    assert ((posts["colour_low"] < 0.55) & (posts["colour_high"] > 0.55)).mean() >= 0.9
    assert posts["night"].median() == pytest.approx(0.06, abs=0.01)
    assert posts["apparition"].median() == pytest.approx(0.08, abs=0.02)


@pytest.mark.parametrize("split", ["mjd // 1", "mjd // 30", "app"])
def test_halves_of_real_curves_agree(shared, split):
    table = pd.read_csv(shared / "public-data/mag_ztf_atlas.csv.gz")
    first, second = (
        fit_objects(half).set_index(["object", "band"])
        for _, half in table.groupby(table.eval(split) % 2)
    )
    gap = abs(first["H"] - second["H"])
    assert gap.count() == 268 and gap.median() < 0.13
    assert (gap / np.hypot(first["H_se"], second["H_se"]) < 1.96).mean() > 0.9


def test_correct_error_bars_lose_little():
    rng = np.random.default_rng(2)
    curves = [simulate("HG1G2", rng, 30) for _ in range(200)]
    alpha, mag = np.concatenate(curves, axis=1)
    table = pd.DataFrame(
        {"object": np.repeat(range(200), 30), "alpha": alpha, "mag": mag, "error": 0.02}
    )
    ours, ideal = fit_objects(table), fit_objects(table, noise="gaussian")
    assert 1 < (ours["H_se"] / ideal["H_se"]).mean() < 1.08
    assert ours["H"].std() < 1.03 * ideal["H"].std()
    ours, ideal = (sample_objects(table[:300], seed=1, noise=x) for x in ("robust", "gaussian"))
    assert 1 < (ours["H_sd"] / ideal["H_sd"]).mean() < 1.12


@pytest.mark.parametrize("errors", [None, 0.02])
@pytest.mark.parametrize(("n", "bad"), [(10, [4]), (20, [0]), (30, [3, 4, 20])])
def test_outliers_are_named_and_do_not_move_the_curve(n, bad, errors):
    alpha, values = simulate("HG", np.random.default_rng(4), n)
    clean = PhaseCurve(np.delete(alpha, bad), np.delete(values, bad), errors, "HG").fit()
    values[bad] += 1
    observed = PhaseCurve(alpha, values, errors, "HG")
    fit, post = observed.fit(), observed.sample(seed=1)
    assert fit.outliers == post.outliers == bad
    assert "as outlying" in repr(post)
    for h in fit.params["H"], post.arrays["H"].mean():
        assert abs(h - clean.params["H"]) < 0.3 * clean.se["H"]
    assert post.arrays["H"].std() < 1.5 * clean.se["H"]


def test_a_cloudy_night_is_an_outlier_as_a_whole():
    rows = simulate_survey(np.random.default_rng(5), 1, sds=(0, 0.02, 0.02), outlying=0).query(
        "band == 'r'"
    )
    cloudy = rows["night"] == 5
    fit = PhaseCurve(rows["alpha"], rows["mag"] + cloudy, rows["error"], times=rows["mjd"]).fit()
    assert fit.outliers == rows.index[cloudy].tolist()


def test_scatter_gives_no_false_certainty_between_models():
    rows = simulate_survey(np.random.default_rng(6), 1, sds=(0.15, 0.15, 0.15)).query("band == 'r'")
    spread = {}
    for noise in "robust", "gaussian":
        observed = PhaseCurve(
            rows["alpha"], rows["mag"], rows["error"], times=rows["mjd"], noise=noise
        )
        spread[noise] = np.ptp(
            observed.compare(["HG", "HG1G2", "HG12star"], seed=1)["log_integral"]
        )
    assert spread["robust"] < 3 and spread["gaussian"] > 10


def test_bands_share_a_shape_only_as_far_as_the_data_allow():
    rng, alpha = np.random.default_rng(7), np.geomspace(0.3, 28, 60)
    bands = [("V", alpha, 7, 0.1), ("I", alpha, 6.2, 0.4), ("B", [20.0], 7.8, 0.25)]
    table = pd.concat(
        pd.DataFrame(
            {"band": band, "alpha": x, "mag": rng.normal(curve("HG", np.array(x), p), 0.005)}
        )
        for band, x, *p in bands
    ).assign(error=0.005)
    fits = fit_objects(table, "HG")
    assert (abs(fits["G"] - [0.1, 0.4, 0.25]) < 3 * fits["G_se"]).all()

    def colours(reference):
        """Over each band's own angles."""
        gaps = [
            curve("HG", np.array(x), p) - curve("HG", np.array(x), reference) for _, x, *p in bands
        ]
        return [gap.mean() for gap in gaps]

    assert (abs(fits["colour"] - colours([7, 0.1])) <= 3 * fits["colour_se"]).all()
    assert fits["G_se"][0] < 0.005 and 0.05 < fits["G_se"][2] < 0.5
    assert (fits["reference_band"] == "V").all()
    posts = sample_objects(table, "HG", seed=1, reference_band="I")
    assert (abs(posts["colour"] - colours([6.2, 0.4])) <= 3 * posts["colour_sd"]).all()
    with pytest.raises(InputError, match="no band 'K'"):
        fit_objects(table, reference_band="K")


def test_an_object_without_the_reference_band_has_no_colour():
    table = simulate_survey(np.random.default_rng(8), 2, 2, 5).query("object == 0 or band == 'r'")
    for results in (
        fit_objects(table, reference_band="g"),
        sample_objects(table, seed=1, reference_band="g"),
    ):
        assert (
            results["colour"].isna().tolist()
            == results["reference_band"].isna().tolist()
            == [False, False, True]
        )


def test_nights_and_apparitions_are_found_in_any_order():
    table = simulate_survey(np.random.default_rng(9), 5, nights=30).sample(frac=1, random_state=1)
    night, apparition = epochs(table["mjd"].to_numpy(), table["object"].to_numpy())
    np.testing.assert_array_equal(night, 120 * table["object"] + table["night"])
    np.testing.assert_array_equal(apparition, 4 * table["object"] + table["apparition"])
    night, apparition = epochs(np.array([0, 0.3, 0.8, 90, 200, 290]), np.zeros(6, int))
    assert night.tolist() == [0, 0, 1, 2, 3, 4] and apparition.tolist() == [0, 0, 0, 0, 1, 1]
    unbroken = np.arange(0, 900, 0.25)
    night, apparition = epochs(unbroken, np.zeros(len(unbroken), int))
    assert (night[-1], apparition[-1]) == (899, 2)


def test_times_mean_the_same_however_they_are_written():
    table = simulate_survey(np.random.default_rng(10), 2)
    expected, mjd = fit_objects(table), table.pop("mjd")
    dates = pd.Timestamp("1858-11-17") + pd.to_timedelta(mjd, unit="D")
    for name, column in {
        "i:jd": mjd + 2400000.5,
        "date": dates,
        "DATE-OBS": dates.astype(str),
    }.items():
        pd.testing.assert_frame_equal(fit_objects(table.assign(**{name: column})), expected)
    pd.testing.assert_frame_equal(fit_objects(table.assign(t=mjd - 59000), time="t"), expected)
    with pytest.warns(PyfhWarning, match="neither Julian dates nor dates"):
        untimed = fit_objects(table.assign(time=86400 * mjd))
    assert untimed["notes"].str.contains("without times").all()
    with pytest.raises(InputError, match="must be in days"):
        fit_objects(table.assign(time=86400 * mjd), time="time")


def test_rows_without_a_time_are_kept_and_named():
    table = simulate_survey(np.random.default_rng(11), 2, 1)
    table.loc[(table.index == 1) | (table["object"] == 1), "mjd"] = np.nan
    for results in fit_objects(table), sample_objects(table, seed=1):
        assert results["n"].sum() == len(table) and results["H"].notna().all()
        assert "no time in row 1." in results["notes"][1]


@pytest.mark.parametrize("noise", ["robust", "gaussian"])
def test_one_observation_gives_h_if_the_shape_is_fixed(noise):
    h = 20 - evaluate("HG", [24], {"H": 0, "G": 0.15})[0]
    observed = PhaseCurve([24], [20], 0.05, "HG", fixed={"G": 0.15}, noise=noise)
    fit, post = observed.fit(), observed.sample(seed=1)
    assert fit.params == pytest.approx({"H": h, "G": 0.15})
    assert fit.se == pytest.approx(
        {"H": 0.05 if noise == "gaussian" else np.hypot(0.05, 0.12), "G": 0}, rel=0.01
    )
    assert fit.at_bound == fit.undetermined == post.undetermined == []
    interval = post.summary().loc["H", ["ci_low", "ci_high"]]
    np.testing.assert_allclose(interval, h + 1.96 * fit.se["H"] * np.array([-1, 1]), atol=0.06)


@pytest.mark.parametrize("model", TYPICAL)
def test_any_parameter_can_be_fixed(model):
    alpha, values = simulate(model, np.random.default_rng(12), 30, 0.002)
    for name, value in TYPICAL[model].items():
        observed = PhaseCurve(alpha, values, 0.002, model, fixed={name: value})
        fit, post = observed.fit(), observed.sample(seed=1)
        assert fit.params[name] == value and (post.arrays[name] == value).all()
        for other in set(fit.params) - {name}:
            assert abs(fit.params[other] - TYPICAL[model][other]) < 4 * fit.se[other]
            assert abs(post.arrays[other].mean() - fit.params[other]) < fit.se[other]


def test_a_fixed_parameter_keeps_the_joint_condition():
    alpha = np.geomspace(0.3, 25, 12)
    steep = curve("HG1G2", alpha, [7, 0.7, 0.6])
    for name, other in ("G1", "G2"), ("G2", "G1"):
        params = PhaseCurve(alpha, steep, fixed={name: 0.7}).fit().params
        assert (params[name], params[other]) == pytest.approx((0.7, 0.3))
    params = PhaseCurve(alpha, 0.2 * alpha, 0.1, "pol_linexp", fixed={"A": 0.5}).fit().params
    assert params["A"] == 0.5 == pytest.approx(params["k"] * params["d"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fixed": {"G": 0.15}}, "which are H, G1 and G2"),
        ({"fixed": {"G1": 1.5}}, "from 0 to 1"),
        ({"fixed": {"H": np.nan}}, "cannot be fixed"),
        ({"fixed": {"G1": 0.6, "G2": 0.6}}, "break the condition"),
        ({"model": "linexp_flux", "fixed": {"a": 0, "k": -0.09}}, "not positive"),
        ({"noise": "student"}, "'robust' or 'gaussian'"),
        ({"times": [1, 2]}, "2 entries"),
        ({"times": list("abcd")}, "must be in days"),
    ],
)
def test_bad_options(options, message):
    for method in PhaseCurve.fit, PhaseCurve.sample:
        with pytest.raises(InputError, match=message):
            method(PhaseCurve([1, 5, 10, 20], [7, 7.3, 7.5, 7.8], 0.05, **options))


@pytest.mark.parametrize("noise", ["robust", "gaussian"])
@pytest.mark.parametrize("seed", range(3))
def test_a_narrow_range_of_angles_leaves_the_parameters_wide_open(noise, seed):
    observed = PhaseCurve([24, 24.5, 25, 25.5], [20, 20.1, 20.2, 20.3], 0.05, noise=noise)
    post = observed.sample(seed=seed)
    assert post.undetermined == ["H", "G1", "G2"]
    assert np.ptp(np.quantile(post.arrays["H"], [0.025, 0.975])) > 2
