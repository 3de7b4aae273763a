import numpy as np
import pandas as pd
import pytest
from scipy.integrate import quad
from scipy.interpolate import CubicSpline
from scipy.optimize import brentq, least_squares, minimize, minimize_scalar

from pyfh import InputError
from pyfh.phase import PhaseCurve, evaluate, reduce_magnitudes
from pyfh.phase.functions import Spline
from pyfh.phase.models import MODELS
from tests.reference.phase import TYPICAL, curve, simulate

ALPHA = np.array([0.3, 1, 2, 4, 7, 11, 16, 22])
MAGS = curve("HG1G2", ALPHA, [7, 0.3, 0.4])


@pytest.mark.parametrize("slopes", [None, (-0.3, 0.2)])
def test_spline_is_scipys(slopes):
    nodes, values, x = [0, 0.3, 1, 4, 9], [1, 0.8, 0.9, -1, 2], np.linspace(0, 9, 50)
    ends = "natural" if slopes is None else [(1, slope) for slope in slopes]
    expected = CubicSpline(nodes, values, bc_type=ends)(x)
    np.testing.assert_allclose(Spline(nodes, values, slopes)(x), expected, atol=1e-12)


@pytest.mark.parametrize("model", MODELS)
def test_kernel_matches_its_twin(model):
    alpha = np.linspace(0, MODELS[model].max_angle, 61)
    expected = curve(model, alpha, list(TYPICAL[model].values()))
    np.testing.assert_allclose(evaluate(model, alpha, TYPICAL[model]), expected, atol=1e-12)


@pytest.mark.parametrize("constrained", [True, False])
@pytest.mark.parametrize("model", MODELS)
def test_exact_curves_give_back_their_parameters(model, constrained):
    alpha, values = simulate(model, np.random.default_rng(1), noise=0)
    fit = PhaseCurve(alpha, values, model=model).fit(constrained)
    assert fit.params == pytest.approx(TYPICAL[model], rel=1e-6)


@pytest.mark.parametrize("model", MODELS)
def test_no_admissible_point_beats_the_fit(model):
    """Sparse, noisy curves, so that limits are met and χ² has several minima."""
    rng = np.random.default_rng(2)
    low, high = np.transpose([(p.low, p.high) for p in MODELS[model].parameters])
    ties = {"HG1G2": lambda p: 1 - p[1] - p[2], "pol_linexp": lambda p: p[0] - p[1] * p[2]}
    tie = ties.get(model, lambda p: 1.0)
    bounded = 0
    for _ in range(12):
        alpha, values = simulate(model, rng, n=7, noise=rng.uniform(0.05, 1.2))
        fit = PhaseCurve(alpha, values, model=model, noise="gaussian").fit()
        best = np.array(list(fit.params.values()))
        bounded += bool(fit.at_bound)

        def chi2(p, alpha=alpha, values=values):
            with np.errstate(all="ignore"):
                return np.nan_to_num(np.sum((curve(model, alpha, p) - values) ** 2), nan=1e9)

        assert (low <= best).all() and (best <= high).all() and tie(best) >= -1e-12
        assert chi2(best) == pytest.approx(fit.chi2)
        for start in [best, list(TYPICAL[model].values()), rng.uniform(low, high)]:
            rival = minimize(
                chi2,
                start,
                method="SLSQP",
                bounds=np.c_[low, high],
                constraints={"type": "ineq", "fun": tie},
            )
            assert tie(rival.x) < -1e-9 or fit.chi2 <= rival.fun * (1 + 1e-6)
    assert bounded


@pytest.mark.parametrize("errors", [None, np.linspace(0.01, 0.03, 20)])
@pytest.mark.parametrize("model", MODELS)
def test_standard_errors_are_those_of_a_numerical_jacobian(model, errors):
    alpha, values = simulate(model, np.random.default_rng(3))
    fit = PhaseCurve(alpha, values, errors, model, noise="gaussian").fit(constrained=False)
    scale = 1 if errors is None else errors
    scipy = least_squares(
        lambda p: (curve(model, alpha, p) - values) / scale, list(fit.params.values()), "3-point"
    )
    variance = 2 * scipy.cost / (20 - len(scipy.x)) if errors is None else 1
    expected = np.sqrt(variance * np.diag(np.linalg.inv(scipy.jac.T @ scipy.jac)))
    assert list(fit.se.values()) == pytest.approx(expected, rel=1e-3)


def test_constrained_and_unconstrained_fits_differ_outside_the_triangle():
    steep = PhaseCurve(ALPHA, curve("HG1G2", ALPHA, [7, 0.7, 0.5]))
    assert steep.fit(constrained=False).params == pytest.approx({"H": 7, "G1": 0.7, "G2": 0.5})
    fit = steep.fit()
    assert fit.params["G1"] + fit.params["G2"] == pytest.approx(1)
    assert fit.at_bound == ["G1", "G2"]


def test_wide_angles_alone_leave_h_open():
    alpha = np.array([35.0, 45, 60, 75, 90])
    fit = PhaseCurve(alpha, curve("HG1G2", alpha, [7, 0.3, 0.4]), 0.01).fit()
    assert fit.rms < 1e-6
    assert "The data do not constrain H, G1 and G2." in repr(fit)
    assert PhaseCurve(ALPHA, MAGS, 0.01).fit().notes == []


