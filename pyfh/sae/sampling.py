"""Run a model's chains: burn in, choose the thinning, and keep the draws."""

from dataclasses import dataclass
from time import perf_counter
from typing import TYPE_CHECKING, Any

import numpy as np

from pyfh import diagnostics
from pyfh._chains import Advance, Seed, require_memory, run_chains, seed_sequence, whole_number
from pyfh._kernels import Chain, screen
from pyfh.errors import InputError, SamplingError, listing
from pyfh.posterior import MIN_ESS, Array
from pyfh.sae.fit import Fit
from pyfh.sae.steps import interweave, make_chains

if TYPE_CHECKING:
    from pyfh.sae.model import FayHerriot

BURN = 100
# Gibbs steps alone mix well while δ² stays above this multiple of most sampling variances.
WEAK = 0.5
# Draws in one round of warm-up, over all chains.
PILOT = 800
# The lag-1 autocorrelation to thin to: 4,000 such draws are worth 1,500. From this many areas on,
# the largest R-hat would then pass 1.01 by chance, and the second figure applies.
CORRELATION, MANY_AREAS, CORRELATION_OF_MANY = 0.45, 300, 0.33
# Left to itself, thinning stops where one more run would update this many areas.
MOST_UPDATES = 2e9


@dataclass(frozen=True)
class Run:
    """The arguments of ``sample``, checked."""

    draws: int
    chains: int
    seeds: np.random.SeedSequence
    method: str
    burn: int | None
    thin: int | None
    sweeps: int | None
    threads: int | None
    progress: bool | None

    @classmethod
    def checked(
        cls,
        model: "FayHerriot",
        draws: int,
        chains: int,
        seed: Seed,
        method: str | None,
        burn: int | None,
        thin: int | None,
        sweeps: int | None,
        threads: int | None,
        progress: bool | None,
    ) -> "Run":
        methods = ["gibbs"] if model.extensions else ["exact", "gibbs"]
        methods = ["metropolis"] if model.restricts_prior else methods
        method = methods[0] if method is None else method
        if method not in methods:
            raise InputError(
                f"method={method!r} does not fit this model, which takes "
                f"{listing(map(repr, methods))}. 'exact' is for models without constraints, "
                "nested_in or df, and 'metropolis' for restrict='prior'."
            )
        if sweeps is not None and method != "metropolis":
            raise InputError("sweeps= is for method='metropolis'; Gibbs sampling takes thin=.")
        draws, chains = whole_number("draws", draws), whole_number("chains", chains)
        areas = model.areas
        require_memory(
            draws
            * chains
            * (len(areas) + 2 * len(model.parameter_names) + len(areas.districts or ())),
            "Ask for fewer draws or chains, or use integrate(), which keeps none.",
        )
        return cls(
            draws,
            chains,
            seed_sequence(seed),
            method,
            None if burn is None else whole_number("burn", burn, least=0),
            None if thin is None else whole_number("thin", thin),
            None if sweeps is None else whole_number("sweeps", sweeps),
            None if threads is None else whole_number("threads", threads),
            progress,
        )

    def advance(self, chains: list[Advance], steps: int, work: float, label: str) -> None:
        """``work`` is roughly the operations in one step."""
        # Starting threads costs more than they save on a millisecond's job.
        threads = 1 if work * steps * len(chains) < 2e6 else self.threads
        progress = None if self.progress and label != "Sampling" else self.progress
        run_chains(
            chains, steps, threads=threads, progress=progress, label=label,
            first_chunk=int(2e7 / work),
        )  # fmt: skip


def sample(model: "FayHerriot", run: Run) -> Fit:
    began = perf_counter()
    if run.method == "metropolis":
        from pyfh.sae.two_stage import sample_two_stages

        theta, parameters, info = sample_two_stages(model, run)
        fit = _fit(model, run, theta, parameters, info)
    else:
        fit = Sampler(
            model, run, make_chains(model, run.seeds.spawn(run.chains), run.method == "exact")
        )()
    fit.info["seconds"] = perf_counter() - began
    return fit


