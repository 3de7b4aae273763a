"""Seeds, threads, progress and interruption, for any sampler."""

import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache
from numbers import Integral
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from pyfh.errors import InputError, TooLargeError

Seed = int | np.random.SeedSequence | None
Advance = Callable[[int], object]

CHUNK_SECONDS = 0.05
QUIET_SECONDS = 1.0


def whole_number(name: str, value: object, least: int = 1) -> int:
    """Check a count such as ``draws`` or ``thin``."""
    if type(value) is int and value >= least:
        return value
    if isinstance(value, float) and value.is_integer():
        value = int(value)  # R has no integers unless asked.
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def seed_sequence(seed: Seed) -> np.random.SeedSequence:
    """A fresh sequence to spawn the chains' seeds from; its ``entropy`` repeats the run."""
    if isinstance(seed, np.random.SeedSequence):
        # Spawning changes a sequence, and the caller's must give the same draws next time.
        return np.random.SeedSequence(seed.entropy, spawn_key=seed.spawn_key)
    if seed is None:
        # Short enough to type back in, and to survive a spreadsheet.
        seed = int(np.random.default_rng().integers(10**15))
    return np.random.SeedSequence(whole_number("seed", seed, least=0))


@cache
def memory_size() -> float:
    """Bytes of memory on this machine, or in this container if that has less."""
    if sys.platform == "win32":
        import ctypes

        # MEMORYSTATUSEX is eight words: its own size in bytes, then the physical memory's.
        status = (ctypes.c_uint64 * 8)(64)
        ctypes.windll.kernel32.GlobalMemoryStatusEx(status)
        return status[1]
    sizes = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    with suppress(OSError, ValueError):
        sizes.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(sizes)


def require_memory(values: int, remedy: str) -> None:
    """Refuse to keep this many doubles if they would take over half of the memory."""
    size = memory_size()
    if 8 * values > size / 2:
        raise TooLargeError(
            f"The draws would take {8 * values / 1e9:,.1f} GB, over half of this machine's "
            f"{size / 1e9:,.1f} GB of memory. {remedy}"
        )


def thread_count(threads: int | None, chains: int) -> int:
    """The threads to use: by default one a chain, up to the cores that this process has."""
    if threads is not None:
        return min(whole_number("threads", threads), chains)
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    return min(cores or 1, chains)


class Bar:
    """A progress bar that appears only once a run has proved to be long."""

    def __init__(self, label: str, total: int, progress: bool | None) -> None:
        self.label, self.total = label, total
        self.wanted = progress
        self.due = perf_counter() + (0 if progress else QUIET_SECONDS)
        self.display: Any = None

    def show(self, done: int) -> None:
        if self.wanted is False or perf_counter() < self.due:
            return
        if self.display is None:
            from rich.console import Console
            from rich.progress import Progress

            console = Console(stderr=True)
            self.wanted = self.wanted or console.is_terminal or console.is_jupyter
            if not self.wanted:
                return
            self.display = Progress(console=console, transient=console.is_terminal)
            self.task = self.display.add_task(self.label, total=self.total)
            self.display.start()
        self.display.update(self.task, completed=done)

    def close(self) -> None:
        if self.display is not None:
            self.display.stop()


def run_chains(
    chains: Sequence[Advance],
    steps: int,
    *,
    threads: int | None = None,
    progress: bool | None = None,
    label: str = "Sampling",
    first_chunk: int = 1,
) -> None:
    """Call each chain, as ``chain(k)``, until its k's add up to ``steps``.

    The chunks grow from ``first_chunk`` until each takes about 50 ms, which is when the bar
    moves and Ctrl-C is seen. Their sizes depend on the clock, so a chain's draws must not depend
    on them. With one thread the chains run in the caller's. An exception stops all of them and
    reaches the caller. ``progress=None`` shows a bar for long runs in a terminal or notebook.
    """
    workers = thread_count(threads, len(chains))
    done, stopped = [0] * len(chains), False
    bar = Bar(label, steps * len(chains), progress)

    def run(index: int) -> None:
        chunk = max(1, first_chunk)
        while done[index] < steps and not stopped:
            chunk = min(chunk, steps - done[index])
            began = perf_counter()
            chains[index](chunk)
            done[index] += chunk
            chunk = max(1, int(chunk * min(16, CHUNK_SECONDS / (perf_counter() - began + 1e-9))))
            if workers == 1:
                bar.show(sum(done))

    try:
        if workers == 1:
            for index in range(len(chains)):
                run(index)
            return
        with ThreadPoolExecutor(workers) as pool:
            try:
                running = {pool.submit(run, index) for index in range(len(chains))}
                while running:
                    finished, running = wait(running, 2 * CHUNK_SECONDS, FIRST_EXCEPTION)
                    for future in finished:
                        future.result()
                    bar.show(sum(done))
            finally:
                stopped = True
    finally:
        bar.close()