def test_error_bars_that_are_too_small_are_noted():
    alpha, values = simulate("HG", np.random.default_rng(4), noise=0.05)
    assert "times the error bars" in repr(PhaseCurve(alpha, values, 0.01, "HG").fit())


def exact_fit(model):
    return PhaseCurve(ALPHA, evaluate(model, ALPHA, TYPICAL[model]), model=model).fit()


@pytest.mark.parametrize("model", ["HG1G2", "HG12", "HG12star"])
def test_phase_integral_amplitude_and_slope(model):
    fit = exact_fit(model)
    found = fit.params | fit.derived()
    g1, g2 = found["G1"], found["G2"]

    def integrand(x):
        return 2 * 10 ** (-0.4 * (fit.predict(np.degrees(x))[0] - found["H"])) * np.sin(x)

    integral = quad(integrand, 0, np.radians(149.999), epsabs=1e-6)[0]
    assert found["phase_integral"] == pytest.approx(integral, abs=1e-5)
    assert found["phase_integral"] == pytest.approx(0.009082 + 0.4061 * g1 + 0.8092 * g2, abs=1e-4)
    assert found["opposition_amplitude"] == pytest.approx(1 / (g1 + g2) - 1)
    per_radian = -(30 * g1 + 9 * g2) / (5 * np.pi * (g1 + g2))
    assert found["slope"] == pytest.approx(per_radian * np.pi / 180)


def test_features_of_the_other_brightness_models():
    assert exact_fit("HG").derived() == pytest.approx({"phase_integral": 0.4268})
    assert exact_fit("linexp").derived() == pytest.approx(
        {"V0": 6.8, "opposition_amplitude": 0.3, "opposition_width": 1.0397208, "slope": 0.025}
    )
    assert exact_fit("linexp_flux").derived()["V0"] == pytest.approx(7.1 - 2.5 * np.log10(1.35))


@pytest.mark.parametrize("model", ["pol_linexp", "pol_trig"])
def test_features_of_the_negative_branch(model):
    def p(alpha):
        return curve(model, alpha, list(TYPICAL[model].values()))

    zero = brentq(p, 5, 40)
    dip = minimize_scalar(p, bounds=(0, zero), options={"xatol": 1e-8})
    expected = [zero, (p(zero + 1e-4) - p(zero - 1e-4)) / 2e-4, dip.x, dip.fun]
    assert list(exact_fit(model).derived().values()) == pytest.approx(expected, rel=1e-5)


def test_a_curve_without_a_negative_branch_has_no_inversion():
    fit = PhaseCurve(ALPHA, 0.1 * ALPHA + 0.2, 0.05, "pol_linexp").fit()
    assert "A" in fit.at_bound
    assert np.isnan(fit.derived()["inversion_angle"])


def test_reduction_to_unit_distance():
    assert reduce_magnitudes([12, 12], [2, 1], [5, 1]) == pytest.approx([7, 12])
    with pytest.raises(InputError, match="au in row 1"):
        reduce_magnitudes([12, 12], [2, 3e8], 1)


def changed(array, row, value):
    return [value if i == row else x for i, x in enumerate(array)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"alpha": changed(ALPHA, 2, 151)}, "outside the 0–150° of HG1G2 in row 2"),
        ({"alpha": changed(ALPHA, 2, 151), "extrapolate": True}, "0–150°"),
        ({"alpha": changed(ALPHA, 2, 121), "model": "HG"}, "0–120° of HG in row 2.*extrapolate"),
        ({"alpha": changed(ALPHA, 2, 60), "model": "linexp"}, "0–30° of linexp in row 2"),
        ({"alpha": changed(ALPHA, 3, -1)}, "negative in row 3"),
        ({"alpha": changed(ALPHA, 3, None)}, "angle is missing or not a number in row 3"),
        ({"alpha": [1, 1, 1, 1, 5, 5, 5, 5]}, "needs 3 distinct phase angles, and there are 2"),
        ({"values": changed(MAGS, 4, np.nan)}, "magnitude is missing or not a number in row 4"),
        ({"values": changed(MAGS, 4, "n/a")}, "not a number in row 4"),
        ({"values": changed(MAGS, 4, 99.0)}, "outside -35 to 55 in row 4"),
        ({"values": np.ma.masked_where(ALPHA > 15, MAGS)}, "missing .* in rows 6 and 7"),
        ({"values": MAGS[:5]}, "5 entries"),
        ({"values": 7.0}, "1 entries"),
        ({"errors": changed([0.1] * 8, 5, 0)}, "error is not positive in row 5"),
        ({"errors": changed([0.1] * 8, 5, np.inf)}, "error is outside .* row 5"),
        ({"errors": -1}, "not positive in rows 0, 1"),
        ({"alpha": pd.Series(changed(ALPHA, 1, -1), index=list("abcdefgh"))}, "row b"),
        ({"alpha": [], "values": []}, "no observations"),
        ({"model": "hg3"}, "The models are HG, HG1G2"),
    ],
)
def test_bad_input_names_the_rows(arguments, message):
    with pytest.raises(InputError, match=message):
        PhaseCurve(**{"alpha": ALPHA, "values": MAGS} | arguments)
