"""Time contenders side by side: a warm-up each, then interleaved repeats."""

import ctypes
import gc
import subprocess
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from statistics import mean, median
from typing import Any, Literal, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from pyfh.diagnostics import ess_bulk
from r_compare import bridge

T = TypeVar("T")

# A run this long gains nothing from a warm-up, so the first one is the only one.
LONG_SECONDS = 10
# A smaller ESS is too rough an estimate to divide by.
LEAST_ESS = 200
# The ESS is the median over this many runs; it often takes longer to compute than a run.
ESS_RUNS = 9


def smallest_ess(draws: Mapping[str, ArrayLike] | ArrayLike) -> float:
    """The smallest bulk ESS in an array shaped (chain, draw, ...), or in a mapping of them."""
    arrays: Iterable[Any] = draws.values() if isinstance(draws, Mapping) else [draws]
    return float(np.min([np.min(ess_bulk(array)) for array in arrays]))


@dataclass
class Contender:
    """One way to do a job.

    Off the clock, ``ess`` turns a run's value into its smallest ESS, and ``distance`` into how far
    it is from the right answer. A run that does only a part of the job, or does it many times over,
    says how much in ``work``, and its time is divided by that. One that is not a ``rival`` is a
    yardstick, such as pyfh with other settings.
    """

    name: str
    ess: Callable[[Any], float] | None = field(default=None, kw_only=True)
    distance: Callable[[Any], float] | None = field(default=None, kw_only=True)
    work: float = field(default=1, kw_only=True)
    rival: bool = field(default=True, kw_only=True)

    def run(self, seed: int, cpu: bool) -> tuple[float, Any]:
        """The seconds taken, and the value."""
        raise NotImplementedError

    def measured(self, cpu: bool) -> tuple[float | None, tuple[float, Any]]:
        """A run, and before it the bytes by which it raised this process's memory."""
        return _peak_memory(lambda: self.run(0, cpu))


@dataclass
class Python(Contender):
    """A Python function of the seed."""

    function: Callable[[int], Any]

    def run(self, seed: int, cpu: bool) -> tuple[float, Any]:
        now = time.process_time if cpu else time.perf_counter
        start = now()
        value = self.function(seed)
        return now() - start, value


@dataclass
class InR(Contender):
    """A function of a file in ``R/``, timed inside R."""

    file: str
    function: str
    arguments: Mapping[str, Any]

    @cached_property
    def _call(self) -> tuple[Any, Any]:
        return bridge.function(self.file, self.function), bridge.to_r(self.arguments)

    def run(self, seed: int, cpu: bool) -> tuple[float, Any]:
        seconds, value = bridge.function("bridge.R", "timed")(*self._call, seed, cpu)
        return seconds[0], value

    def measured(self, cpu: bool) -> tuple[float | None, tuple[float, Any]]:
        _ = self._call
        bridge.call("bridge.R", "collect_garbage")
        return super().measured(cpu)

    def __post_init__(self) -> None:
        if measure := self.ess:
            self.ess = lambda value: measure(bridge.to_python(value))
        if distance := self.distance:
            self.distance = lambda value: distance(bridge.to_python(value))


@dataclass
class Command(Contender):
    """A whole process, from start to exit, always by the wall clock."""

    arguments: Sequence[str | Path]

    def run(self, seed: int, cpu: bool) -> tuple[float, Any]:
        start = time.perf_counter()
        done = subprocess.run(self.arguments, capture_output=True, text=True)
        seconds = time.perf_counter() - start
        if done.returncode:
            raise RuntimeError(f"{self.name} failed:\n{done.stderr}")
        return seconds, done.stdout

    def measured(self, cpu: bool) -> tuple[None, tuple[float, Any]]:
        return None, self.run(0, cpu)


@dataclass
class Target:
    """The first contender should be ``ratio`` times as good as the one named ``against``."""

    against: str
    ratio: float
    by: Literal["time", "ess", "distance"] = "time"


