import numpy as np
import pandas as pd
import pytest

pytest.importorskip("numba")

from r_compare import posteriors, tails
from r_compare.cases.posteriordb import compare_summary, reference_draws


def test_a_summary_agrees_with_its_own_density_and_not_with_a_shorter_tail():
    reference = pd.DataFrame({"mean": 0, "sd": 1, "q05": -1.645, "q95": 1.645}, ["a", "b"])
    x = np.random.default_rng(1).normal(size=(4, 1000, 2))
    assert compare_summary("", x, reference, means=True).verdict == "agree"
    x[..., 1] = np.where(x[..., 1] > 1.9, 1.6, x[..., 1])
    check = compare_summary("", x, reference, means=True)
    assert (check.verdict, check.where) == ("MISMATCH", "95% of b")


def test_the_case_is_skipped_without_its_data(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(posteriors, "FOLDER", tmp_path / "absent")
    assert not list(reference_draws(True))
    assert "skipped" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("title", "exact", "seeds"),
    [("eight_schools, centred", tails.exact_schools, 1), ("one_comp", tails.exact_one_comp, 4)],
)
def test_the_default_is_right_where_a_tail_is_hard_to_reach(shared, title, exact, seeds):
    name, build = posteriors.MODELS[title]
    data = posteriors.data(name)
    truth = exact(data, np.random.default_rng(0))
    reference = pd.read_csv(posteriors.FOLDER / f"{name}.reference.csv", index_col=0)
    assert compare_summary(title, truth[None, :40_000], reference, means=False).passed

    quantiles, sample = np.quantile(truth, tails.LEVELS, axis=0), build(data).sampler()
    for seed in range(seeds):
        result = sample(seed)
        assert result.converged
        assert tails.miss(result.arrays["x"], quantiles) <= 1
    assert tails.miss(np.minimum(result.arrays["x"], quantiles[-2] - 1e-9), quantiles) > 1
