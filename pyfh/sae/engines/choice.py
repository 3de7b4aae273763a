"""Every way to fit a Spec, and what each refuses. One refuses any part that it does not know."""

from collections.abc import Callable
from time import perf_counter

from pyfh._chains import require_memory, whole_number
from pyfh._schedule import Schedule
from pyfh.errors import InputError, listing
from pyfh.sae.engines import gibbs
from pyfh.sae.engines.draws import Draws
from pyfh.sae.engines.exact import sample_exactly
from pyfh.sae.spec import Spec
from pyfh.sae.tails import require_proper


def _needs_draws(spec: Spec) -> list[str]:
    """The features that keep a Spec from being computed without draws."""
    known = [part.keyword for part in spec.parts if part.gaussian] if spec.structures else []
    return [name for name in spec.features if name not in known]


def _eblup_refuses(spec: Spec) -> list[str]:
    given = [name for name in ("transform", "beta_prior") if spec.arguments[name]]
    return given + ([] if spec.features == ["covariate_se"] else _needs_draws(spec))


def _gibbs_refuses(spec: Spec) -> list[str]:
    return ["restrict='prior'"] if spec.restricts_prior else [x.keyword for x in spec.structures]


#: What a Spec has that each engine cannot fit. The samplers come first, with the best first.
REFUSES: dict[str, Callable[[Spec], list[str]]] = {
    "exact": lambda spec: spec.features,
    "gibbs": _gibbs_refuses,
    "metropolis": lambda spec: [] if spec.restricts_prior else ["anything but restrict='prior'"],
    "structured": lambda spec: [] if spec.structures else ["independent areas"],
    "integrate": _needs_draws,
    "eblup": _eblup_refuses,
}
SAMPLERS = ("exact", "gibbs", "metropolis", "structured")


def require(engine: str, spec: Spec) -> None:
    if refused := REFUSES[engine](spec):
        raise InputError(f"{engine}() is not defined with {listing(refused)}. Use sample().")


def sampler_for(spec: Spec, method: str | None) -> str:
    methods = [name for name in SAMPLERS if not REFUSES[name](spec)]
    if method is not None and method not in methods:
        raise InputError(
            f"method={method!r} does not fit this model, which takes "
            f"{listing(map(repr, methods))}. 'exact' is for the plain model, 'metropolis' for "
            "restrict='prior', and 'structured' for space, time and several responses."
        )
    return method or methods[0]


def checked(spec: Spec, schedule: Schedule, method: str | None, sweeps: int | None) -> str:
    """The sampler to use, once nothing stands in its way."""
    method = sampler_for(spec, method)
    require_proper(spec)
    if sweeps is not None and method != "metropolis":
        raise InputError("sweeps= is for method='metropolis'; Gibbs sampling takes thin=.")
    require_memory(
        schedule.kept * (len(spec.areas) + 2 * (1 + spec.width)),
        "Ask for fewer draws or chains, or use integrate(), which keeps none.",
    )
    return method


def sample(spec: Spec, schedule: Schedule, method: str, sweeps: int | None) -> Draws:
    began = perf_counter()
    if method == "metropolis":
        from pyfh.sae.engines.two_stage import sample_two_stages

        sweeps = None if sweeps is None else whole_number("sweeps", sweeps)
        draws = sample_two_stages(spec, schedule, sweeps)
    elif method == "structured":
        from pyfh.sae.engines.structured.sampling import sampler_of

        sampler = sampler_of(spec, schedule)
        draws = gibbs.until_converged(sampler, schedule.thin or sampler.pilot())
    elif method == "exact":
        draws = sample_exactly(spec, schedule)
    else:
        draws = gibbs.sample_by_gibbs(spec, schedule)
    draws.info["seconds"] = perf_counter() - began
    return draws
