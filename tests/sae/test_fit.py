"""A sampled fit: its tables, its draws, and what is worked out from them."""

import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pandas as pd
import pytest

import pyfh
from pyfh import Constraints, _random
from pyfh.sae.engines.draws import Draws, screen
from pyfh.sae.fit.sampled import Fit
from tests.sae.common import TOTAL, case, illinois, read

MODELS = {
    "exact": {},
    "constrained": {"constraints": Constraints(lower="lower", max_total=TOTAL)},
    "posterior": {"constraints": Constraints(lower="lower", max_total=TOTAL, restrict="posterior")},
    "production": {"nested_in": "district", "df": 6},
    "prior": {"constraints": Constraints(lower="lower_loose", max_total=TOTAL, restrict="prior")},
}


@pytest.fixture(scope="module")
def fit():
    return illinois().sample(seed=1)


def test_tables(fit):
    table, theta = fit.estimates(0.8), fit.arrays["theta"].reshape(4000, -1)
    assert list(table) == ["direct", "direct_se", "estimate", "sd", "cv", "ci_low", "ci_high"]
    assert table.index.name == "county"
    np.testing.assert_allclose(table.estimate, theta.mean(axis=0))
    np.testing.assert_allclose(table.cv, 100 * theta.std(axis=0, ddof=1) / theta.mean(axis=0))
    np.testing.assert_allclose(table[["ci_low", "ci_high"]].T, np.quantile(theta, [0.1, 0.9], 0))
    summary = fit.summary()
    assert list(summary.index) == ["Intercept", "corn", "soybeans", "delta2"]
    assert list(summary) == ["mean", "sd", "median", "ci_low", "ci_high", "geweke_p", "ess", "rhat"]
    assert summary.loc["delta2", "ess"] == pyfh.diagnostics.ess_bulk(fit.arrays["delta2"])


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_arviz_takes_the_draws(fit):
    import arviz

    assert fit.draws.theta.dims == ("chain", "draw", "area")
    theirs = arviz.summary(fit.draws, var_names=["beta", "delta2"], round_to="none")
    np.testing.assert_allclose(theirs["mean"], fit.summary()["mean"])


def test_display(fit):
    assert "acres ~ corn + soybeans: 102 areas" in repr(fit)
    assert "seed 1" in repr(fit)
    data = read("n01").rename(columns={"x1": "<b>"})
    html = case(data, "y ~ `<b>`").integrate()._repr_html_()
    assert html.count("&lt;b&gt;") == 2
    assert len(fit.plot_trace().axes) >= 4
    assert fit.plot_density(["C001"]).axes[0].lines


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.filterwarnings("ignore::pyfh.ConvergenceWarning")  # Short chains, with no seed.
def test_draws_depend_on_the_seed_alone(name):
    model = illinois(**MODELS[name])
    first = model.sample(400, 3, threads=1)
    again = model.sample(400, 3, first.info["seed"], threads=3)
    assert all(np.array_equal(first.arrays[key], again.arrays[key]) for key in first.arrays)
    assert len(np.unique(first.arrays["theta"][:, -1, 0])) == 3
    assert not np.array_equal(model.sample(400, 3).arrays["theta"], first.arrays["theta"])


def test_a_pilot_that_needs_no_thinning_opens_the_sample():
    constraints = pyfh.Constraints(lower="lower", total=11_799, restrict="posterior")
    model = illinois(constraints=constraints)
    fit = model.sample(seed=1)
    assert (fit.info["burn"], fit.info["thin"]) == (100, 1)
    again = model.sample(seed=1, burn=100, thin=1)
    for name, draws in fit.arrays.items():
        np.testing.assert_array_equal(draws, again.arrays[name])


