"""``nested_in=``: an effect u ~ N(0, τ²) that the areas of a district share."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pyfh.errors import InputError
from pyfh.posterior import Array
from pyfh.sae.core.areas import Areas
from pyfh.sae.core.field import Field, Parameter, Variance, independent
from pyfh.sae.core.part import Effect, Orders, Part, Variable
from pyfh.sae.core.priors import PROPER, VariancePrior
from pyfh.sae.core.scaled import Scaled, between
from pyfh.sae.inputs.columns import Columns, Groups, Mask
from pyfh.sae.registry import Options


def bind(options: Options, columns: Columns, areas: Areas) -> Part:
    groups = columns.groups(options["nested_in"], "nested_in")
    return Districts(*Effect.read_prior(options, areas), groups)


@dataclass(frozen=True, eq=False)
class Districts(Effect):
    groups: Groups
    keyword = "nested_in"

    def arguments(self) -> dict[str, Any]:
        return {"nested_in": self.groups.by_area(), "tau_prior": self.given}

    def settings(self) -> dict[str, str]:
        return {"Districts": f"{len(self.groups):,}, prior {self.given or 'flat_sd'}"}

    def variables(self, scaled: Scaled) -> list[Variable]:
        unit = scaled.effect_unit
        return [Variable("u", unit, ("district", self.groups.labels)), Variable("tau2", unit**2)]

    def parameters(self, scaled: Scaled, prior: VariancePrior) -> list[Parameter]:
        return [Variance("tau2", self.prior, scaled.effect_unit)]

    def fields(self, scaled: Scaled) -> list[Field]:
        codes, loading = self.groups.codes, scaled.loading
        return [independent("shared", codes, lambda v: v["tau2"], loading=loading, name="u")]

    def _between(self, scaled: Scaled, known: Mask) -> tuple[int, Array]:
        return between(self.groups, scaled.X / scaled.loading[:, None], known)

    def _counts(self, scaled: Scaled, sampled: Mask) -> tuple[int, int]:
        """The districts with a sampled area, and how many a flat prior needs."""
        count, constant = self._between(scaled, sampled)
        return count, int(len(constant) * scaled.flat_beta - 2 * self.prior.shape) + 1

    def allows_flat_prior(self, scaled: Scaled) -> bool:
        count, needed = self._counts(scaled, scaled.sampled)
        return self.given is not None or count >= needed

    def require_proper(self, scaled: Scaled, sampled: Mask) -> None:
        count, needed = self._counts(scaled, sampled)
        if not self.prior.proper and count < needed:
            raise InputError(
                f"Too few districts for a flat prior on τ: it needs {needed} with a sampled area, "
                f"and there are {count}. Set tau_prior= to {PROPER}, or leave nested_in= out."
            )

    def orders(self, orders: Orders, scaled: Scaled, known: Mask) -> Orders:
        count, constant = self._between(scaled, known)
        constant = constant if scaled.flat_beta else constant[:0]
        both = orders.variables["delta2"] + self.prior.shape
        delta2 = min(orders.variables["delta2"], both)
        tau2 = min((count - len(constant)) / 2 + self.prior.shape, both)
        seen = (self.groups.sums(known) > 0)[self.groups.codes]
        basis = scaled.basis
        moved = np.linalg.norm(basis @ constant.T, axis=1) > 1e-7 * np.linalg.norm(basis, axis=1)
        within, between = 2 * delta2, 2 * min(delta2, tau2)
        return replace(
            orders,
            theta=np.minimum(orders.theta, np.where(seen, within, between)),
            beta=np.minimum(orders.beta, np.where(moved, between, within)),
            variables=orders.variables | {"delta2": delta2, "tau2": tau2},
        )
