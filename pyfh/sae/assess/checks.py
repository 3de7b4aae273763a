"""Is the model any good? Residuals, tests of fit and the gain in precision, in plain sentences."""

from dataclasses import dataclass
from html import escape
from statistics import NormalDist
from textwrap import fill
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pyfh._schedule import Schedule
from pyfh.errors import listing
from pyfh.posterior import Array, column_blocks
from pyfh.sae.assess.conflict import conflicts
from pyfh.sae.assess.predictive import Predictor
from pyfh.sae.engines.draws import Draws
from pyfh.sae.engines.exact import sample_exactly
from pyfh.sae.inputs.columns import Groups
from pyfh.sae.inputs.panel import areas_of, cell_name
from pyfh.sae.spec import Spec

# How often each test may flag a model that is right.
FALSE_ALARMS = 0.05
# A gap in level below this many posterior sds of an area leaves its interval near its coverage.
_SMALL_GAP = 0.5
_DRAWS = 1000
# An integrated fit keeps no draws, so the predictive checks make their own: at most this many.
_MOST_VALUES = 20_000_000


class Evidence(NamedTuple):
    """A fit, as the checks see it. ``fitted`` is a point estimate of each parameter."""

    spec: Spec
    estimates: pd.DataFrame
    fitted: pd.Series
    bayesian: bool
    draws: Draws | None = None
    #: The larger levels to compare with the survey, if they are not those of the Spec's effects.
    levels: dict[str, Groups] | None = None


class Finding(NamedTuple):
    """One check. ``ok`` is None where it could not be made."""

    check: str
    ok: bool | None
    statistic: float
    p: float
    sentence: str

    @property
    def verdict(self) -> str:
        return {True: "ok", False: "look", None: "not made"}[self.ok]


@dataclass(frozen=True, eq=False, repr=False)
class Checks:
    """The ``findings``, and by area the figures behind them (see `area_checks`).

    A model of records with larger ``levels`` has a row there for each group (see `level_checks`).
    """

    findings: tuple[Finding, ...]
    areas: pd.DataFrame
    levels: pd.DataFrame | None = None

    @property
    def ok(self) -> bool:
        """Whether no check found a problem."""
        return all(finding.ok is not False for finding in self.findings)

    @property
    def table(self) -> pd.DataFrame:
        """A row for each check: ``ok``, ``statistic``, ``p`` and ``sentence``."""
        return pd.DataFrame(self.findings).astype({"ok": "boolean"}).set_index("check")

    def __repr__(self) -> str:
        return "\n".join(
            fill(f"{f.verdict:<9}{f.check}: {f.sentence}", 100, subsequent_indent=" " * 9)
            for f in self.findings
        )

    def _repr_html_(self) -> str:
        items = (
            f"<li><b>{f.check} ({f.verdict}).</b> {escape(f.sentence)}</li>" for f in self.findings
        )
        return f"<ul>{''.join(items)}</ul>"


def check(fit: Evidence, neighbours: Any = None) -> Checks:
    """Run every check that applies to the fit."""
    areas = area_checks(fit)
    findings = [_level(fit), _outliers(areas), *_predictive(fit), _gain(areas)]
    if (levels := level_checks(fit)) is not None:
        findings.insert(1, _levels(levels))
    if neighbours is not None or fit.spec.neighbours is not None:
        findings.append(_spatial(fit, areas["residual"].to_numpy(), neighbours))
    if fit.spec.constrained and fit.spec.arguments["constraints"]:
        found = conflicts(fit.spec)
        findings.append(conflict_finding(found.message, found.table()["z"].max()))
    if fit.draws and fit.draws.info["method"] != "exact":
        sentence = fit.draws.problem or "The chains agree, and have enough effective draws."
        findings.append(Finding("Convergence", not fit.draws.problem, np.nan, np.nan, sentence))
    return Checks(tuple(findings), areas, levels)