@pytest.mark.parametrize(("length", "thin"), [(21, 1), (90, 3), (100, 7)])
def test_the_screen_of_areas(length, thin):
    draws = np.random.default_rng(1).normal(size=(3, length, 11)).cumsum(axis=1)
    some = draws[:, ::thin][:, : length // (2 * thin) * 2]
    variance, jumps = some.var(axis=(0, 1)), (np.diff(some, axis=1) ** 2).sum(axis=1) / len(some[0])
    expected = [
        1 - jumps.mean(axis=0) / (2 * variance),
        some.reshape(6, -1, 11).mean(axis=1).var(axis=0) / variance,
        1 - jumps.min(axis=0) / jumps.mean(axis=0),
    ]
    np.testing.assert_allclose(screen(draws, thin), expected)


def test_a_chain_runs_burn_plus_draws_times_thin():
    model = illinois()
    with pytest.warns(pyfh.ConvergenceWarning):
        every = model.sample(60, 1, 1, method="gibbs", burn=0, thin=1).arrays["theta"]
        some = model.sample(10, 1, 1, method="gibbs", burn=20, thin=4).arrays["theta"]
    np.testing.assert_array_equal(some, every[:, 23::4])


SIMD_SCRIPT = """
import hashlib, pyfh, pyfh._random
from tests.sae.test_fit import MODELS, illinois
digest = hashlib.sha256()
for options in MODELS.values():
    digest.update(illinois(**options).sample(100, 2, 1, burn=300, thin=2).arrays["theta"])
digest.update(illinois().sample(100, 2, 1, method="gibbs").arrays["theta"])
print(pyfh._random.INSTRUCTION_SET, digest.hexdigest())
"""


def test_every_instruction_set_of_this_processor_gives_the_same_draws():
    levels = ["baseline", "avx2", "avx512"]
    levels = levels[: levels.index(_random.INSTRUCTION_SET) + 1]
    outputs = [
        subprocess.run(
            [sys.executable, "-c", SIMD_SCRIPT], env=os.environ | {"PYFH_SIMD": level},
            capture_output=True, text=True, check=True,
        ).stdout.split()
        for level in levels
    ]  # fmt: skip
    assert outputs == [[level, outputs[0][1]] for level in levels]


def test_unconverged_chains_say_what_to_do():
    with pytest.warns(
        pyfh.ConvergenceWarning, match="not converged.*R-hat.*thin above 1"
    ) as caught:
        fit = case("n08").sample(300, seed=1, method="gibbs", burn=0, thin=1)
    assert caught[0].filename == __file__
    assert not fit.converged
    assert "not converged" in repr(fit)


@pytest.mark.parametrize("fault", ["apart", "stuck"])
def test_one_bad_area_is_noticed(fault):
    good = illinois().sample(seed=1, method="gibbs")
    theta = good.arrays["theta"].copy()
    theta[0, :, 40] = theta[0, :, 40] + 5 if fault == "apart" else theta[..., 40].mean()
    assert (
        "area C041"
        in Fit(
            Draws(good.spec, good.arrays | {"theta": theta}, good.info), None
        ).convergence_problem
    )


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_stops_a_long_run(threads):
    model, running = illinois(), threading.active_count()
    timer = threading.Timer(0.2, signal.raise_signal, [signal.SIGINT])
    timer.start()
    began = time.process_time()
    with pytest.raises(KeyboardInterrupt):
        model.sample(method="gibbs", burn=10**9, thin=1, threads=threads)
    timer.join()
    assert time.process_time() - began < 2
    assert threading.active_count() == running


def test_progress(capsys):
    illinois().sample(seed=1, progress=True)
    assert "100%" in capsys.readouterr().err
    illinois().sample(seed=1)
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("method", ["ratio", "difference"])
def test_benchmark(fit, method):
    data, theta = fit.model.data, fit.arrays["theta"].copy()
    weights = data.se.to_numpy() / 10
    totals = (data.truth * weights).groupby(data.district).sum()
    new = fit.benchmark(totals, method, weights=weights, by="district")
    for name, total in totals.items():
        k = (data.district == name).to_numpy()
        sums = theta[..., k] @ weights[k, None]
        shifted = theta[..., k] + (total - sums) / weights[k].sum()
        expected = theta[..., k] * total / sums if method == "ratio" else shifted
        np.testing.assert_allclose(new.arrays["theta"][..., k], expected)
    np.testing.assert_array_equal(fit.arrays["theta"], theta)
    np.testing.assert_allclose(new.totals.amounts, totals)
    assert fit.benchmark(TOTAL, method).estimates().estimate.sum() == pytest.approx(TOTAL)


def test_benchmark_keeps_constraints_and_exact_areas():
    fit = illinois(**MODELS["constrained"]).sample(seed=1)
    assert (fit.benchmark(TOTAL).arrays["theta"] >= fit.model.data.lower.to_numpy()).all()
    assert "benchmarked by ratio" in repr(fit.benchmark(TOTAL))
    with pytest.raises(pyfh.InfeasibleError, match=r"the total \(9,000\)"):
        fit.benchmark(9000, "difference")
    with pytest.raises(pyfh.InfeasibleError, match="the max_total"):
        fit.benchmark(12000)
    table = case("n02", zero_se="exact").sample(seed=1).benchmark(4000).estimates()
    assert (table.estimate.iloc[0], table.estimate.sum()) == (122.56, pytest.approx(4000))


def test_benchmark_refusals(fit):
    with pytest.raises(pyfh.InputError, match="other sign"):
        illinois(fit.model.data.eval("acres = acres - 115")).sample(seed=1).benchmark(5)
    for wrong in (11_799e3, 11.799, 11_799 / 2, -11_799):
        with pytest.raises(pyfh.InputError, match="far outside the fit's own uncertainty"):
            fit.benchmark(wrong, "difference")
    with pytest.raises(pyfh.InputError, match="'ratio' or 'difference'"):
        fit.benchmark(5, "rake")
    with pytest.raises(pyfh.InfeasibleError, match="bounds"):
        illinois(constraints=pyfh.Constraints(lower="lower")).sample(seed=1).benchmark(9000)


def test_a_group_of_one_area_is_its_benchmark(fit):
    table = fit.benchmark({0: 130.1, 1: 11_600}, by=np.minimum(np.arange(102), 1)).estimates()
    assert table.iloc[0][["estimate", "sd", "cv"]].tolist() == [130.1, 0, 0]


def test_a_benchmark_with_a_standard_error(fit):
    moved = fit.benchmark(11_799, se=80)
    assert moved.aggregate().iloc[0][["estimate", "sd"]].tolist() == pytest.approx(
        [11_799, 80], abs=4
    )
    assert moved.totals is None


def test_aggregate_takes_the_totals_weights():
    weights = np.linspace(0.5, 1.5, 102) / 102
    fit = illinois(constraints=pyfh.Constraints(total=114, weights=weights)).sample(seed=1)
    assert fit.aggregate().estimate.item() == pytest.approx(114)
    assert fit.aggregate(weights=1).estimate.item() == pytest.approx(fit.estimates().estimate.sum())


def test_aggregate_and_exceedance(fit):
    data, theta = fit.model.data, fit.arrays["theta"]
    k = (data.district == "D3").to_numpy()
    draws = np.average(theta[..., k], axis=-1, weights=data.se[k])
    row = fit.aggregate("district", "se", average=True).loc["D3"]
    expected = [draws.mean(), draws.std(ddof=1), np.quantile(draws, 0.975)]
    np.testing.assert_allclose(row[["estimate", "sd", "ci_high"]], expected)
    assert fit.aggregate().estimate.item() == pytest.approx(theta.sum(axis=-1).mean())
    above = pd.Series((theta > data.truth.to_numpy()).mean(axis=(0, 1)), data.county)
    pd.testing.assert_series_equal(fit.probability_above("truth"), above, check_names=False)
