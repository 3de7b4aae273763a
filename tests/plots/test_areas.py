import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt
from scipy import stats

import pyfh
from pyfh.plots.areas import plot
from tests.plots.common import area_table, grid, panel

ILLINOIS = pyfh.datasets.illinois()


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def model(data=ILLINOIS, formula="acres ~ corn", **options):
    return pyfh.FayHerriot(formula, data, se="se", area="county", **options)


def test_the_plots_show_the_fits_figures():
    fit = model(constraints=pyfh.Constraints(lower="lower")).sample(seed=1)
    table, checks = fit.estimates(), fit.check().areas
    direct, intervals, cv, residuals = fit.plot().axes
    np.testing.assert_allclose(direct.lines[0].get_xydata(), table[["direct", "estimate"]])
    np.testing.assert_allclose(cv.lines[0].get_xydata(), checks[["direct_cv", "cv"]])
    np.testing.assert_allclose(residuals.lines[0].get_xydata(), checks[["synthetic", "residual"]])
    order = np.argsort(table.estimate.to_numpy())
    ends = np.array(intervals.collections[0].get_segments())[..., 1]
    np.testing.assert_allclose(ends, table[["ci_low", "ci_high"]].iloc[order])
    lines = {line.get_label(): line.get_ydata() for line in intervals.lines}
    np.testing.assert_allclose(lines["lower bound"], ILLINOIS.lower[order])
    assert "upper bound" not in lines


def test_names_are_drawn_as_text_and_outliers_are_named():
    data = ILLINOIS[:40].copy()
    data.loc[3, ["county", "acres"]] = r"$\nonsense{$", 400
    figure = model(data, "acres ~ 1").eblup().plot()
    figure.canvas.draw()
    assert [text.get_text() for text in figure.axes[3].texts] == [r"\$\nonsense{\$"]


def test_a_fit_with_nothing_to_gain_still_draws():
    figure = model(ILLINOIS.assign(se=0), zero_se="exact").integrate().plot()
    figure.canvas.draw()
    assert not figure.axes[2].lines


def test_a_map_shows_the_chosen_column():
    fit = model().integrate()
    shapes = grid(ILLINOIS.county)
    colours = fit.plot_map(shapes, column="cv").axes[0].collections[0].get_facecolors()
    lightness = colours[np.argsort(fit.estimates().cv.to_numpy()), :3].sum(axis=1)
    assert (np.diff(lightness) <= 0).all() and len(set(lightness)) == 7
    with pytest.raises(pyfh.InputError, match="not a panel"):
        fit.plot_map(shapes, time=2020)
    with pytest.raises(pyfh.InputError, match="column must be one of"):
        fit.plot_map(shapes, column="mean")
    with pytest.raises(pyfh.InputError, match="kind must be one of"):
        fit.plot("pie")


def test_the_qq_plot_has_the_ordered_residuals_and_their_band():
    table = area_table(pd.RangeIndex(40))
    (axes,) = plot(table, "qq").axes
    x, y = axes.lines[0].get_xydata().T
    np.testing.assert_allclose(y, np.sort(table.residual))
    np.testing.assert_allclose(x, stats.probplot(y, fit=False)[0], atol=0.05)
    # The largest of 40 normal values is below z with probability Φ(z)⁴⁰.
    top = axes.collections[0].get_paths()[0].vertices[:, 1].max()
    assert stats.norm.cdf(top) ** 40 == pytest.approx(0.975)


def test_a_series_runs_in_order_of_time_and_marks_its_forecast():
    table = panel().drop(index=("B", 2021))
    table["label"] = "Town " + table.index.get_level_values(0)
    first, second = plot(table, "series", areas=["Town B", "A"]).axes
    assert [axes.get_title("left") for axes in (first, second)] == ["Town B", "Town A"]
    lines = {line.get_label(): line.get_xydata() for line in first.lines}
    own = table.loc["B"].sort_index().reset_index()
    np.testing.assert_allclose(lines["estimate"], own[["year", "estimate"]])
    np.testing.assert_allclose(lines["direct"], own[["year", "direct"]])
    np.testing.assert_allclose(lines["no direct estimate"], own[["year", "estimate"]][-1:])
    assert len(plot(panel(range(30)), "series").axes) == 12
    with pytest.raises(pyfh.InputError, match="no area 'Z'"):
        plot(table, "series", areas="Z")
    with pytest.raises(pyfh.InputError, match="needs a panel"):
        model().integrate().plot("series")


def test_a_panels_intervals_are_of_one_time():
    table = panel()
    direct, intervals, _, _ = plot(table).axes
    assert len(direct.lines[0].get_xdata()) == 9
    assert intervals.get_title() == "Intervals: 2023 (no survey)"
    (axes,) = plot(table, "intervals", time=2021).axes
    expected = np.sort(table.xs(2021, level=1).estimate)
    np.testing.assert_allclose(axes.lines[-1].get_ydata(), expected)
    with pytest.raises(pyfh.InputError, match="one of 2019, 2021, 2022 and 2023, not 2020"):
        plot(table, time=2020)


def test_times_typed_as_text_are_in_order_of_their_numbers():
    assert plot(panel(years=("8", "9", "10")), "intervals").axes[0].get_title()[11:13] == "10"


def test_each_response_has_its_own_plots():
    index = pd.MultiIndex.from_product([range(9), ["corn", "oats"]], names=["area", "response"])
    table = area_table(index)
    corn, oats = plot(table, "direct").axes
    assert corn.get_title().endswith(": corn")
    np.testing.assert_allclose(oats.lines[0].get_ydata(), table.estimate[1::2])
    assert len(plot(table, response="oats").axes) == 4
    with pytest.raises(pyfh.InputError, match="needs a panel"):
        plot(table, "series")


def test_without_direct_estimates_there_are_only_intervals():
    table = area_table(pd.RangeIndex(9)).assign(direct=np.nan)
    assert [axes.get_title() for axes in plot(table).axes] == ["Intervals"]
    with pytest.raises(pyfh.InputError, match="needs direct estimates"):
        plot(table, "residuals")
