"""When a table's slopes are shrunk, and the normal prior that then stands for the horseshoe."""

from dataclasses import replace
from typing import Any

import numpy as np

from pyfh.errors import InputError, listing
from pyfh.io.columns import match_column
from pyfh.posterior import Array
from pyfh.sae.assembly import extrapolation
from pyfh.sae.assembly.effects import listed_effects
from pyfh.sae.assembly.statistics import sampling_model
from pyfh.sae.assembly.table import Setup, Table
from pyfh.sae.core import horseshoe
from pyfh.sae.core.areas import Areas
from pyfh.sae.core.horseshoe import FEW, Regression, Sites, apart_from, constants, outline, spreads
from pyfh.sae.core.part import Likelihood
from pyfh.sae.core.priors import USUAL_LOG_SD, Horseshoe, Normal, Shrunken
from pyfh.sae.core.scaled import COLLINEAR
from pyfh.sae.inputs.columns import Codes, Columns, Mask
from pyfh.sae.inputs.formulas import Design
from pyfh.sae.inputs.panel import areas_of
from pyfh.sae.registry import Options

# With fewer sampled areas than this for each coefficient, a flat prior overfits.
_AREAS_EACH = 10
# The level's prior sd, in sds of the response: all but flat.
_LEVEL_SD = 10.0
# With fewer areas than this to spare, a flat prior leaves δ improper, or without a mean.
_SPARE = 3


def read_prior(given: Any) -> Horseshoe | Normal | None:
    """``beta_prior=``, with None for a flat one."""
    if isinstance(given, Horseshoe | Normal):
        return given
    if not (given is None or (isinstance(given, str) and given == "flat")):
        raise InputError(
            f"beta_prior must be pyfh.Horseshoe(), 'flat' or a pyfh.Normal, not {given!r}."
        )
    return None


def chosen_prior(table: Table, options: Options) -> Horseshoe | Normal | None:
    """The one that was given, or else the default for this table."""
    design, count = table.design, int(np.count_nonzero(table.sampled))
    if options["beta_prior"] is not None:
        return read_prior(options["beta_prior"])
    p = len(design.names)
    # Only a shrunken slope's interval allows for a value that was filled in.
    if options["statistic"] or (design.filled is not None and options["likelihood"] != "normal"):
        return Horseshoe()
    many = p > FEW + 1 and options["likelihood"] != "normal"
    crowded = many and count < _AREAS_EACH * p
    if crowded or ((many or design.dotted) and _undetermined(table)):
        return Horseshoe()
    return None


def _undetermined(table: Table) -> bool:
    """Whether the sampled areas leave a flat prior without a posterior."""
    X, free = (table.design.matrix / table.effect_scale[:, None])[table.sampled], _level(table)
    if len(X) < X.shape[1] + _SPARE:
        return True
    left = apart_from(X[:, free], X[:, ~free])
    values = np.linalg.svd(_unit_columns(left), compute_uv=False)
    return bool(len(values) and values[-1] <= 10 * COLLINEAR * values[0])


def _unit_columns(X: Array) -> Array:
    return X / (np.linalg.norm(X, axis=0) + 1e-300)


def _level(table: Table) -> Mask:
    """The intercept, and a column to which the effects are proportional."""
    X = table.design.matrix
    return constants(X) | constants(X / table.effect_scale[:, None])


def far_out(table: Table, among: Mask | bool = True) -> Array:
    """How far these areas' covariates lie outside the other sampled areas', which a note says."""
    X = table.design.matrix
    # Without an intercept, a larger area has larger covariates as a matter of course.
    sizes = 1 if constants(X).any() else table.effect_scale[:, None]
    gaps = (
        extrapolation.beyond_others(X / sizes, table.sampled) * sizes * np.reshape(among, (-1, 1))
    )
    extrapolation.note(table.columns, gaps, table.design.names)
    return gaps


