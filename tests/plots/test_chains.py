import io

import numpy as np
import pytest
from matplotlib import pyplot as plt
from scipy.signal import lfilter

from pyfh.errors import InputError, TooLargeError
from pyfh.plots import chains

PLOTS = [chains.trace, chains.density, chains.autocorrelation, chains.running_mean, chains.pairs]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture
def noise():
    return np.random.default_rng(1).normal(size=(2, 20_000))


@pytest.mark.parametrize("plot", PLOTS)
def test_dollars_stay_text_and_constant_chains_draw(plot, noise):
    figure = plot({r"from $\a to $5": noise[:, :50], "fixed": np.full((2, 50), 1e9)})
    figure.savefig(io.BytesIO(), dpi=30)
    labels = [text for axes in figure.axes for text in (axes.get_title(), axes.get_xlabel())]
    assert r"from \$\a to \$5" in labels


def test_a_long_trace_keeps_its_excursions(noise):
    noise[0, 12_345] = 50
    line = chains.trace({"a": noise}).axes[0].lines[0]
    assert len(line.get_xdata()) < 5000
    assert line.get_xdata()[line.get_ydata().argmax()] == 12_346


def test_density_is_right_at_a_bound(noise):
    x, y = chains.density({"a": abs(noise)}).axes[0].lines[0].get_data()
    np.testing.assert_allclose(y, np.sqrt(2 / np.pi) * np.exp(-(x**2) / 2), atol=0.04)


def test_autocorrelation_of_an_autoregression(noise):
    figure = chains.autocorrelation({"a": lfilter([1], [1, -0.8], noise)}, lags=10)
    np.testing.assert_allclose(figure.axes[0].lines[1].get_ydata(), 0.8 ** np.arange(11), atol=0.04)


def test_running_mean():
    line = chains.running_mean({"a": [[2, 4, 9]]}).axes[0].lines[1]
    assert line.get_ydata().tolist() == [2, 3, 5]


@pytest.mark.parametrize("plot", PLOTS)
def test_bad_series_are_refused(plot):
    with pytest.raises(InputError, match="chain, draw"):
        plot({"a": [1, 2, 3]})
    with pytest.raises(InputError, match="missing or infinite"):
        plot({"a": [[1, np.nan]]})
    with pytest.raises(TooLargeError, match="choose"):
        plot({str(i): [[1, 2]] for i in range(100)})
