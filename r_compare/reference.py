"""Fit any pyfh Fay-Herriot model again in R: by JAGS, or by Rcpp under ``restrict="prior"``."""

import warnings
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from pyfh._random import Stream
from pyfh.diagnostics import ess_bulk
from pyfh.errors import ConvergenceWarning, InputError
from pyfh.sae.core.part import Structure
from pyfh.sae.core.priors import HalfCauchy, Prior, Rayleigh, Shrinkage, VariancePrior
from pyfh.sae.engines import exact, gibbs
from pyfh.sae.engines.latent import gaussian, hamiltonian
from pyfh.sae.fit.sampled import Fit
from pyfh.sae.models import FayHerriot
from pyfh.sae.parts.bounds import CloseBounds
from pyfh.sae.parts.terms import Grouped, Smooth
from pyfh.sae.spec import Spec
from r_compare import bridge
from r_compare.parity import Check, compare_draws
from r_compare.tables import NOISE
from r_compare.timing import Contender, InR, Python, smallest_ess

Draws = Mapping[str, np.ndarray]

ENOUGH_ESS = 800
_BLOCK = 16_000


def as_chain(draws: Draws) -> Draws:
    """R's draws, which have the iteration first, as one chain."""
    return {name: values[None] for name, values in draws.items()}


def ess_in_r(draws: Draws) -> float:
    return smallest_ess(as_chain(draws))


def ess_of_fit(fit: Fit) -> float:
    # R keeps no district effects, so they count on neither side.
    return smallest_ess({name: draws for name, draws in fit.arrays.items() if name != "u"})


@dataclass
class Fresh(Contender):
    """A job on a copy of the model that is built off the clock, so that it has nothing cached."""

    model: FayHerriot
    job: Callable[[FayHerriot, int], Any]

    def run(self, seed: int, cpu: bool) -> tuple[float, Any]:
        model = FayHerriot.from_arrays(**self.model.arguments)
        # Short fixed schedules are timed too; the checks still run, and the table shows the ESS.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return Python(self.name, lambda seed: self.job(model, seed)).run(seed, cpu)


def sampler(model: FayHerriot, name: str = "pyfh", **options: Any) -> Contender:
    """``model.sample``, on one thread unless told otherwise."""
    options = {"threads": 1, "progress": False} | options
    return Fresh(name, model, lambda m, seed: m.sample(seed=seed, **options), ess=ess_of_fit)


