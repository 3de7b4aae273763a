"""Simulate the table of pyfh.datasets.phase_curves. Run from the project's root."""

import numpy as np
import pandas as pd

from pyfh.phase import evaluate

# H in the V band, G1 and G2; then A, d and k of the polarization.
TRUTH = {
    "sim-bright": ((7.0, 0.10, 0.62), (1.0, 4.0, 0.055)),
    "sim-stony": ((8.5, 0.26, 0.38), (3.0, 9.0, 0.13)),
    "sim-metallic": ((7.8, 0.30, 0.33), (4.5, 10.0, 0.175)),
    "sim-dark": ((9.2, 0.80, 0.03), (7.0, 7.5, 0.33)),
    "sim-primitive": ((10.4, 0.90, 0.05), (5.0, 8.0, 0.25)),
    "sim-sparse": ((12.0, 0.45, 0.25), (4.0, 8.0, 0.18)),
}
COLOURS = {"V": 0.0, "R": -0.4}

rng = np.random.default_rng(2012)
curves = []
for name, ((h, g1, g2), (a, d, k)) in TRUTH.items():
    for band, colour in COLOURS.items():
        n, first = (6, 8.0) if name == "sim-sparse" else (20, 0.2)
        alpha = np.sort(first + (27 - first) * rng.uniform(size=n) ** 1.7).round(2)
        mag_err, pol_err = rng.uniform(0.01, 0.03, n).round(3), rng.uniform(0.03, 0.08, n).round(3)
        mag = evaluate("HG1G2", alpha, {"H": h + colour, "G1": g1, "G2": g2})
        polarization = evaluate("pol_linexp", alpha, {"A": a, "d": d, "k": k})
        columns = {
            "object": name,
            "band": band,
            "alpha": alpha,
            "mag": rng.normal(mag, mag_err).round(3),
            "mag_err": mag_err,
            "polarization": rng.normal(polarization, pol_err).round(3),
            "pol_err": pol_err,
        }
        curves.append(pd.DataFrame(columns))
pd.concat(curves).to_csv("pyfh/datasets/phase_curves_simulated.csv", index=False)
