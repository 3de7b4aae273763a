"""Example tables. The NOTICE file beside them gives each one's source and terms."""

import gzip
import json
from importlib.resources import files
from typing import Any

import pandas as pd

__all__ = [
    "california",
    "crops",
    "households",
    "illinois",
    "iowa",
    "milk",
    "phase_curves",
    "us_counties",
]


def _read(name: str) -> pd.DataFrame:
    with files(__name__).joinpath(name).open("rb") as file:
        return pd.read_csv(file)


def milk() -> pd.DataFrame:
    """Mean spending on fresh milk in 1989 in 43 areas: a real survey.

    ``direct_est`` has the standard error ``std_error`` and the coefficient of variation
    ``coef_var`` (a fraction), from a sample of ``samp_size``. Each ``small_area`` lies in one of
    four ``major_area`` groups. From samplics (MIT licence); used by Arora and Lahiri (1997) and
    You and Chapman (2006).
    """
    return _read("milk.csv")


def iowa() -> tuple[pd.DataFrame, pd.DataFrame]:
    """37 sampled segments of farmland in 1978, and their 12 Iowa counties: a real survey.

    A segment has hectares of ``corn`` and ``soybeans``, and the satellite's ``corn_pixels`` and
    ``soybean_pixels``. A ``county`` has its number of ``segments`` and their mean pixels. From
    samplics (MIT licence); published by Battese, Harter and Fuller (1988).
    """
    records, areas = _read("iowa_segments.csv"), _read("iowa_counties.csv")
    records["county_id"] = records["county_id"].map(areas.set_index("county_id")["county_name"])
    areas, pixels = (
        areas.drop(columns=["county_id", "samp_segments"]),
        ["corn_pixels", "soybean_pixels"],
    )
    return (
        records.set_axis(["county", "corn", "soybeans", *pixels], axis=1),
        areas.set_axis(["county", "segments", *pixels], axis=1),
    )


def illinois() -> pd.DataFrame:
    """Simulated crop acreage of 102 counties in 9 districts, with a state total of 11,799.

    ``acres`` is the direct estimate of ``truth``, with standard error ``se``; ``corn`` and
    ``soybeans`` are covariates. The floors are 50-80% of the truth in ``lower_loose``, 80-100% in
    ``lower`` and 98-100% in ``lower_tight``. No figure describes a real county.
    """
    return _read("illinois_simulated.csv")


def crops() -> tuple[pd.DataFrame, pd.DataFrame]:
    """A simulated corn survey of 64 counties from 2021 to 2024, and their pairs of neighbours.

    A row has direct estimates of the acres ``planted``, the ``share`` of them harvested and the
    ``crop_yield`` in bushels an acre, with ``planted_se``, ``share_se`` and ``yield_se``.
    ``cropland``, ``soil`` and the ``insured`` acres are known, as are each year's
    ``state_planted`` and ``state_production``. The counties are the squares of an 8 × 8 board.
    """
    table = _read("crops_simulated.csv")
    names = table["county"].unique()
    pairs = [(k, k + 8) for k in range(56)] + [(k, k + 1) for k in range(64) if k % 8 < 7]
    return table, pd.DataFrame([(names[a], names[b]) for a, b in pairs], columns=["from", "to"])


def california() -> pd.DataFrame:
    """Schools in 57 California counties: real survey estimates beside the true values.

    From a stratified sample of 200 schools, ``n`` of them in the county: ``direct_api00`` and
    ``se_api00`` for the mean score in 2000, ``direct_enroll_total`` and ``se_enroll_total`` for
    enrolment, and ``direct_enroll_ratio`` and ``se_enroll_ratio`` for enrolment per student tested.
    These are missing in the 17 counties with no sampled school.

    From all ``N`` schools: ``true_api00``, ``true_enroll_total`` (3,811,472 in the state; it
    leaves out ``enroll_missing`` schools), the means ``api99``, ``meals`` and ``ell``, and
    ``api_stu_total``, the students tested, which is a floor for enrolment.

    Derived from the ``api`` data of Thomas Lumley's R package survey (GPL-2 or GPL-3).
    """
    return _read("california.csv")


def us_counties() -> tuple[pd.DataFrame, dict[str, Any]]:
    """A simulated survey of the real turnout in 1980 of the contiguous US counties, and their map.

    In each ``county``, whose code is ``fips``, ``turnout`` is the share of ``n`` simulated adults
    who voted for a president, with the standard error ``se``. The real share is ``truth``.
    ``education``, ``homeowners`` and ``income`` are real too. The map is GeoJSON.

    From Pace and Barry (1997), by the R package spData (CC0), and from the US Census Bureau's
    boundaries, by us-atlas (ISC licence).
    """
    table = _read("us_counties.csv")
    shapes = gzip.decompress(files(__name__).joinpath("us_counties.geojson.gz").read_bytes())
    return table.assign(fips=table["fips"].map("{:05}".format)), json.loads(shapes)


def phase_curves() -> pd.DataFrame:
    """Simulated phase curves of six invented asteroids, in two bands.

    At each phase angle ``alpha`` (degrees) there is a reduced magnitude ``mag`` from the H,G1,G2
    system and a ``polarization`` (percent) from the linear-exponential model, with standard
    errors ``mag_err`` and ``pol_err``. "sim-sparse" has few points, and none near opposition.
    """
    return _read("phase_curves_simulated.csv")


def households() -> tuple[pd.DataFrame, pd.DataFrame, dict[str, Any]]:
    """A simulated survey and census of an invented island's 48 districts, and their GeoJSON map.

    Each of 12,000 households has a ``district``, a ``region``, ``urban`` (0 or 1), its number of
    ``members``, and its head's years of ``school`` and ``age`` group. The survey adds a
    ``weight``, the ``income`` per person, whether the head ``smokes``, and the head's labour
    ``status``. The census has those three as ``true_income`` and so on, for scoring estimates.
    """
    folder = files(__name__)
    with folder.joinpath("households_simulated.csv.gz").open("rb") as file:
        table = pd.read_csv(file, compression="gzip")
    truths = {name: f"true_{name}" for name in ("income", "smokes", "status")}
    return (
        table.dropna().reset_index(drop=True),
        table.drop(columns="weight").rename(columns=truths),
        json.loads(folder.joinpath("households_simulated.geojson").read_bytes()),
    )
