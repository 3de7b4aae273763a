import runpy
from pathlib import Path

import pytest
from matplotlib import pyplot as plt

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