def area_checks(fit: Evidence) -> pd.DataFrame:
    """By area: ``synthetic`` (x'β), ``residual``, ``outlier``, ``direct_cv``, ``cv``, ``cv_gain``.

    The residual is the error of predicting the area's direct estimate from the other areas, over
    that error's sd, at the fitted variances and without constraints: N(0, 1) if the model is right.
    """
    areas, estimates, fitted = fit.spec.areas, fit.estimates, fit.fitted
    residual = regression = np.full(len(areas), np.nan)
    if not fitted.empty:
        residual = _residuals(fit.spec, fitted)
        regression = areas.X @ fitted[areas.coefficients].to_numpy()
    limit = -NormalDist().inv_cdf(FALSE_ALARMS / 2 / max(np.isfinite(residual).sum(), 1))
    # The survey's own errors, not the moderated ones. A zero from one record measures nothing.
    own = np.where((areas.direct_se > 0) | areas.exact, areas.direct_se, np.nan)
    se = areas.survey_se if np.isnan(areas.direct_se).all() else own
    direct_cv = 100 * pd.Series(se, areas.labels).div(np.abs(areas.direct))
    gain = 100 * (1 - estimates["cv"] / direct_cv)
    return pd.DataFrame(
        {
            "synthetic": areas.link.inverse(areas.offset + areas.gain * regression),
            "residual": residual,
            "outlier": np.abs(residual) > limit,
            "direct_cv": direct_cv,
            "cv": estimates["cv"],
            "cv_gain": gain.where(np.isfinite(gain) & np.isfinite(direct_cv)),
        }
    )


def _predictions(spec: Spec, fitted: pd.Series) -> tuple[Array, Array]:
    """Each standardised error, and the survey's share of its variance."""
    if any(part.gaussian for part in spec.parts):
        from pyfh.sae.assess.residuals import residuals

        found = residuals(spec, fitted)
        return found.z, found.share
    sampled, predict = spec.areas.sampled, Predictor(spec)
    prediction = predict(fitted["delta2"] / spec.scaled.scale**2)
    z, share = np.full((2, len(sampled)), np.nan)
    z[sampled] = np.where(predict.unpredictable, np.nan, prediction.residual)
    share[sampled] = np.minimum(predict.variance * prediction.precision, 1)
    return z, share


def _residuals(spec: Spec, fitted: pd.Series) -> Array:
    z, share = _predictions(spec, fitted)
    for part in spec.parts:
        z = part.scores(z, share, fitted)
    if spec.likelihood:
        # Few events are far from Gaussian, so their tail is averaged over the prediction.
        few = np.flatnonzero(share > 0.1)
        total = spec.areas.se[few] / np.sqrt(share[few])
        centre, sd = spec.areas.y[few] - z[few] * total, total * np.sqrt(1 - share[few])
        grid = np.linspace(-6, 6, 49)
        tails = spec.likelihood.tail(centre + sd * grid[:, None], few)
        tail = np.average(tails, axis=0, weights=np.exp(-(grid**2) / 2))
        z[few] = [NormalDist().inv_cdf(p) if p == p else p for p in np.clip(tail, 1e-15, 1 - 1e-15)]
    return z


def _not_made(name: str, reason: str) -> Finding:
    return Finding(name, None, np.nan, np.nan, reason)


def _p(value: float) -> str:
    return (
        "p < 0.001" if value < 0.001 else f"p = {value:.2g}" if value < 0.1 else f"p = {value:.2f}"
    )


def _level(fit: Evidence) -> Finding:
    """The sampled areas' sum, by the model and by the survey, at the worst time or response."""
    areas, totals, slots = (
        fit.spec.areas,
        fit.spec.region.totals,
        fit.spec.columns.groups(None, "by"),
    )
    noisy = areas.sampled & ~areas.exact & np.isfinite(areas.survey)
    weights = np.where(noisy, totals.given_weights if totals else 1, 0)
    if not weights.any():
        return _not_made("Level", "No area has a direct estimate with an error.")
    ours, theirs, sds = (
        slots.sums(weights * np.where(weights > 0, x, 0))
        for x in (fit.estimates["estimate"], areas.survey, fit.estimates["sd"])
    )
    se = np.sqrt(slots.sums((weights * np.fmax(areas.survey_se, 0)) ** 2))
    z = np.divide(ours - theirs, se, out=np.zeros(len(se)), where=se > 0)
    p = np.minimum([2 * (se > 0).sum() * NormalDist().cdf(-abs(x)) for x in z], 1)
    # Among thousands of areas, a gap can be certain and yet too small to matter to any interval.
    ok = (p >= FALSE_ALARMS) | (np.abs(ours - theirs) < _SMALL_GAP * sds)
    k = np.lexsort((-np.abs(z), ok))[0]
    where = f" for {slots.labels[k]}" if len(slots) > 1 else ""
    sentence = (
        f"The sampled areas' estimates{where} add up to {_plain(ours[k], 6)}, and the survey's to "
        f"{_plain(theirs[k], 6)} with a standard error of {_plain(se[k], 3)} ({_p(p[k])})."
    )
    if not ok[k]:
        sentence += (
            f" The fit is too {'high' if z[k] > 0 else 'low'}: check any total or benchmark, and "
            "say what is estimated with statistic=."
        )
    elif p[k] < FALSE_ALARMS:
        sentence += " That gap is real, but too small to matter to an area's interval."
    return Finding("Level", bool(ok[k]), z[k], p[k], sentence)


