import numpy as np
import pytest
from matplotlib import pyplot as plt

from pyfh import datasets
from pyfh.phase import PhaseCurve, functions, load_basis
from pyfh.phase.basis import SYSTEMS


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.mark.parametrize(("model", "column"), [("HG1G2", "mag"), ("pol_linexp", "polarization")])
def test_curves_show_data_band_and_residuals(model, column):
    rows = datasets.phase_curves()[:20]
    curve = PhaseCurve(rows["alpha"], rows[column], model=model)
    for result in curve.fit(), curve.sample(seed=1):
        top, bottom = result.plot().axes
        np.testing.assert_allclose(top.lines[0].get_ydata(), rows[column])
        np.testing.assert_allclose(bottom.lines[0].get_ydata(), result.residuals)
        assert top.yaxis_inverted() == bottom.yaxis_inverted() == (column == "mag")
    band = top.collections[-1].get_paths()[0].vertices
    last = result.predict([rows["alpha"].max()]).iloc[0]
    assert set(band[band[:, 0] == band[:, 0].max(), 1]) == {last["ci_low"], last["ci_high"]}


@pytest.mark.parametrize(
    ("system", "standard"), [("magnitude", functions.hg), ("polarization", functions.trigonometric)]
)
def test_a_basis_is_drawn_against_the_standard_system(system, standard):
    alpha, second = SYSTEMS[system].initial(None, False).plot().axes[1].lines[-1].get_data()
    np.testing.assert_allclose(second, standard(alpha)[:, 1])


def test_a_file_name_stays_text(tmp_path):
    SYSTEMS["magnitude"].initial(None, False).save(path := tmp_path / "$^$.json")
    rows = datasets.phase_curves()[:20]
    figure = PhaseCurve(rows["alpha"], rows["mag"], model=load_basis(path)).fit().plot()
    figure.canvas.draw()
    assert figure.get_suptitle() == r"\$^\$"
