"""Do one job for each of many inputs: here, on local processes or on a dask cluster."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from itertools import islice
from typing import Any, NamedTuple

from pyfh._chains import Bar
from pyfh.errors import InputError, PyfhError, collected_warnings

Step = Callable[..., Any]


class Outcome(NamedTuple):
    """What the job gave for the input at this ``position``, or else why it ``failed``."""

    position: int
    value: Any
    warnings: list[str]
    failed: str | None = None


def _as_given(*arguments: Any) -> tuple[Any, ...]:
    return arguments


def run_each(
    job: Step,
    inputs: Iterable[tuple[Any, ...]],
    count: int,
    *,
    label: str,
    progress: bool | None,
    jobs: int = 1,
    cluster: str | None = None,
    prepare: Step = _as_given,
    ahead: int = 1,
) -> Generator[Outcome, None, None]:
    """The outcomes of ``job(*prepare(*input))``, as they finish. One that fails stops no other.

    A single process prepares ``ahead`` inputs in a row, while that code is in the cache.
    """
    import joblib

    if not count:
        return
    with ExitStack() as stack:
        bar = stack.enter_context(closing(Bar(label, count, progress)))
        if cluster is not None:
            try:
                from distributed import Client
            except ImportError:
                raise InputError("A cluster needs dask: pip install 'pyfh[cluster]'.") from None
            client = stack.enter_context(Client(cluster, set_as_default=False))
            stack.enter_context(joblib.parallel_config("dask", client=client))
        workers = min(jobs, count) if cluster is None else -1
        tasks = (Outcome(position, given, []) for position, given in enumerate(inputs))
        if workers == 1:
            outcomes = (_attempt(job, task) for task in _prepared(prepare, tasks, ahead))
        else:
            parallel = joblib.Parallel(workers, return_as="generator_unordered")
            outcomes = parallel(joblib.delayed(_both)(prepare, job, task) for task in tasks)
        for done, outcome in enumerate(outcomes, 1):
            yield outcome
            bar.show(done)


def _prepared(prepare: Step, tasks: Iterator[Outcome], ahead: int) -> Iterator[Outcome]:
    while ready := [_attempt(prepare, task) for task in islice(tasks, ahead)]:
        while ready:
            yield ready.pop(0)


def _both(prepare: Step, job: Step, task: Outcome) -> Outcome:
    return _attempt(job, _attempt(prepare, task))


def _attempt(step: Step, before: Outcome) -> Outcome:
    """The value of the step ``before`` is this one's arguments."""
    if before.failed is not None:
        return before
    try:
        with collected_warnings() as warnings:
            value = step(*before.value)
    except Exception as error:
        reason = str(error) if isinstance(error, PyfhError) else repr(error)
        return Outcome(before.position, None, [], reason)
    return Outcome(before.position, value, before.warnings + warnings)
