"""Colours from nights of blocks, and offsets between observatories, against simulated truth."""

import re

import numpy as np
import pandas as pd
import pytest

from pyfh import InputError
from pyfh.phase import PhaseCurve, fit_objects, sample_objects
from tests.reference.phase import curve, with_rotation

COLOURS = {"r": 0, "g": 0.6, "i": -0.2, "u": 2.1}


@pytest.fixture
def rubin(shared):
    return pd.read_csv(shared / "public-data/mag_rubin_dense_nights.csv")


def assert_honest_colours(table, model, fixed):
    fits = fit_objects(table, model, fixed=fixed).query("band != 'r'")
    misses = abs(fits["colour"] - fits["band"].map(COLOURS)) / fits["colour_se"]
    assert 0.9 < (misses < 1.96).mean() < 0.99
    assert fits["colour_se"].median() < 0.1
    posts = sample_objects(table.query("object < 60"), model, fixed=fixed, seed=1, jobs=1)
    assert (posts["problem"] == "").all()
    posts = posts.query("band != 'r'")
    truth = posts["band"].map(COLOURS)
    assert truth.between(posts["colour_low"], posts["colour_high"]).mean() > 0.9


@pytest.mark.parametrize(("model", "fixed"), [("HG12star", None), ("HG", {"G": 0.15})])
def test_colours_are_honest_on_rubins_nights(rubin, model, fixed):
    since = pd.to_datetime(rubin["obstime"], format="ISO8601") - pd.Timestamp("1858-11-17")
    rows = rubin[["band"]].assign(
        mjd=since / pd.Timedelta(days=1), alpha=rubin["phaseAngle"], error=rubin["rmsmag"]
    )
    schedules = [own for _, own in rows.groupby(rubin["provid"])]
    table = with_rotation(schedules, COLOURS, np.random.default_rng(1), 200)
    assert_honest_colours(table, model, fixed)


def test_colours_are_honest_on_simulated_nights_of_blocks():
    night, block, visit = np.indices((6, 3, 12)).reshape(3, -1)
    start = np.array([0.1, 1.12, 3.08, 4.15, 8.1, 9.05])[night]
    rows = {"mjd": 60000 + start + 0.04 * block + 0.003 * visit, "alpha": 10 + start / 3}
    rows |= {"band": np.array(list("irg"))[block], "error": 0.02}
    table = with_rotation([pd.DataFrame(rows)], COLOURS, np.random.default_rng(2), 200)
    assert_honest_colours(table, "HG12star", None)


def test_colours_on_real_short_arcs_are_those_of_asteroids(rubin):
    fits = fit_objects(rubin, sun_distance="heliocentricDist", observer_distance="topocentricDist")
    assert fits.query("band == 'i'")["colour"].between(-0.4, 0).sum() == 4
    assert fits.query("band == 'g'")["colour"].between(0.3, 0.8).sum() == 4


def two_stations(rng, objects):
    """One observatory sees the small angles, and one that is 0.2 mag fainter sees the large."""
    name, day = np.indices((objects, 60)).reshape(2, -1)
    alpha, far = 0.5 + 0.4 * day, day + rng.normal(0, 5, len(day)) > 25
    mag = rng.normal(curve("HG1G2", alpha, [12, 0.3, 0.4]) + 0.2 * far, 0.03)
    rows = {"object": name, "mjd": 60000 + 2 * day, "alpha": alpha, "mag": mag, "error": 0.03}
    return pd.DataFrame(rows | {"stn": np.where(far, "T05", "I41")})


@pytest.mark.parametrize("dropped", [[], ["mjd"]])
def test_an_offset_between_stations_is_learned(dropped):
    table = two_stations(np.random.default_rng(1), 200).drop(columns=dropped)
    assert fit_objects(table.drop(columns="stn"))["G2"].mean() < 0.3
    fits = fit_objects(table)
    assert fits["G2"].mean() == pytest.approx(0.4, abs=0.01)
    assert 0.9 < (abs(fits["G2"] - 0.4) < 1.96 * fits["G2_se"]).mean() < 0.99
    offsets = np.array([re.search(r"I41 (\S+), T05 (\S+)\.", x).groups() for x in fits["notes"]])
    assert np.diff(offsets.astype(float)).mean() == pytest.approx(0.2, abs=0.01)

    posts = sample_objects(table.query("object < 60"), seed=1, jobs=1)
    assert ((posts["G2_low"] < 0.4) & (posts["G2_high"] > 0.4)).mean() >= 0.9


def test_one_curve_takes_stations_as_a_table_does():
    rows = two_stations(np.random.default_rng(2), 1)
    given = rows["alpha"], rows["mag"], rows["error"]
    fit = PhaseCurve(*given, times=rows["mjd"], stations=rows["stn"]).fit()
    assert fit.params["G2"] == pytest.approx(fit_objects(rows)["G2"][0])
    assert PhaseCurve(*given, stations=["I41"] * 60).fit().se == PhaseCurve(*given).fit().se
    with pytest.raises(InputError, match="each of the 60 observations"):
        PhaseCurve(*given, stations=["I41"])
