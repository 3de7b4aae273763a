"""The labels that agencies give their times, and periods that overlap."""

import json
import zipfile

import numpy as np
import pandas as pd
import pytest

import pyfh
from pyfh.sae.inputs.times import steps
from tests.sae.panels import PANEL, YEARS, panel


@pytest.mark.parametrize(
    "times",
    [
        ["2022M02", "2021M11", "2021M12"],
        ["Q1 2022", "Q2 2021", "q3-2021"],
        ["2022-S2", "2021-S1", "2021-S2"],
        ["Feb 2022", "Nov 2021", "Dec 2021"],
        ["February 2022", "November 2021", "December 2021"],
        ["02/2022", "11/2021", "12/2021"],
        ["2021-W02", "2020-W52", "2020-W53"],
        ["Wave 12", "Wave 9", "wave_10"],
        ["FY2022", "FY2019", "FY 2020"],
        [20230211, 20230121, 20230128],
        [20240701.0, 20210701.0, 20220701.0],
        pd.Categorical(["z", "b", "a"], ["b", "a", "unused", "z"], ordered=True),
        pd.Categorical([2022, 2019, 2020], ordered=True),
        pd.Categorical(["02", "99", "00"], ["99", "00", "01", "02"], ordered=True),
    ],
)
def test_the_usual_labels(times):
    assert steps(pd.Index(times), "time").tolist() == [3, 0, 1]


@pytest.mark.parametrize(
    ("times", "message"),
    [
        ([202251, 202252, 202301], "pack"),
        ([2022364, 2022365, 2023001], "pack"),
        ([98, 99, 0, 1], "two-digit"),
        (["FY99", "FY00"], "in order"),
        (["01/02/2022", "01/03/2022"], "in order"),
        (["2022Q4", "2022Q5"], "in order"),
        (["Wave 1", "Round 2"], "in order"),
    ],
)
def test_codes_for_times_are_refused(times, message):
    with pytest.raises(pyfh.InputError, match=message):
        steps(pd.Index(times), "time")


def relabelled(labels):
    return PANEL.assign(year=PANEL["year"].map(dict(zip(YEARS, labels, strict=True))))


def test_an_ordered_factor_is_fitted_and_saved(tmp_path):
    seasons = ["spring", "summer", "autumn", "winter"]
    data = relabelled(seasons).astype({"year": pd.CategoricalDtype(seasons, ordered=True)})
    fit = panel(data[::-1]).integrate()
    expected = panel(PANEL[::-1]).integrate().change(2019, 2021)
    fit.save(tmp_path / "fit.pyfh")
    for found in (fit, pyfh.load(tmp_path / "fit.pyfh")):
        pd.testing.assert_frame_equal(found.change("spring", "autumn"), expected)


def spans(years, step, form="{}-{}"):
    return [form.format(first, first + years - 1) for first in range(2002, 2002 + 4 * step, step)]


@pytest.mark.parametrize(
    ("labels", "given", "correlation"),
    [
        (spans(5, 1), None, 0.8),
        (spans(5, 2), None, 0.6),
        (spans(3, 2, "{} to {}"), None, 1 / 3),
        (spans(5, 5), None, 0),
        (spans(2, 1, "{}/{}"), None, 0),
        (spans(5, 1), 0, 0),
        (spans(2, 1), 0.5, 0.5),
        (spans(5, 5), [0.3], 0.3),
        (spans(5, 5), [0.8, 0.6, 0.4, 0.2], 0),
        (spans(5, 2), [0.8, 0.6, 0.4, 0.2], 0.6),
    ],
)
def test_the_overlap_sets_the_errors_correlation(labels, given, correlation, tmp_path):
    fit = panel(relabelled(labels).assign(se=1.0), error_correlation=given).integrate()
    fit.save(tmp_path / "fit.pyfh")
    for found in (fit, pyfh.load(tmp_path / "fit.pyfh")):
        np.testing.assert_allclose(found.change(*labels[:2]).direct_se ** 2, 2 - 2 * correlation)
        assert (f"correlate by {correlation:.2g}" in repr(found)) == (correlation > 0)


@pytest.mark.parametrize(
    "labels", [spans(2, 1), ["2000-2005", "2005-2010", "2010-2015", "2015-2020"]]
)
def test_periods_that_may_only_touch_are_asked_about(labels):
    with pytest.raises(pyfh.InputError, match=r"overlap.*error_correlation=0"):
        panel(relabelled(labels))


def test_a_fit_saved_before_overlaps_counted_opens_as_it_was(tmp_path):
    effect = pyfh.AR1(common=False, span=1)
    fit = panel(relabelled(spans(5, 1)), error_correlation=0, effects=[effect]).integrate()
    fit.save(tmp_path / "new.pyfh")
    with zipfile.ZipFile(tmp_path / "new.pyfh") as new:
        members = {name: new.read(name) for name in new.namelist()}
    document = json.loads(members["fit.json"])
    document["version"] = 3
    del document["model"]["dict"]["total_from"]
    document["model"]["dict"]["error_correlation"] = None
    with zipfile.ZipFile(tmp_path / "old.pyfh", "w") as old:
        for name, content in (members | {"fit.json": json.dumps(document)}).items():
            old.writestr(name, content)
    pd.testing.assert_frame_equal(pyfh.load(tmp_path / "old.pyfh").estimates(), fit.estimates())