def levels_of(spec: Spec) -> dict[str, Groups]:
    """The groups of a model of records that have effects of their own."""
    effects = [] if spec.areas.within is None else spec.effects
    return {
        x.keyword.removeprefix("(1 | ").removesuffix(")"): groups
        for x in effects
        if (groups := x.nesting()) and x.keyword.startswith(("(1 | ", "nested_in"))
    }


def level_checks(fit: Evidence) -> pd.DataFrame | None:
    """By level and group: its ``estimate``, the survey's ``direct`` and ``direct_se``, and ``z``.

    They are of the group's sampled areas, and are averaged by population unless they are totals.
    """
    spec, areas, tables = fit.spec, fit.spec.areas, {}
    levels = levels_of(spec) if fit.levels is None else fit.levels
    used = areas.sampled & np.isfinite(areas.survey) & np.isfinite(areas.survey_se)
    if not levels or not used.any():
        return None
    average = spec.arguments["statistic"] != "total"
    weights = used * spec.columns.weights(spec.arguments.get("population") if average else None)
    for name, level in levels.items():
        groups = spec.columns.groups(level.by_area(), "by")
        if groups.labels.nlevels < areas.labels.nlevels:
            continue  # It is the times themselves.
        shares = weights / np.maximum(groups.sums(weights), 1e-300)[groups.codes] ** average
        ours, theirs = (
            groups.sums(shares * np.where(used, x, 0))
            for x in (fit.estimates["estimate"], areas.survey)
        )
        se = np.sqrt(groups.sums((shares * np.where(used, areas.survey_se, 0)) ** 2))
        z = (ours - theirs) / np.where(se > 0, se, np.nan)
        columns = {"estimate": ours, "direct": theirs, "direct_se": se, "z": z}
        # A group with one sampled area is checked as an area.
        tables[name] = pd.DataFrame(columns, groups.labels)[(groups.sums(used) > 1) & (se > 0)]
    if not tables:
        return None
    table = pd.concat(tables)
    table.index.names = ["level", "group", *areas.labels.names[1:]]
    return None if table.empty else table


def _levels(table: pd.DataFrame) -> Finding:
    """It quotes no figure, from which a withheld one could be had."""
    z = table["z"].sort_values(key=np.abs, ascending=False)
    found = int((z.abs() > -NormalDist().inv_cdf(FALSE_ALARMS / 2 / len(z))).sum())
    p = min(1.0, 2 * len(z) * NormalDist().cdf(-abs(z.iloc[0])))
    named = listing(
        f"{', '.join(map(str, label[1:]))} ({x:+.1f})"
        for label, x in zip(z.index[: max(found, 1)], z, strict=False)
    )
    sentence = (
        f"The fit is too many standard errors from the survey's own estimate in {named}. See "
        "check().levels; look for a covariate to explain it, or benchmark to the survey."
        if found
        else f"The widest gap from the survey's own estimate, in standard errors, is in {named}, "
        f"and is not unusual among {len(z):,} groups."
    )
    return Finding("Larger levels", not found, z.iloc[0], p, sentence)


def _plain(value: float, digits: int) -> str:
    """Without an exponent, however large."""
    return f"{value:,.0f}" if abs(value) >= 10 ** (digits - 1) else f"{value:,.{digits}g}"


def _outliers(areas: pd.DataFrame) -> Finding:
    residual = areas["residual"].dropna().sort_values(key=np.abs, ascending=False)
    if residual.empty:
        return _not_made("Outliers", "No area can be predicted from the others.")
    largest, found = abs(residual.iloc[0]), int(areas["outlier"].sum())
    p = min(1.0, 2 * len(residual) * NormalDist().cdf(-largest))
    named = listing(
        f"{cell_name(area)} ({z:+.1f})" for area, z in residual.iloc[: max(found, 1)].items()
    )
    sentence = (
        f"The standardised residual is too large in area{'s' * (found > 1)} {named}. Check "
        "the direct estimate and its standard error there, or look for a covariate to explain it."
        if found
        else f"The largest standardised residual, in area {named}, is not unusual among "
        f"{len(residual):,} areas."
    )
    return Finding("Outliers", not found, largest, p, sentence)


