"""The phase-curve formulas in plain NumPy, and curves simulated from them."""

import numpy as np
import pandas as pd

from pyfh.phase.functions import hg, hg1g2

TYPICAL = {
    "HG": {"H": 7.0, "G": 0.2},
    "HG1G2": {"H": 7.0, "G1": 0.3, "G2": 0.4},
    "HG12": {"H": 7.0, "G12": 0.25},
    "HG12star": {"H": 7.0, "G12": 0.6},
    "linexp": {"m0": 7.1, "a": 0.3, "d": 1.5, "k": 0.025},
    "linexp_flux": {"m0": 7.1, "a": 0.35, "d": 1.8, "k": -0.017},
    "pol_linexp": {"A": 6.0, "d": 7.5, "k": 0.3},
    "pol_trig": {"b": 25.0, "c1": 0.7, "c2": 0.5, "alpha0": 19.0},
}


def curve(model, alpha, p):
    """Each of the parameters `p` is a number, or an array that broadcasts against `alpha`."""
    if model == "HG":
        phi = hg(alpha).T
        return p[0] - 2.5 * np.log10((1 - p[1]) * phi[0] + p[1] * phi[1])
    if model.startswith("HG"):
        if model == "HG1G2":
            g1, g2 = p[1], p[2]
        elif model == "HG12star":
            g1, g2 = 0.84293649 * p[1], 0.53513350 * (1 - p[1])
        else:
            g1 = np.where(p[1] < 0.2, 0.7527 * p[1] + 0.06164, 0.9529 * p[1] + 0.02162)
            g2 = np.where(p[1] < 0.2, -0.9612 * p[1] + 0.6270, -0.6125 * p[1] + 0.5572)
        phi = hg1g2(alpha).T
        return p[0] - 2.5 * np.log10(g1 * phi[0] + g2 * phi[1] + (1 - g1 - g2) * phi[2])
    if model == "linexp":
        return p[0] - p[1] * np.exp(-alpha / p[2]) + p[3] * alpha
    if model == "linexp_flux":
        return p[0] - 2.5 * np.log10(1 + p[1] * np.exp(-alpha / p[2]) + p[3] * alpha)
    if model == "pol_linexp":
        return p[0] * (np.exp(-alpha / p[1]) - 1) + p[2] * alpha
    x = np.radians(alpha)
    return p[0] * np.sin(x) ** p[1] * np.cos(x / 2) ** p[2] * np.sin(x - np.radians(p[3]))


def simulate(model, rng, n=20, noise=0.02, params=None):
    alpha = np.sort(0.2 + 25 * rng.uniform(size=n) ** 2)
    truth = list((params or TYPICAL[model]).values())
    return alpha, curve(model, alpha, truth) + noise * rng.normal(size=n)


def simulate_survey(rng, objects, apparitions=4, nights=12, sds=(0.08, 0.06, 0.08), outlying=0.02):
    """H,G1,G2 magnitudes in r and g, with the true `H` and `night` and `apparition` numbers.

    `sds` are those of the extra scatter, the nights and the apparitions.
    """
    shape = (objects, apparitions, nights, 3)
    owner, apparition, night, visit = np.indices(shape)
    day = np.sort(
        rng.permuted(np.broadcast_to(np.arange(160), (*shape[:2], 160)), axis=2)[..., :nights]
    )
    alpha = np.broadcast_to((0.5 + np.abs(day - 80) / 3.5)[..., None], shape)
    g = (visit + night) % 3 == 0
    h = rng.uniform(10, 16, objects)[owner] + 0.55 * g
    g1, g2, _ = rng.dirichlet([3, 3, 2], objects).T
    error = rng.uniform(0.02, 0.05, shape)
    mag = (
        curve("HG1G2", alpha.ravel(), [x.ravel() for x in (h, g1[owner], g2[owner])]).reshape(shape)
        + rng.normal(0, np.hypot(error, sds[0]))
        + rng.normal(0, sds[1], (*shape[:3], 1))
        + rng.normal(0, sds[2], (*shape[:2], 1, 1))
        + rng.normal(0, 1.5, shape) * (rng.uniform(size=shape) < outlying)
    )
    columns = {
        "object": owner,
        "band": np.where(g, "g", "r"),
        "mjd": 59000.9 + 480 * apparition + day[..., None] + 0.08 * visit,
        "alpha": alpha,
        "mag": mag,
        "error": error,
        "H": h,
        "night": nights * apparition + night,
        "apparition": apparition,
    }
    return pd.DataFrame({name: values.ravel() for name, values in columns.items()})


def covariance(rows, slopes, own, night, apparition, shape, trust=1, night_trust=1, **more):
    """Of one object's residuals, written out in full, for each of several sets of scales.

    `own` is (set, row), and `slopes` is (row, parameter), in units of its "too wide". `more` has
    the sds of the effects of any other columns.
    """

    def same(column):
        return np.equal.outer(*2 * [rows[column].to_numpy()])

    def scaled(sd, matrix):
        return np.square(sd)[:, None, None] * matrix

    centred = same("band") - 1 / rows["band"].nunique()
    return (
        ((rows["error"].to_numpy() ** 2 + own**2) / trust)[..., None] * np.eye(len(rows))
        + scaled(night, same("night") / night_trust)
        + scaled(apparition, same("apparition"))
        + scaled(shape, centred * (slopes @ slopes.T))
        + sum(scaled(sd, same(column)) for column, sd in more.items())
    )


def with_rotation(schedules, colours, rng, objects):
    """H,G12* magnitudes at the `mjd`, `alpha`, `band` and `error` of each schedule in turn.

    Each object has a light curve of 0.1 to 0.6 mag from peak to peak, and a period of 2.2 to 24 h.
    """
    tables = []
    for name in range(objects):
        rows = schedules[name % len(schedules)]
        turns = 24 * rows["mjd"] / np.exp(rng.uniform(np.log(2.2), np.log(24))) + rng.uniform()
        mag = curve("HG12star", rows["alpha"].to_numpy(), [15, rng.uniform()])
        mag += rows["band"].map(colours) + rng.uniform(0.1, 0.6) / 2 * np.sin(4 * np.pi * turns)
        tables.append(rows.assign(object=name, mag=rng.normal(mag, rows["error"])))
    return pd.concat(tables, ignore_index=True)
