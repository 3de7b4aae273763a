"""Shares that sum to one, as continuation ratios.

The multinomial likelihood is a product of binomials: the first category among all, the second
among the rest, and so on (Agresti, Categorical Data Analysis, on continuation-ratio logits). Each
of these *steps* has its own coefficients and effects, so their posteriors are independent.
"""

from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pyfh._chains import require_memory
from pyfh._schedule import Schedule
from pyfh.errors import listing
from pyfh.posterior import Array, column_blocks
from pyfh.sae.core.areas import Areas
from pyfh.sae.core.part import Effect, Likelihood, Variable
from pyfh.sae.engines import choice
from pyfh.sae.engines.draws import Draws
from pyfh.sae.inputs.panel import Stacked
from pyfh.sae.spec import Spec


@dataclass(frozen=True, eq=False)
class Shares(Spec):
    """Its areas are the shares. ``steps`` has a model for each category but the ``last``.

    A step's parameter is named after its category, as ``delta2[unemployed]``.
    """

    columns: Stacked
    _: KW_ONLY
    steps: dict[str, Spec]
    last: str

    @property
    def places(self) -> list[int]:
        """Where each step's category, and then the last, is among the responses."""
        return list(map(self.columns.slot.labels.tolist().index, [*self.steps, self.last]))

    @property
    def likelihood(self) -> Likelihood | None:
        return next(iter(self.steps.values())).likelihood

    @property
    def effects(self) -> list[Effect]:
        return next(iter(self.steps.values())).effects

    @cached_property
    def variables(self) -> list[Variable]:
        return [
            variable._replace(name=f"{variable.name}[{name}]")
            for name, step in self.steps.items()
            for variable in [Variable("delta2"), *step.variables]
        ]

    @property
    def features(self) -> list[str]:
        parts = next(iter(self.steps.values())).parts
        return ["shares", *(x.keyword for x in parts if x.keyword and x is not self.likelihood)]

    def __str__(self) -> str:
        rows, sampled = len(self.columns.wide.labels), self.areas.sampled[:: len(self.columns.slot)]
        count = f"{len(self.columns.area):,} areas"
        if rows > len(self.columns.area):
            count = f"{rows:,} rows for {count}"
        count += f" ({np.sum(~sampled):,} unsampled)" * (not sampled.all())
        words = ["shares", count, *(x for x in self.features[1:] if x != "time")]
        return f"Fay-Herriot {self.arguments['formula'] or 'model'}: {', '.join(words)}"

    @property
    def reading(self) -> str:
        """What the coefficients mean."""
        names = [*self.steps, self.last]
        each = [f"{name} against {listing(names[k + 1 :], 3)}" for k, name in enumerate(self.steps)]
        return f"The coefficients are log odds: {'; '.join(each)}."


def sample(spec: Shares, schedule: Schedule, method: str | None, sweeps: int | None) -> Draws:
    methods = [choice.checked(step, schedule, method, sweeps) for step in spec.steps.values()]
    rows, count = len(spec.columns.wide.labels), len(spec.columns.slot)
    require_memory(schedule.kept * rows * (count + 2), "Ask for fewer draws or chains.")
    *seeds, unseen = schedule.seeds.spawn(count)
    theta, places = np.empty((schedule.chains, schedule.draws, rows, count)), spec.places
    rest = theta[..., places[-1]]
    rest[:] = 1
    arrays: dict[str, Array] = {}
    betas, infos, problems = [], [], []
    for k, (name, step) in enumerate(spec.steps.items()):
        draws = choice.sample(step, replace(schedule, seeds=seeds[k]), methods[k], sweeps)
        problems.append(draws.problem and f"For {name}: {draws.problem}")
        own = dict(draws.arrays)
        share = np.multiply(rest, own.pop("theta"), out=theta[..., places[k]])
        rest -= share
        betas.append(own.pop("beta"))
        arrays |= {f"{variable}[{name}]": values for variable, values in own.items()}
        infos.append(draws.info)
    _add_seen(spec.areas, theta.reshape(-1, rows, count), places, np.random.default_rng(unseen))
    info: dict[str, Any] = {key: value for each in infos for key, value in each.items()}
    info |= {key: max(each[key] for each in infos) for key in ("burn", "thin")}
    info |= {"seconds": sum(each["seconds"] for each in infos)}
    info["problem"] = " ".join(filter(None, problems)) or None
    arrays |= {"theta": theta.reshape(*theta.shape[:2], -1), "beta": np.concatenate(betas, -1)}
    return Draws(spec, arrays, info)


def _add_seen(areas: Areas, theta: Array, places: list[int], rng: np.random.Generator) -> None:
    """From chances to a finite population's shares: its sample, and a draw of its other units."""
    if (areas.unseen == 1).all():
        return
    seen, unseen = (x.reshape(theta.shape[1:]) for x in (areas.seen, areas.unseen))
    for block in column_blocks(len(areas), len(theta)):
        shares = theta[block]
        if areas.units_left is not None:
            # A multinomial has one design effect, so it takes the largest of its categories'.
            fewest = areas.units_left.reshape(seen.shape).min(axis=1)
            left = np.maximum(np.round(fewest), 1).astype(np.int64)
            shares[..., places] = rng.multinomial(left, shares[..., places]) / left[:, None]
        shares *= unseen
        shares += seen