def _spatial(fit: Evidence, z: Array, neighbours: Any) -> Finding:
    from pyfh.sae.assess.moran import moran
    from pyfh.sae.assess.residuals import residuals
    from pyfh.sae.inputs.neighbours import adjacency

    spec = fit.spec
    name, labels = "Moran's I", areas_of(spec.columns).labels
    graph = spec.neighbours if neighbours is None else adjacency(neighbours, labels)
    correlation = residuals(spec, fit.fitted).correlation_times
    if (found := moran(z, graph, spec.columns, correlation)) is None:
        return _not_made(name, "Too few neighbours both have a residual.")
    p = NormalDist().cdf((found.expected - found.statistic) / found.sd)
    sentence = (
        f"The residuals' Moran's I is {found.statistic:z.2f}, where the model expects "
        f"{found.expected:z.2f} ({_p(p)})."
    )
    if p < FALSE_ALARMS:
        remedy = "add effects=[pyfh.BYM2(neighbours)]"
        if spec.neighbours is not None:
            remedy = "look for a covariate that varies by region"
        sentence += f" Neighbours are more alike than it allows for: {remedy}."
    return Finding(name, p >= FALSE_ALARMS, found.statistic, p, sentence)


def _theta_draws(fit: Evidence) -> Array | None:
    """Up to about a thousand draws, as (draw, area), on the original scale."""
    draws = fit.draws
    if draws is None:
        if not fit.bayesian or fit.spec.features or len(fit.spec.areas) * _DRAWS > _MOST_VALUES:
            return None
        draws = sample_exactly(fit.spec, Schedule.checked(_DRAWS, 1, 0, None, None, 1, False))
    theta = draws.arrays["theta"].reshape(-1, len(fit.spec.areas))
    return theta[:: max(1, len(theta) // _DRAWS)]


def _predictive(fit: Evidence) -> list[Finding]:
    """Posterior predictive p-values. Given θ, a replicate's statistics have known distributions."""
    from scipy.special import chdtrc, ndtr

    names, areas = ("Predictive spread", "Predictive extreme"), fit.spec.areas
    if fit.spec.likelihood or areas.within is not None or fit.spec.error_correlation is not None:
        return []
    noisy = np.flatnonzero(areas.se > 0)
    theta = _theta_draws(fit) if noisy.size else None
    if theta is None:
        reason = "This needs draws from sample()." if noisy.size else "Every area is exact."
        return [_not_made(name, reason) for name in names]
    squares, largest = np.zeros(len(theta)), np.zeros(len(theta))
    for block in column_blocks(len(theta), len(noisy)):
        i = noisy[block]
        z = np.abs(areas.y[i] - areas.link.forward(theta[:, i])) / areas.se[i]
        # Benchmarking can push a draw out of a transform's domain.
        z[np.isnan(z)] = np.inf
        for part in fit.spec.parts:
            z = part.data_scores(z, i)
        squares += np.square(z).sum(axis=1)
        largest = np.maximum(largest, z.max(axis=1))
    spread = float(chdtrc(len(noisy), squares).mean())
    extreme = float(1 - np.mean((1 - 2 * ndtr(-largest)) ** len(noisy)))

    if spread < FALSE_ALARMS / 2:
        verdict = (
            "more than their standard errors allow: these are too small, or the model is wrong"
        )
    elif spread > 1 - FALSE_ALARMS / 2:
        verdict = "less than their standard errors imply: these are probably too large"
    else:
        verdict = "about as much as in surveys simulated from the fit"
    usual = extreme >= FALSE_ALARMS
    return [
        Finding(
            names[0],
            FALSE_ALARMS / 2 <= spread <= 1 - FALSE_ALARMS / 2,
            float(squares.mean()),
            spread,
            f"The direct estimates stray from the fit {verdict} ({_p(spread)}).",
        ),
        Finding(
            names[1],
            usual,
            float(largest.mean()),
            extreme,
            f"The widest gap between a direct estimate and the fit is "
            f"{'usual' if usual else 'rare'} in surveys simulated from the fit ({_p(extreme)}).",
        ),
    ]


def _gain(areas: pd.DataFrame) -> Finding:
    used = areas.dropna(subset="cv_gain")
    if used.empty:
        return _not_made("CV gain", "No area has both a direct and a model CV.")
    gain, lower = float(used["cv_gain"].median()), int((used["cv_gain"] > 0).sum())
    sentence = (
        f"The median CV is {used['cv'].median():.1f}%, against {used['direct_cv'].median():.1f}% "
        f"for the direct estimates, and the model's is lower in {lower:,} of {len(used):,} areas. "
        + ("The gain is real only if the model holds." if gain > 0 else "It adds no precision.")
    )
    return Finding("CV gain", gain > 0, gain, np.nan, sentence)


def conflict_finding(message: str | None, z: float) -> Finding:
    sentence = message or "The model without its constraints finds none of them surprising."
    return Finding("Constraints", not message, z, np.nan, sentence)
