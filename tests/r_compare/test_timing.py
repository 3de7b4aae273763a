import sys
from dataclasses import dataclass

import numpy as np
import pytest

from r_compare import tables
from r_compare.timing import Command, Contender, Python, Race, Target, run_race


@dataclass
class Scripted(Contender):
    seconds: list
    log: list

    def run(self, seed, cpu):
        self.log.append((self.name, seed))
        return self.seconds[seed], 100 * seed


def test_repeats_are_interleaved_after_warm_ups_that_do_not_count():
    log = []
    race = Race(
        "",
        [
            Scripted("a", [19, 1, 2, 3, 4, 10], log, ess=lambda value: value),
            Scripted("b", [19, 3, 3, 3, 3, 3], log, ess=lambda value: value / 40, work=0.1),
        ],
        [Target("b", 10), Target("b", 41, by="ess")],
    )
    result = run_race(race, quick=True)
    assert [entry for entry in log if entry[1]] == [(n, k) for k in range(1, 6) for n in "ab"]
    a, b = result["contenders"]
    assert [a[key] for key in ("min", "mean", "median", "max")] == [1, 4, 3, 10]
    assert (b["median"], b["time_ratio"], b["ess_ratio"]) == pytest.approx((30, 10, 40))
    assert [row[-1] for row in tables.target_table([result]).rows] == ["met", "MISSED"]
    assert "b (from 10% of the work)" in tables.race_table(result).markdown()


def test_a_very_long_run_is_not_repeated():
    log = []
    result = run_race(Race("", [Scripted("a", [60], log)]), quick=False)
    assert (len(log), result["contenders"][0]["seconds"]) == (1, [60])


@pytest.mark.skipif(sys.platform != "linux", reason="memory is measured on Linux")
def test_peak_memory_counts_what_a_run_frees_again():
    peak, _ = Python("", lambda _: np.ones(10_000_000).sum()).measured(False)
    assert peak == pytest.approx(8e7, rel=0.1)


def test_a_command_that_fails_is_not_timed():
    with pytest.raises(RuntimeError, match="broken"):
        Command("", [sys.executable, "-c", "exit('broken')"]).run(0, False)
