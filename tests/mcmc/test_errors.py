import ctypes

import numpy as np
import pytest
from scipy import LowLevelCallable

from pyfh import InputError, SamplingError, TooLargeError, mcmc
from pyfh.mcmc import Block, Cycle, Gibbs, Independence, Proposal, RandomWalk, Tempering
from tests.mcmc.targets import normal


def run(log_density=normal, start=(0, 0), **options):
    return mcmc.sample(log_density, start, seed=1, **options)


def walk(rng, x):
    return x + rng.normal(size=len(x))


ONE_ARGUMENT = LowLevelCallable(ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(abs))

BAD_INPUT = {
    r"zero at the start, \[0.0, 0.0\]": lambda: run(lambda x: -np.inf),
    "start must hold finite": lambda: run(start=[0, np.nan]),
    "start must be a number or a regular": lambda: run(start=[[0], [1, 2]]),
    "a row for each of the 4 chains": lambda: run(start=np.zeros((3, 2))),
    r"returned an array of shape \(2,\)": lambda: run(lambda x: -x * x),
    "returned None": lambda: run(lambda x: None),
    "must be a function": lambda: run(np.zeros(2)),
    "must have the signature": lambda: run(ONE_ARGUMENT),
    "outside the bounds of b": lambda: run(bounds=[(0, 1), (1, 2)], names=["a", "b"]),
    r"below the upper one for x\[1\]": lambda: run(bounds=[(0, 1), (0, 0)]),
    "one for each parameter. None": lambda: run(bounds=[(0, 1)] * 3),
    "2 parameters but 1 names": lambda: run(names="ab"),
    "a is repeated": lambda: run(names=["a", "a"]),
    "thin must be a whole number": lambda: run(thin=0),
    "is not positive definite": lambda: RandomWalk(cov=[[1, 2], [2, 1]]),
    "linear function of the others": lambda: RandomWalk(cov=np.outer([0.1, 0.3], [0.1, 0.3])),
    "not symmetric": lambda: Independence(0, cov=[[1, 0], [0.5, 1]]),
    "square matrix": lambda: RandomWalk(cov=[1, 2]),
    "cov is for 3 parameters": lambda: run(kernel=RandomWalk(cov=np.eye(3))),
    "a matrix goes in cov": lambda: RandomWalk(np.eye(2)),
    "not both": lambda: RandomWalk(1, cov=1),
    "between 0 and 1": lambda: RandomWalk(acceptance=25),
    "Give mean with scale": lambda: Independence(mean=0),
    "mean has shape": lambda: run(kernel=Independence([0, 0, 0], 1)),
    "is not a kernel": lambda: run(kernel=RandomWalk),
    r"never updates x\[1\]": lambda: run(kernel=Block(0)),
    "A block names 2": lambda: run(kernel=Block([0, 1, 2])),
    "twice": lambda: run(kernel=Block([0, 1, "x[0]"])),
    "indices or names": lambda: Block([True, False]),
    "symmetric=True": lambda: Proposal(walk),
    "with its log_density": lambda: mcmc.MixtureProposal([Proposal(walk, symmetric=True)]),
    "2 positive numbers": lambda: mcmc.MixtureKernel([RandomWalk(), RandomWalk()], [1, -1]),
    "must return 2 real numbers": lambda: run(kernel=Proposal(lambda r, x: 0, symmetric=True)),
    "outermost": lambda: run(kernel=Cycle([Tempering()])),
    "cannot be tempered": lambda: run(kernel=Tempering(Gibbs([0, 1], walk))),
    "rises from 1": lambda: Tempering(temperatures=[2, 4]),
    "one of the two": lambda: run().draws_needed(),
}

FAILURES = {
    r"returned nan at \[.*\]": lambda: run(lambda x: np.nan if x[0] > 1 else normal(x)),
    "returned inf at": lambda: run(lambda x: np.inf if x[0] > 1 else normal(x)),
    r"returned nan at \[0.0\]": lambda: run(mcmc.rosenbrock, start=0),
    "not finite": lambda: run(kernel=Proposal(lambda r, x: x * np.nan, symmetric=True)),
    "its own density is zero": lambda: run(kernel=Proposal(walk, lambda new, x: -np.inf)),
    "for the move from": lambda: run(kernel=Proposal(walk, lambda new, x: np.nan)),
    "A Gibbs draw moved to": lambda: run(kernel=Gibbs([0, 1], walk), bounds=(0, 1)),
}


@pytest.mark.parametrize("message", BAD_INPUT)
def test_bad_input_is_named(message):
    with pytest.raises(InputError, match=message):
        BAD_INPUT[message]()


@pytest.mark.parametrize("message", FAILURES)
def test_a_failure_shows_the_point(message):
    with pytest.raises(SamplingError, match=message):
        FAILURES[message]()


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_an_exception_in_the_density_reaches_the_caller(error, threads):
    def log_density(x):
        if x[0] > 2:
            raise error
        return normal(x)

    with pytest.raises(error):
        run(log_density, threads=threads, kernel=RandomWalk(1), burn=0, thin=1)


@pytest.mark.parametrize(
    "options", [{"start": np.zeros(201)}, {"start": np.zeros(2001)}, {"draws": 10**12}]
)
def test_what_is_too_large_is_refused(options):
    with pytest.raises(TooLargeError):
        run(**options)


@pytest.mark.parametrize("wrap", [np.float32, np.atleast_1d, np.asarray])
def test_any_single_number_will_do(wrap):
    x = run(lambda x: wrap(normal(x)), start=0).arrays["x"]
    assert x.std() == pytest.approx(1, abs=0.06)
