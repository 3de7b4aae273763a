"""Do one job for each of many inputs: here, on local processes or on a dask cluster."""

from collections.abc import Callable, Generator, Iterable
from contextlib import ExitStack, closing
from typing import Any, NamedTuple

from pyfh._chains import Bar
from pyfh.errors import InputError, PyfhError, collected_warnings


class Outcome(NamedTuple):
    """What the job gave for the input at this ``position``, or else why it ``failed``."""

    position: int
    value: Any
    warnings: list[str]
    failed: str | None = None


def run_each(
    job: Callable[..., Any],
    inputs: Iterable[tuple[Any, ...]],
    count: int,
    *,
    label: str,
    progress: bool | None,
    jobs: int = 1,
    cluster: str | None = None,
) -> Generator[Outcome, None, None]:
    """The outcomes of ``job(*input)``, as they finish. One that fails stops no other."""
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
        parallel = joblib.Parallel(workers, return_as="generator_unordered")
        outcomes = parallel(joblib.delayed(_attempt)(job, *task) for task in enumerate(inputs))
        for done, outcome in enumerate(outcomes, 1):
            yield outcome
            bar.show(done)


def _attempt(job: Callable[..., Any], position: int, arguments: tuple[Any, ...]) -> Outcome:
    try:
        with collected_warnings() as warnings:
            value = job(*arguments)
    except Exception as error:
        reason = str(error) if isinstance(error, PyfhError) else repr(error)
        return Outcome(position, None, [], reason)
    return Outcome(position, value, warnings)