def random_numbers(contender: Contender) -> Contender:
    """A standard normal for each random word that this contender's chains use, and nothing else."""
    streams: list[Stream] = []

    def recorded(seed: np.random.SeedSequence) -> Stream:
        streams.append(Stream(seed))
        return streams[-1]

    counts = []
    for seed in (1, 2, 3):
        with ExitStack() as patches:
            for engine in (exact, gibbs, gaussian, hamiltonian):
                patches.enter_context(patch.object(engine, "Stream", recorded))
            contender.run(seed, False)
        counts.append(sum(stream.used for stream in streams))
        streams.clear()
    # In blocks that stay in the cache, as the samplers' do.
    blocks = -(-int(np.median(counts)) // _BLOCK)
    source = Stream(np.random.SeedSequence(1))

    def draw(_: int) -> None:
        for _block in range(blocks):
            source.normal(_BLOCK)

    return Python(NOISE, draw, work=contender.work)


def compare_fit(title: str, ours: Draws, theirs: Draws, control: bool = False) -> Check:
    """Compare variances by their logarithms, which have moments where they may have none."""

    def logged(draws: Draws) -> Draws:
        return dict(
            (f"log {name}", np.log(x)) if name.startswith(("delta2", "tau2")) else (name, x)
            for name, x in draws.items()
        )

    return compare_draws(title, logged(ours), logged(theirs), control=control)


def plain_arguments(model: FayHerriot) -> dict[str, Any]:
    """The ``y``, ``X`` and ``s2`` that the hand-written baselines take."""
    given = model.arguments
    return {"y": given["y"], "X": given["X"], "s2": given["se"] ** 2}


def _regression(spec: Spec) -> dict[str, Any]:
    """The covariates, with any close bounds after the user's, and their prior in the user's units.

    A flat prior is left out.
    """
    X, scaled = spec.arguments["X"], spec.scaled
    mean, precision = scaled.beta_mean, scaled.beta_precision
    if mean is None or precision is None:
        return {"X": X}
    for part in spec.parts:
        if isinstance(part, CloseBounds):
            field, *missing = part.fields(scaled)
            if missing:
                raise InputError(
                    "R's version of close bounds needs one for every area. Give them all one, or "
                    "add --restrict posterior."
                )
            # The field's quadratic form is in (the bounds' coefficients, β, 1).
            added, form = field.size, field.terms[0].toarray()
            order = np.roll(np.arange(len(form) - 1), -added)
            canonical_mean = np.pad(precision @ mean, (0, added)) - form[order, -1]
            precision = np.pad(precision, (0, added)) + form[np.ix_(order, order)]
            mean = np.linalg.solve(precision, canonical_mean)
            X = np.column_stack([X, scaled.unit[:, None] * field.loading])
    added = len(mean) - len(scaled.basis)
    basis = block_diag(scaled.basis, np.eye(added))
    inverse = np.linalg.inv(basis)
    precision = inverse.T @ precision @ inverse
    mean = np.pad(scaled.origin, (0, added)) + basis @ mean
    return {
        "X": X,
        "added": added,
        "beta_mean": mean,
        "beta_precision": (precision + precision.T) / 2,
    }


def talk_model(model: FayHerriot) -> Any:
    """The R list that the baselines of restrict='prior' take."""
    given, constraints = model.arguments, model.arguments["constraints"]
    extras = [given[key] for key in ("effect_scale", "smooth", "beta_prior")]
    if (
        any(extra is not None for extra in [*extras, constraints.weights])
        or given["prior"] != Shrinkage()
        or not (model.areas.sampled & np.isfinite(model.spec.region.lower)).all()
    ):
        raise InputError(
            "R's version of restrict='prior' is the published one: default priors, an estimate "
            "and a lower bound for every area, and no weights, effect_scale or smooth. Leave "
            "those out, or leave --restrict out."
        )
    limits = {"lower": constraints.lower, "total": constraints.max_total}
    return bridge.keep("metropolis.R", "constrained_model", **plain_arguments(model), **limits)


def proposal(in_r: Any) -> Any:
    """A proposal that R fits to ``talk_model``."""
    density = bridge.function("constrained.cpp", "log_posterior_cpp")
    return bridge.keep("metropolis.R", "fit_proposal", seed=1, model=in_r, density=density)


def rcpp_stages(model: FayHerriot, **schedule: int) -> InR:
    """The pilot run and both stages of restrict='prior'."""
    compiled = {
        "density": "log_posterior_cpp",
        "metropolis": "metropolis_cpp",
        "theta": "theta_cpp",
    }
    arguments = {key: bridge.function("constrained.cpp", name) for key, name in compiled.items()}
    arguments |= {"model": talk_model(model), **schedule}
    return InR("Rcpp", "metropolis.R", "both_stages", arguments, ess=ess_in_r)


def jags(model: FayHerriot, draws: int = 4000, burn: int = 500, thin: int = 1) -> InR:
    """The model compiled in JAGS. R does its own transforming, smoothing and scaling."""
    spec, given, region = model.vetted(), model.arguments, model.spec.region
    others = [name for name in ("statistic", "residual", "covariate_se") if given[name]]
    others += [
        part.keyword for part in spec.parts if isinstance(part, Structure | Grouped | Smooth)
    ]
    noisy = spec.constraints.total_se is not None
    if others or spec.likelihood or spec.curved or noisy or len(region.sets) > 1:
        raise InputError(
            "R's version is of the Gaussian model, with districts, estimated or smoothed "
            "variances, bounds and one set of totals. Leave out statistic, residual, covariate_se, "
            "total_se, effects, (1 | g), s(x) and a total under a transform; add --likelihood "
            "normal."
        )
    transform = given["transform"] or "none"
    areas = bridge.keep(
        "areas.R",
        "prepare",
        **{key: given[key] for key in ("y", "size", "smooth")},
        se=model.areas.direct_se,
        zero_se=given["zero_se"] or "refuse",
        lower=region.lower,
        upper=region.upper,
        transform=transform,
    )
    options: dict[str, Any] = {"b": given["effect_scale"], "df": given["df"]}
    if given["nested_in"] is not None:
        options["group"] = pd.factorize(np.asarray(given["nested_in"]))[0] + 1
    options |= _regression(spec)
    options["link_lower"], options["link_upper"] = spec.link_bounds
    options["softness"] = spec.softness * spec.scaled.unit
    if (totals := region.totals) and region.counted.any():
        # A total whose areas are all fixed constrains nothing.
        live = np.unique(totals.groups.codes[region.counted])
        by = pd.Index(live).get_indexer(pd.Index(totals.groups.codes)) % (len(live) + 1) + 1
        options |= {"w": totals.weights, "by": by, "total": totals.amounts[live]}
        options["exact"] = totals.exact
    compiled = bridge.keep(
        "jags.R",
        "compile",
        seed=1,
        areas=areas,
        prior=_prior(given["prior"], spec.prior),
        tau_prior=_prior(
            given["tau_prior"] or "flat_sd", (spec.effects[0] if spec.effects else spec).prior
        ),
        **{key: value for key, value in options.items() if value is not None},
    )
    back = bridge.keep("areas.R", "back", transform=transform)
    arguments = {"compiled": compiled, "back": back, "draws": draws, "burn": burn, "thin": thin}
    return InR("JAGS", "jags.R", "draw", arguments, ess=ess_in_r)


def _prior(prior: Prior, in_force: VariancePrior) -> dict[str, Any]:
    if isinstance(in_force, Rayleigh):
        least_share = in_force.least / in_force.scale
        return {"name": "Rayleigh", "scale": in_force.scale, "least_share": least_share}
    if isinstance(prior, str) and in_force.scale:
        # A flat prior that bounds have tapered.
        prior = (
            Shrinkage(in_force.scale) if in_force.shape == 1 else HalfCauchy(in_force.scale**0.5)
        )
    if isinstance(prior, str):
        return {"name": prior}
    return {"name": type(prior).__name__, **asdict(prior)}


def draws_of(contender: InR, seed: int = 1) -> Draws:
    return as_chain(bridge.to_python(contender.run(seed, False)[1]))


def check_model(title: str, model: FayHerriot, quick: bool, **options: Any) -> Check:
    """Compare ``model.sample(**options)`` with R's draws, thinned until there is ESS enough."""
    draws = 4000 if quick else 20_000
    options = {"draws": draws // 4, "seed": 1} | options
    fit = model.sample(**options)
    for thin in (2, 8, 32):
        if model.spec.restricts_prior:
            other = rcpp_stages(model, draws=draws, burn=500, thin=2 * thin, sweeps=0)
        else:
            other = jags(model, draws, 500 * thin, thin)
        theirs = draws_of(other)
        # The ESS of an area that is fixed is NaN.
        if not any((ess_bulk(values) < ENOUGH_ESS).any() for values in theirs.values()):
            break
    return compare_fit(f"{title} against {other.name}", fit.arrays, theirs)
