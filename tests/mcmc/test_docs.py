import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from matplotlib import pyplot as plt
from scipy import stats

from pyfh import mcmc
from tests.mcmc.targets import assert_mean, assert_standard_normal

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("lesson", "verdicts"),
    [
        ("step_sizes", ["not converged"] * 3 + ["converged"]),
        ("light_tails", ["not converged: light tails", "converged"]),
        ("mixtures", ["not converged: light tails", "converged"]),
    ],
)
def test_each_lesson_shows_what_it_claims(lesson, verdicts):
    figure = runpy.run_path(str(ROOT / "examples" / "mcmc_lessons.py"))[lesson]()
    titles = [axes.get_title() for axes in figure.axes if axes.get_title()]
    plt.close(figure)
    assert [title.splitlines()[-1] for title in titles] == verdicts


def test_the_pages_examples_find_their_known_answers():
    """Each block's results are judged before the next can overwrite them."""
    code = re.findall(r"```python\n(.*?)```", (ROOT / "docs/mcmc.md").read_text("utf-8"), re.DOTALL)
    names, seen = {}, []
    for block in code:
        exec(block, names)
        seen.append(dict(names))
    plt.close("all")
    first, cycled, tempered, compiled, rejected, bridged = seen

    for example in (first, cycled):
        rate, level = np.moveaxis(example["post"].arrays["x"], 2, 0)
        assert_standard_normal(np.dstack([stats.norm.ppf(stats.gamma(3).cdf(rate)), level - rate]))
    assert_mean(1.0 * (tempered["post"].arrays["x"] > 0), 0.7, precision=0.02)
    assert_standard_normal(compiled["post"].arrays["x"])
    assert_standard_normal(rejected["exact"].arrays["x"])
    assert rejected["exact"].acceptance_rate == pytest.approx(0.656, abs=0.03)  # √(2π)/e^1.34
    assert rejected["found"].best == pytest.approx([1, 1], abs=0.01)

    exact = stats.norm.logpdf(2, 0, np.sqrt([1.25, 26]))
    table = bridged["table"]
    assert table["log_integral"].to_numpy() == pytest.approx(exact, abs=0.02)
    odds = np.exp(exact) / np.exp(exact).sum()
    values = {name: run.arrays["x"][..., 0] for name, run in bridged["runs"].items()}
    average = mcmc.model_average(table, values)["mean"]
    assert average == pytest.approx(odds @ [2 * 0.25 / 1.25, 2 * 25 / 26], abs=0.04)
