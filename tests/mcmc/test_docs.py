import re
import runpy
from pathlib import Path

import pytest
from matplotlib import pyplot as plt

ROOT = Path(__file__).parents[2]


def test_the_manuals_examples_run_without_a_warning():
    pytest.importorskip("numba")
    text = (ROOT / "docs" / "mcmc.md").read_text(encoding="utf-8")
    names = {"__name__": __name__}
    for code in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(code, names)
    plt.close("all")
    assert names["table"]["probability"].sum() == pytest.approx(1)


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
