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
        return self.seconds[seed], 10_000 * seed


def test_repeats_are_interleaved_after_warm_ups_that_do_not_count():
    log = []
    race = Race(
        "",
        [
            Scripted("a", [9, 1, 2, 3, 4, 10], log, ess=lambda value: value),
            Scripted("b", [9, 3, 3, 3, 3, 3], log, ess=lambda value: value / 40, work=0.1),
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


def test_the_summary_leads_with_the_strongest_rival_and_drops_an_ess_under_200():
    def taking(name, seconds, ess=1000, **options):
        return Scripted(name, [seconds] * 6, [], ess=lambda _: ess, **options)

    contenders = [taking("pyfh", 1), taking("slow", 9), taking("quick", 1, 250)]
    contenders += [taking("stuck", 0.1, 199), taking("yardstick", 2, rival=False)]
    result = run_race(Race("A", [*contenders, taking(tables.NOISE, 0.5)]), quick=True)
    lost = run_race(
        Race("B", [contenders[0], contenders[3]], [Target("stuck", 0.1, "ess")]), quick=True
    )
    (row,) = tables.summary_table([[result], [lost]]).rows
    assert row[:5] == ["A", "4.00×† quick", "9.00×† slow; 2.00×† yardstick", "1.00 s", "2.00×"]
    assert "ESS < 200" in tables.race_table(lost).markdown()
    assert tables.target_table([lost]).rows[0][-1] == "MISSED"


def test_a_distance_is_recorded_and_judged_apart_from_the_time():
    def missing_by(name, seconds, distance):
        return Scripted(name, [seconds] * 6, [], distance=lambda _: distance)

    contenders = [
        missing_by("pyfh", 1, 0.02),
        missing_by("far", 1, 0.06),
        missing_by("near", 9, 0.01),
    ]
    targets = [Target("far", 1, "distance"), Target("near", 1, "distance")]
    result = run_race(Race("A", contenders, targets), quick=True)
    judged = [row[-2:] for row in tables.target_table([result]).rows]
    assert judged == [["3.00×", "met"], ["0.500×", "MISSED"]]
    assert tables.distance_table([result]).rows[1] == ["A", "far", "1.00 s", "0.0600"]
    scored = result | {"against_truth": True}
    assert not tables.distance_table([scored]).rows and "Error" in tables.race_table(scored).header
    assert tables.distance_table([scored], True).rows == tables.distance_table([result]).rows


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
