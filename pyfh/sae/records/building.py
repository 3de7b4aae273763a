"""The areas' models: of the records' sums by area, or of a simulated census's layers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pyfh.posterior import Array
from pyfh.sae.assembly.responses import require_stackable, require_unitless
from pyfh.sae.inputs.columns import Columns
from pyfh.sae.inputs.panel import Stacked
from pyfh.sae.parts.student import StudentT
from pyfh.sae.parts.terms import FormulaTerm
from pyfh.sae.records import binary, continuous
from pyfh.sae.records.frame import with_levels
from pyfh.sae.records.level import added_up
from pyfh.sae.records.nested import Nested
from pyfh.sae.records.prediction.simulation import Prediction, has_many_zeros
from pyfh.sae.records.responses import error_correlations
from pyfh.sae.records.sample import (
    Sample,
)
from pyfh.sae.records.spec import assemble, assemble_responses
from pyfh.sae.region.constraints import listed
from pyfh.sae.spec import Spec


def _stacked(
    areas: Columns, names: Sequence[str], samples: Sequence[Sample], options: dict[str, Any]
) -> tuple[Stacked, dict[str, Any]]:
    """The cells of several responses, and options with the correlations of any ``samples``."""
    cells = Stacked.of_responses(areas, list(names))
    require_stackable(cells, options)
    require_unitless(options.get("prior"))
    if samples and options.get("error_correlation") is None:
        options = options | {"error_correlation": error_correlations(samples, names)}
    return cells, options


def latent_specs(
    prediction: Prediction,
    areas: Columns,
    options: dict[str, Any],
    levels: list[FormulaTerm],
    stored: dict[str, Any],
) -> list[Spec]:
    """The areas' model for each layer. The first layers of several responses have one together."""
    each, names = [layer.reduced for layer in prediction.layers], prediction.request.responses
    joint = 0 if prediction.request.shares else len(names)
    options, found = with_levels(options, levels, areas), []
    if joint:
        samples = [layer.sample for layer in prediction.layers[:joint]]
        cells, own = _stacked(areas, names, samples, options)
        found.append(assemble_responses(cells, each[:joint], None, own, stored))
        options = options | {"error_correlation": None}
    return found + [assemble(areas, reduced, None, options, stored) for reduced in each[joint:]]


def summed_spec(
    areas: Columns,
    samples: list[Sample],
    names: list[str],
    means: Array,
    sizes: Array,
    stored: dict[str, Any],
    constraints: Any,
    options: dict[str, Any],
    levels: list[FormulaTerm],
) -> Spec:
    """The model that needs only the areas' means of the covariates."""
    total, proportion = (stored["statistic"] == x for x in ("total", "proportion"))
    each = []
    for x in samples:
        if proportion:
            reduced = binary.reduce(x, means, sizes)
        else:
            reduced = continuous.reduce(x, x.y, means, sizes, total)
            # The floor slows the fit, so it is left out where no interval comes near it.
            assert reduced.noise is not None
            reach = reduced.scale * reduced.effect_scale + 2 * reduced.noise[0]
            near = has_many_zeros(x) or (reduced.X @ reduced.beta < reach).any()
            reduced = reduced._replace(least=0.0) if near and x.y.min() >= 0 else reduced
        known = any(given.total is not None for given in listed(constraints))
        each.append(reduced if known else added_up(reduced, x, means, sizes, total))
    if names:
        options = with_levels(options, levels, areas)
        cells, options = _stacked(areas, names, [] if proportion else samples, options)
        return assemble_responses(cells, each, constraints, options, stored)
    if levels and each[0].outliers_show and not (options["effects"] or options.get("time")):
        # Levels that nobody asked for must not cost the areas their heavy tails.
        options = options | {"residual": options.get("residual") or StudentT()}
    ones, options = np.ones(len(samples[0].y)), with_levels(options, levels, areas)
    plain = {"sums": Nested.of(samples[0], samples[0].y, ones, ones)._asdict(), "means": means}
    plain |= {"population": sizes, "total": total}
    return assemble(areas, each[0], constraints, options, stored | {"plain": plain})
