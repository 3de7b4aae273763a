import numpy as np
import pytest
from scipy import special, stats

from pyfh._kernels import overrelaxed_gammas
from pyfh._random import Stream, chord_loss


def stream(seed=1):
    return Stream(np.random.SeedSequence(seed))


class Words(np.random.bit_generator.ISeedSequence):
    def __init__(self, words):
        self.words = words

    def generate_state(self, n_words, dtype):
        return self.words


def test_every_generator_is_numpys_sfc64():
    ours = stream(7).words(500)
    np.testing.assert_array_equal(ours[:, 0], np.random.SFC64(7).random_raw(500))
    triples = np.random.SeedSequence(7).generate_state(27, np.uint64).reshape(9, 3)
    for column, words in zip(ours.T, triples, strict=True):
        np.testing.assert_array_equal(column, np.random.SFC64(Words(words)).random_raw(500))


def test_a_stream_counts_its_words():
    source = stream()
    source.words(5)
    assert source.used == 45


@pytest.mark.parametrize(("name", "law"), [("normal", stats.norm), ("exponential", stats.expon)])
def test_ziggurats_fill_the_body_and_the_tails(name, law):
    source = stream()
    tail = np.array([1e-6, 4e-6, 1e-5, 3e-5, 1e-4, 3e-4])
    cuts = np.concatenate([[0], tail, np.linspace(0, 1, 1001)[1:-1], 1 - tail[::-1], [1]])
    counts = sum(
        np.histogram(getattr(source, name)(2_000_000), law.ppf(cuts))[0] for _ in range(10)
    )
    expected = np.diff(cuts) * counts.sum()
    assert stats.chisquare(counts, expected).pvalue > 1e-3
    assert np.abs((counts - expected) / np.sqrt(expected)).max() < 4.5


def test_lanes_are_uncorrelated():
    lanes = stream().normal(1_600_000).reshape(-1, 16)
    for values in (lanes, lanes**2):
        correlation = np.corrcoef(values.T)[np.triu_indices(16, 1)]
        assert np.abs(correlation).max() < 4.5 / np.sqrt(len(lanes))


@pytest.mark.parametrize("shape", [0.1, 0.5, 1, 2.5, 50, 1e6])
def test_gamma(shape):
    for x in (stream().gamma(shape, 200_000), stream().gammas(np.full(200_000, float(shape)))):
        assert stats.kstest(x, stats.gamma(shape).cdf).pvalue > 1e-3


INTERVALS = [
    (-np.inf, np.inf), (-2, np.inf), (-0.5, np.inf), (-0.3, np.inf), (0, np.inf), (2, np.inf),
    (-np.inf, -3), (-1, 1), (-0.2, 2.4), (-0.3, 1.5), (-1.3, 1.3), (0.5, 1.5), (0.5, 1.7),
    (-4, -3.9), (-4, -3.5), (45, np.inf), (45, 45.01), (-2, 0.2),
]  # fmt: skip


@pytest.mark.parametrize(("a", "b"), INTERVALS)
def test_truncated_normal(a, b):
    x = stream().truncated(np.full(200_000, 3.0), 2, 3 + 2 * a, 3 + 2 * b)
    assert ((x >= 3 + 2 * a) & (x <= 3 + 2 * b)).all()
    z, (a, b) = ((x - 3) / 2, (a, b)) if a >= -b else ((3 - x) / 2, (-b, -a))
    assert stats.kstest(shares(z, a, b), "uniform").pvalue > 1e-3


def shares(z, a, b=np.inf):
    """The distribution function of a standard normal that is cut to [a, b]."""
    tail = special.log_ndtr(-a)
    return np.expm1(special.log_ndtr(-z) - tail) / np.expm1(special.log_ndtr(-b) - tail)


def test_the_chords_losses_stay_within_their_bounds():
    losses = [chord_loss(h) for h in np.geomspace(2**-10, 127.99, 100_000)]
    assert 0 < min(losses) < max(losses) < 0.005


@pytest.mark.parametrize("others", [-3, 0, 20])
def test_every_way_is_right_for_the_odd_value_in_its_block(others):
    a = np.array([-np.inf, -5, -3.04, -3, -1, 0, 1.5, 11.9, 12.2, 60, -0.1, 3])
    b = np.append(np.full(10, np.inf), [0.2, 3.5])
    low, high = np.full((2, 40_000, 128), [[[others]], [[np.inf]]])
    low[:, : len(a)], high[:, : len(a)] = a, b
    z = stream().truncated(0, 1, low.ravel(), high.ravel()).reshape(low.shape)[:, : len(a)]
    u = shares(z, a, b)
    assert stats.kstest(u, "uniform").pvalue.min() > 1e-3 / len(a)
    # Below the tables. A value may also inherit a random number from the block before.
    assert stats.binomtest((z[:, :2] < -3.1).sum(), 2 * len(z), special.ndtr(-3.1)).pvalue > 1e-3
    for power in (1, 2):
        centred = stats.zscore((u - 0.5) ** power)
        assert np.abs((centred[1:] * centred[:-1]).mean(axis=0)).max() < 4.5 / np.sqrt(len(u))


def test_truncated_normal_at_the_extremes():
    source, zeros = stream(), np.zeros(400_000)
    assert source.truncated(zeros, 1, 45, np.inf).mean() == pytest.approx(45.0222003, abs=1.5e-4)
    assert source.truncated(zeros - 1e9, 1, 0, np.inf).mean() == pytest.approx(1e-9, rel=0.01)
    assert source.truncated(zeros - 5, 1, 0, 1e-200).mean() * 1e200 == pytest.approx(0.5, rel=0.01)
    edge = source.truncated([0, 0, -1e300, np.nan], 1, [2, 2, 0, 0], [2, 2 - 1e-15, np.inf, 1])
    np.testing.assert_array_equal(edge[:2], [2, 2])
    assert 0 <= edge[2] < 1e-298


def test_the_overrelaxed_move_keeps_a_gamma_that_is_far_from_normal():
    values = np.random.default_rng(0).gamma(0.8, size=100_000)
    before, stream = values.copy(), Stream(np.random.SeedSequence(1))
    overrelaxed_gammas(stream, 0.8, values, -0.6)
    assert stats.spearmanr(before, values).statistic < -0.3
    for _ in range(5):
        overrelaxed_gammas(stream, 0.8, values, -0.6)
    assert stats.kstest(values, stats.gamma(0.8).cdf).pvalue > 0.001