class Sampler:
    def __init__(self, model: "FayHerriot", run: Run, chains: list[Chain]) -> None:
        self.model, self.run, self.chains = model, run, chains
        self.iterations = 0

    def __call__(self) -> Fit:
        run = self.run
        exact = run.method == "exact"
        self.burn_in((0 if exact else BURN) if run.burn is None else run.burn)
        if exact or run.thin:
            if not exact and run.burn is None:
                self.warm_up()
            return self.fit(run.thin or 1)
        thin = self.warm_up()
        # Warm-up can miss a slow part of the posterior, and a longer run then mends it. With few
        # draws no thinning would reach the ESS, nor keep chance from lifting R-hat.
        for _ in range(4):
            fit = self.fit(thin)
            if fit.converged or run.draws * run.chains < 4 * MIN_ESS or thin == self.most_thin:
                return fit
            thin = min(3 * thin, self.most_thin)
            # The next draws must not share the memory with these.
            del fit
        return self.fit(thin)

    @property
    def most_thin(self) -> int:
        updates = len(self.model.areas) * max(self.run.draws * self.run.chains, PILOT)
        return int(np.clip(MOST_UPDATES / updates, 10, 2000))

    def advance(self, iterations: int, label: str) -> None:
        n, p = self.model.scaled.X.shape
        work = n * (p + 8) * (1 + p / 8 if self.run.method == "exact" else 1)
        self.run.advance([chain.advance for chain in self.chains], iterations, work, label)
        self.iterations += iterations

    def burn_in(self, iterations: int) -> None:
        # The plain model's Gibbs sampler stays the classic one, to compare with others.
        if self.model.extensions:
            scaled, weak = self.model.scaled, True
            if iterations >= BURN:
                delta2 = self.keep(10, BURN // 10, "Warming up")[1][:, 3:, 0]
                variances = np.sort(scaled.variance[scaled.active])
                weak = not delta2.min() > WEAK * variances[3 * len(variances) // 4]
            if weak:
                interweave(self.model, self.chains)
        self.advance(iterations - self.iterations, "Warming up")
        for chain in self.chains:
            chain.settle()

    def keep(self, draws: int, thin: int, label: str) -> tuple[Array, Array]:
        """θ in the user's units, and rows of standardised δ², τ², β and u."""
        areas = self.model.areas
        width = 2 + len(areas.coefficients) + len(areas.districts or ())
        theta, parameters = (np.empty((len(self.chains), draws, k)) for k in (len(areas), width))
        for k, chain in enumerate(self.chains):
            chain.record(theta[k], parameters[k], thin)
        self.advance(draws * thin, label)
        if not np.isfinite(parameters).all():
            raise SamplingError(
                "A chain ran off to infinity or collapsed to δ² = 0. The data hardly determine "
                "this model: choose a prior on their scale, such as pyfh.Shrinkage()."
            )
        return theta, parameters

    def warm_up(self) -> int:
        """Run ever longer rounds until one is long enough to show the thinning that is needed."""
        run, thin = self.run, 1
        draws = max(20, min(PILOT // run.chains, int(2e7 / len(self.model.areas))))
        watched = np.flatnonzero(
            [1, bool(self.model.areas.districts), *[1] * self.model.scaled.X.shape[1]]
        )
        while True:
            theta, parameters = self.keep(draws, thin, "Warming up")
            ess = diagnostics.ess_bulk(parameters[..., watched])
            share = np.nan_to_num(ess, nan=1).min() / (draws * run.chains)
            # The largest of many noisy correlations overstates the largest true one.
            noise = np.sqrt(np.log(theta.shape[2]) / (draws * run.chains))
            slowest = np.fmax.reduce(screen(theta)[0][~self.model.region.fixed], initial=0)
            correlation = max(slowest - noise * (1 - slowest), (1 - share) / (1 + share))
            wanted = CORRELATION if theta.shape[2] < MANY_AREAS else CORRELATION_OF_MANY
            factor = np.log(wanted) / np.log(np.clip(correlation, 0.01, 0.99))
            thin = min(int(np.ceil(thin * min(factor, 20))), self.most_thin)
            if factor <= 6 or thin == self.most_thin:
                return thin

    def fit(self, thin: int) -> Fit:
        info = {"burn": self.iterations, "thin": thin}
        return _fit(self.model, self.run, *self.keep(self.run.draws, thin, "Sampling"), info)


def _fit(
    model: "FayHerriot", run: Run, theta: Array, parameters: Array, info: dict[str, Any]
) -> Fit:
    scaled, areas, p = model.scaled, model.areas, len(model.areas.coefficients)
    areas.transform.inverse(theta)
    if areas.transform.name and model.region.restricted.any():
        # Only rounding in the transformation can have crossed a bound.
        np.clip(theta, model.region.lower, model.region.upper, out=theta)
    arrays = {
        "theta": theta,
        "beta": scaled.coefficients(parameters[..., 2 : 2 + p]),
        "delta2": parameters[..., 0] * scaled.scale**2,
    }
    if areas.districts:
        arrays["tau2"] = parameters[..., 1] * scaled.district_scale**2
        arrays["u"] = parameters[..., 2 + p :] * scaled.district_scale
    return Fit(model, arrays, {"method": run.method, "seed": run.seeds.entropy, **info})
