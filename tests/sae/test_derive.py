import numpy as np
import pytest

import pyfh
from tests.sae.panels import TABLE, panel, responses


def fit(response="y", se="se", data=TABLE, seed=1, **options):
    model = pyfh.FayHerriot(f"{response} ~ x", data, se=se, area="area", likelihood="normal")
    return model.sample(seed=seed, **options)


def theta(fit):
    return fit.arrays["theta"]


def test_draw_by_draw_and_area_by_name():
    a, b = fit(), fit("b", "b_se", TABLE[::-1], seed=2)
    product = pyfh.derive(lambda a, b: a * b, a, b)
    np.testing.assert_array_equal(theta(product), theta(a) * theta(b)[..., ::-1])
    np.testing.assert_allclose(
        product.aggregate("state")["estimate"].sum(), product.estimates()["estimate"].sum()
    )
    assert product.converged
    assert product.draws["theta"].dims == ("chain", "draw", "area")


def test_one_seed_does_not_make_two_fits_dependent():
    a, b = fit(), fit("b", "b_se")
    assert np.corrcoef(theta(a)[..., 0].ravel(), theta(b)[..., 0].ravel())[0, 1] > 0.5
    total = pyfh.derive(lambda a, b: a + b / 100, a, b)
    expected = np.hypot(a.estimates()["sd"], b.estimates()["sd"] / 100)
    np.testing.assert_allclose(total.estimates()["sd"], expected, rtol=0.04)


def test_a_common_source_stays_in_step(tmp_path):
    a, b = fit(), fit("b", "b_se")
    pyfh.derive(lambda a, b: a * b, a, b).save(tmp_path / "product.pyfh")
    product = pyfh.load(tmp_path / "product.pyfh")
    for order in ([0, 1, 2], [2, 1, 0], [1, 0, 2]):

        def ratio(*given, order=order):
            first, second, both = (given[k] for k in np.argsort(order))
            return both / first / second

        np.testing.assert_allclose(
            theta(pyfh.derive(ratio, *([a, b, product][k] for k in order))), 1
        )
    moved = pyfh.derive(lambda a, moved: moved / a, a, a.benchmark(500))
    assert np.ptp(theta(moved), axis=2).max() < 1e-12


def test_responses_are_arguments_and_times_stay():
    both = responses().sample(200, seed=1)
    ratio = pyfh.derive(lambda y, b: b / y, both)
    np.testing.assert_array_equal(theta(ratio), theta(both)[..., 1::2] / theta(both)[..., ::2])
    series = panel().sample(200, seed=1)
    doubled = pyfh.derive(lambda y: 2 * y, series)
    np.testing.assert_allclose(
        doubled.change(2019, 2021)["sd"], 2 * series.change(2019, 2021)["sd"]
    )


def test_an_unconverged_source_is_not_published():
    with pytest.warns(pyfh.ConvergenceWarning):
        short = panel().sample(20, seed=1)
    derived = pyfh.derive(np.sqrt, short)
    assert not derived.converged
    assert not derived.publish()["publish"].any()
    assert not derived.check().ok


def test_rounding_can_keep_a_part_within_its_whole():
    whole = fit().benchmark(500)
    part = pyfh.derive(lambda x: 0.998 * x, whole).benchmark(499)
    limit = whole.publish(round_to=1)["estimate"] - (
        np.arange(25) == np.argmax(part.estimates()["estimate"] % 1)
    )
    rounded = part.publish(round_to=1, at_most=limit)["estimate"]
    assert (rounded <= limit).all()
    assert rounded.sum() == 499
    assert (part.publish(round_to=1)["estimate"] > limit).any()
    with pytest.raises(pyfh.InputError, match="at_most"):
        part.publish(round_to=1, at_most=10)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda: (np.add, fit(), fit(data=TABLE[1:])), "01001"),
        (lambda: (np.add, fit(), fit(draws=500)), "same chains= and draws="),
        (lambda: (lambda x: x.sum(axis=-1), fit()), "aggregate"),
        (lambda: (lambda x: np.log(x - 19), fit()), "undefined"),
        (lambda: (np.log, fit().model.integrate()), "keep no draws"),
    ],
)
def test_mistakes_are_explained(arguments, message):
    with pytest.raises(pyfh.InputError, match=message):
        pyfh.derive(*arguments())


def test_a_function_cannot_change_its_fit():
    with pytest.raises(ValueError, match="read-only"):
        pyfh.derive(lambda x: np.negative(x, out=x), fit())