@dataclass
class Race:
    """Contenders doing the same job; ratios are relative to the first, which is pyfh.

    Races of one benchmark that give a ``size`` are drawn together as a scaling curve. Each
    contender repeats for ``seconds``, or for up to twice that to make its least repeats.
    """

    title: str
    contenders: Sequence[Contender]
    targets: Sequence[Target] = ()
    note: str = ""
    size: int | None = None
    seconds: float = 1.5
    # Whether a contender's distance is its error against known truth, and not from a long chain.
    against_truth: bool = False


@dataclass
class _Record:
    """One contender's runs so far."""

    contender: Contender
    peak: float | None = None
    times: list[float] = field(default_factory=list)
    sizes: list[float] = field(default_factory=list)
    distance: float | None = None
    spent: float = 0.0
    finished: bool = False

    def warm_up(self, cpu: bool) -> None:
        start = time.perf_counter()
        self.peak, run = self.contender.measured(cpu)
        if run[0] > LONG_SECONDS:
            self.add(*run)
            self.finished = True
        elif time.perf_counter() - start < 1:
            # The first run also loaded code, which would dwarf the memory of a small job.
            del run
            self.peak = self.contender.measured(cpu)[0]

    def add(self, seconds: float, value: Any) -> None:
        self.times.append(seconds / self.contender.work)
        if self.contender.ess and len(self.sizes) < ESS_RUNS:
            self.sizes.append(self.contender.ess(value))
        if self.contender.distance and self.distance is None:
            self.distance = self.contender.distance(value)

    def row(self) -> dict[str, Any]:
        times, ess = self.times, float(np.median(self.sizes)) if self.sizes else None
        work, rated = self.contender.work, ess is not None and ess >= LEAST_ESS
        return {
            "name": self.contender.name,
            "rival": self.contender.rival and not self.contender.name.startswith("pyfh"),
            "work": work,
            "seconds": times,
            "min": min(times),
            "mean": mean(times),
            "median": median(times),
            "max": max(times),
            "ess": ess and ess / work,
            "too_few": ess is not None and not rated,
            "ess_per_second": ess / work / median(times) if ess and rated else None,
            "distance": self.distance,
            "peak_bytes": self.peak,
        }


def run_race(race: Race, *, quick: bool, cpu: bool = False) -> dict[str, Any]:
    """Time a race. A contender drops out once it has had its least repeats and its time."""
    least, most, allowance = (1, 5, 0.5) if quick else (3, 20, race.seconds)
    records = [_Record(contender) for contender in race.contenders]
    for record in records:
        record.warm_up(cpu)
    for repeat in range(1, most + 1):
        for record in records:
            if not record.finished:
                start = time.perf_counter()
                record.add(*record.contender.run(repeat, cpu))
                record.spent += time.perf_counter() - start
                record.finished = record.spent >= allowance * (1 if repeat >= least else 2)
    rows = [record.row() for record in records]
    for row in rows:
        row["time_ratio"] = row["median"] / rows[0]["median"]
        rated = row["ess_per_second"] and rows[0]["ess_per_second"]
        row["ess_ratio"] = rows[0]["ess_per_second"] / row["ess_per_second"] if rated else None
        judged = row["distance"] and rows[0]["distance"]
        row["distance_ratio"] = row["distance"] / rows[0]["distance"] if judged else None
    named = {row["name"]: row for row in rows}
    targets = [
        {**asdict(target), "measured": named[target.against][f"{target.by}_ratio"]}
        for target in race.targets
    ]
    return {
        "title": race.title,
        "note": race.note,
        "size": race.size,
        "against_truth": race.against_truth,
        "contenders": rows,
        "targets": targets,
    }


def _peak_memory(job: Callable[[], T]) -> tuple[float | None, T]:
    """The rise in resident memory, which counts R, JAGS and C alike. It needs Linux and glibc."""
    gc.collect()
    try:
        # Hand back freed memory, which the job would otherwise reuse unseen, and reset the peak.
        ctypes.CDLL("libc.so.6").malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")
    except OSError:
        return None, job()
    before = _high_water_mark()
    value = job()
    return max(0, _high_water_mark() - before), value


def _high_water_mark() -> int:
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
