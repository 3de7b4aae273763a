import numpy as np
import pytest
from matplotlib import pyplot as plt

import pyfh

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
    ring = [[0, 0], [1, 0], [1, 1]]
    geometry = {"type": "MultiPolygon", "coordinates": [[ring]]}
    shapes = {"features": [{"id": name, "geometry": geometry} for name in ILLINOIS.county]}
    (drawn,) = fit.plot_map(shapes, column="cv").axes[0].collections
    np.testing.assert_allclose(drawn.get_array(), fit.estimates().cv)
    with pytest.raises(pyfh.InputError, match="column must be one of"):
        fit.plot_map(shapes, column="mean")
    with pytest.raises(pyfh.InputError, match="kind must be one of"):
        fit.plot("pie")
