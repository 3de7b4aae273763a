"""Every way to fit a Spec, and what each refuses. One refuses any part that it does not know."""

from collections.abc import Callable
from time import perf_counter

from pyfh._chains import require_memory, whole_number
from pyfh._schedule import Schedule
from pyfh.errors import InputError, listing
from pyfh.sae.engines.draws import Draws
from pyfh.sae.engines.exact import sample_exactly
from pyfh.sae.engines.gibbs import Gibbs
from pyfh.sae.spec import Spec
from pyfh.sae.tails import require_proper


def _eblup_refuses(spec: Spec) -> list[str]:
    given = [name for name in ("transform", "beta_prior") if spec.arguments[name]]
    if spec.features == ["covariate_se"]:
        return given
    linear = [x.keyword for x in spec.parts if x.gaussian and x.keyword != "covariate_se"]
    return given + [name for name in spec.features if name not in linear]


def _two_stages(spec: Spec) -> list[str]:
    return ["restrict='prior'"] * spec.restricts_prior


def is_conjugate(spec: Spec) -> bool:
    """Whether every conditional of the Gibbs sampler is standard."""
    plain = all(part.keyword == "df" for part in spec.parts) and spec.scaled.orthonormal
    return plain and not (spec.linked or spec.curved) and len(spec.region.sets) < 2


#: What a Spec has that each engine cannot fit. The samplers come first, with the best first.
REFUSES: dict[str, Callable[[Spec], list[str]]] = {
    "exact": lambda spec: spec.features,
    "gibbs": lambda spec: _two_stages(spec) if is_conjugate(spec) else ["these parts"],
    "metropolis": lambda spec: [] if spec.restricts_prior else ["anything but restrict='prior'"],
    "structured": _two_stages,
    "integrate": _two_stages,
    "eblup": _eblup_refuses,
}
SAMPLERS = ("exact", "gibbs", "metropolis", "structured")


def require(engine: str, spec: Spec) -> None:
    if refused := REFUSES[engine](spec):
        raise InputError(f"{engine}() is not defined with {listing(refused)}. Use sample().")


def sampler_for(spec: Spec, method: str | None) -> str:
    methods = [name for name in SAMPLERS if not REFUSES[name](spec)]
    if method == "gibbs" and method not in methods and not spec.structures:
        # The name stands for whichever Markov chain independent areas need.
        method = "structured"
    if method is not None and method not in methods:
        raise InputError(
            f"method={method!r} does not fit this model, which takes "
            f"{listing(map(repr, methods))}. 'exact' is for the plain model, 'metropolis' for "
            "restrict='prior', and 'structured' for any other."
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
    elif method == "structured" and spec.gaussian:
        from pyfh.sae.engines.latent.gaussian import Gaussian

        draws = Gaussian(spec, schedule).sample()
    elif method == "structured":
        from pyfh.sae.engines.latent.hamiltonian import Hamiltonian

        draws = Hamiltonian(spec, schedule).sample()
    elif method == "exact":
        draws = sample_exactly(spec, schedule)
    else:
        draws = Gibbs(spec, schedule).sample()
    draws.info["seconds"] = perf_counter() - began
    return draws