def shrunken(table: Table, prior: Horseshoe, options: Options) -> tuple[Setup, Shrunken | None]:
    """The sampling model and the prior on β, which is flat if there is no slope to shrink.

    A sampling model has a rough regression of its own. Many covariates would overfit that, so it
    gets the level alone, or for counts, their joint prediction too.
    """
    X, names, b = table.design.matrix, table.design.names, table.effect_scale
    free = _level(table)
    # A slope that is corrected for its covariate's errors must not be drawn to zero again.
    noisy = [match_column(names, name) for name in options["covariate_se"] or ()]
    free = free | [name in noisy for name in names]
    if free.all():
        return sampling_model(table, options), None
    if np.linalg.matrix_rank(_unit_columns(X[table.sampled][:, free])) < free.sum():
        raise InputError(
            f"The sampled areas cannot determine all of {listing(np.array(names)[free])}, which "
            "are not shrunk. Keep the intercept in the formula, or leave one out."
        )
    wide = int(np.count_nonzero(~free)) > FEW or _undetermined(table)

    def setup_with(brief: Array, scale: Array) -> Setup:
        brief = brief if brief.size else b[:, None]
        design = Design(brief, list(map(str, range(brief.shape[1])))) if wide else table.design
        setup = sampling_model(replace(table, design=design, effect_scale=scale), options)
        return setup._replace(areas=replace(setup.areas, X=X, coefficients=names))

    # The slopes are fitted to what the level leaves of their columns, which keeps their digits.
    scaled = X / b[:, None]
    centred = np.where(free, scaled, apart_from(scaled[:, free], scaled))
    sds, Z = np.sqrt(np.mean(centred**2, axis=0)), centred * b[:, None]
    setup = setup_with(X[:, free], b)
    unit = _unit(setup.areas, centred[:, free])
    sites = Sites(prior, scaled, free, sds, unit)
    fit = _fitted(sites, setup.areas, Z)

    doubts = extrapolation.doubts(far_out(table), table.design.filled, sds * b[:, None])
    counts = wide and any(isinstance(part, Likelihood) for part in setup.parts)
    if counts or doubts.any():
        scale = extrapolation.widened(b, doubts, fit.beta**2 + fit.covariance.diagonal(), fit.ratio)
        setup = setup_with(Z @ outline(centred, free, fit.beta) if counts else X[:, free], scale)
        fit = _fitted(sites, setup.areas, Z)
    if wide and (groups := sharing(table.columns, options)) is not None:
        sites = Sites(prior, scaled, free, sds, unit)
        fit = _in_groups(sites, setup.areas, Z, groups, fit.ratio)
    return setup, Shrunken(*_as_normal(sites, fit.beta, scaled, _LEVEL_SD * unit), wide)


def _as_normal(sites: Sites, beta: Array, X: Array, level_sd: float) -> tuple[Array, Array, Array]:
    """The prior's mean and root, and the fit, for the columns X as they were before centring."""
    free = sites.free
    axes, triangle = np.linalg.qr(X[:, free])
    root = np.diag(np.sqrt(sites.precision))
    root[free] = axes.T @ X / (np.sqrt(len(X)) * level_sd)
    mean, fit = np.divide(sites.pull, sites.precision, beta.copy(), where=~free), beta.copy()
    for own in (mean, fit):
        own[free] -= np.linalg.solve(triangle, axes.T @ (X[:, ~free] @ own[~free]))
    return mean, root, fit


def _response(areas: Areas) -> Array:
    return ((areas.y - areas.offset) / (areas.gain * areas.effect_scale))[areas.sampled]


def _unit(areas: Areas, level: Array) -> float:
    """The response's sd about the ``level``. Weights keep a few noisy areas from deciding it."""
    level = level[areas.sampled]
    if areas.link.name in ("log", "logit"):
        # A rare event's noise dwarfs the areas' differences. So here it is the usual sd of those,
        # unless the data show a larger one against a prior that doubts it.
        ones, rows = np.ones(level.shape[1]), np.column_stack([level, _response(areas)])
        none = Sites(Horseshoe(), level, ones > 0, ones, 1)
        usual = USUAL_LOG_SD / np.median(areas.effect_scale)
        alone = horseshoe.regression(none, rows, areas.variances, typical=(usual / 4) ** 2)
        return float(max(alone.ratio**0.5, usual))
    typical = float(np.median(areas.variances))
    weights = 1 / (areas.variances + (typical or 1))
    spread = spreads(level, _response(areas)[:, None], weights)[0]
    return max(float(spread), typical**0.5) or 1.0


def _fitted(sites: Sites, areas: Areas, X: Array) -> Regression:
    return horseshoe.regression(sites, _rows(areas, X), areas.variances)


def _rows(areas: Areas, X: Array) -> Array:
    return np.column_stack([(X / areas.effect_scale[:, None])[areas.sampled], _response(areas)])


def sharing(columns: Columns, options: Options) -> Codes | None:
    """The smallest groups of rows that share an effect: a panel's areas, or districts."""
    if options.get("time") is not None:
        return areas_of(columns).codes
    terms = [x for x in listed_effects(options) if getattr(x, "covariate", 0) is None]
    given = [x for x in (options["nested_in"], *(term.groups for term in terms)) if x is not None]
    return max((columns.groups(x, "nested_in").codes for x in given), key=np.max, default=None)


def _in_groups(sites: Sites, areas: Areas, X: Array, groups: Codes, delta2: float) -> Regression:
    """Rows that share an effect say less of a covariate that they also share."""
    rows, weights = _rows(areas, X), 1 / (areas.variances + delta2)
    groups = np.unique(groups[areas.sampled], return_inverse=True)[1]
    mass = np.bincount(groups, weights)
    centres = np.array([np.bincount(groups, weights * x) / mass for x in rows.T]).T
    rows -= centres[groups]
    return horseshoe.regression(sites, centres, 1 / mass, rows.T * weights @ rows, len(rows))
