import numpy as np
import pytest
from scipy.signal import lfilter

from r_compare.parity import STATISTICS, compare_draws, compare_values


def normal(seed, draws=5000, quantities=3, memory=0.0):
    noise = np.random.default_rng(seed).normal(size=(2, draws, quantities))
    return lfilter([np.sqrt(1 - memory**2)], [1, -memory], noise, axis=1)


def compare(a, b, **options):
    return compare_draws("", {"x": a}, {"x": b}, **options)


@pytest.mark.parametrize("change", [lambda x: x, np.exp], ids=["normal", "skewed"])
def test_z_is_standard_normal_when_the_samplers_agree_however_they_mix(change):
    check = compare(change(normal(1, 2000, 200)), change(normal(2, 5000, 200, memory=0.8)))
    z = np.array([quantity["z"] for quantity in check.quantities])
    assert check.verdict == "agree"
    np.testing.assert_allclose(z[:, :4].std(axis=0), 1, atol=0.2)


def lighter_top(x):
    return np.where(x > 1.8, 1.8 + (x - 1.8) / 4, x)


def hollow(x):
    return np.where(np.abs(x) < 0.3, 0.3 * np.sign(x), x)


@pytest.mark.parametrize(
    ("change", "statistic"),
    [
        (lambda x: x + 0.1, "mean"),
        (lambda x: x * 1.08, "sd"),
        (lambda x: -lighter_top(-x), "2.5%"),
        (lighter_top, "97.5%"),
        (hollow, "distribution"),
    ],
)
def test_each_statistic_catches_its_own_kind_of_fault(change, statistic):
    wrong = normal(2, 20_000)
    wrong[..., 1] = change(wrong[..., 1])
    check = compare(normal(1, 20_000), wrong)
    assert check.verdict == "MISMATCH"
    assert check.where.endswith("of x[1]")
    assert abs(check.quantities[1]["z"][STATISTICS.index(statistic)]) > check.limit


def test_a_control_passes_only_if_its_fault_is_caught():
    assert compare(normal(1), normal(2) + 1, control=True).passed
    assert not compare(normal(1), normal(2), control=True).passed


def test_a_check_without_power_does_not_pass():
    assert compare(normal(1), normal(2, memory=0.999)).verdict == "TOO FEW DRAWS"


@pytest.mark.parametrize("value", [np.nan, np.inf, 0.0])
def test_a_broken_or_stuck_quantity_is_a_mismatch(value):
    wrong = normal(2)
    wrong[..., 2] = value
    assert compare(normal(1), wrong).verdict == "MISMATCH"


def test_a_fixed_quantity_must_have_the_same_value():
    a, b = normal(1), normal(2)
    a[..., 0] = b[..., 0] = 7
    assert compare(a, b).passed
    b[..., 0] = 7.001
    assert not compare(a, b).passed


@pytest.mark.parametrize(
    ("ours", "passed"),
    [
        ([1 + 1e-7, np.nan, 1e-17], True),
        ([1 + 1e-5, np.nan, 0], False),
        ([1, 2, 0], False),
        ([np.nan, np.nan, 0], False),
        ([1, np.nan, 1e-9], False),
    ],
)
def test_values(ours, passed):
    assert compare_values("", {"x": ours}, {"x": [1, np.nan, 0]}).passed is passed


def test_shapes_must_match():
    with pytest.raises(ValueError, match="has 1 values"):
        compare_values("", {"x": [1]}, {"x": [1, 1]})
    with pytest.raises(ValueError, match="has 3 of x"):
        compare(normal(1), normal(2, quantities=2))
