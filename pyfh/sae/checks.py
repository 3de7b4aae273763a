"""Is the model any good? Residuals, tests of fit and the gain in precision, in plain sentences."""

from dataclasses import dataclass
from html import escape
from textwrap import fill
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import chdtrc, gammainccinv, log_ndtr, logsumexp, ndtr, ndtri, ndtri_exp, stdtr

from pyfh.errors import listing
from pyfh.posterior import Array, column_blocks
from pyfh.sae.eblup import EblupFit
from pyfh.sae.fit import Fit
from pyfh.sae.model import FayHerriot
from pyfh.sae.predictive import Predictor
from pyfh.sae.results import AreaResult

# How often each test may flag a model that is right.
FALSE_ALARMS = 0.05
_DRAWS = 1000
# An integrated fit keeps no draws, so the predictive checks make their own: at most this many.
_MOST_VALUES = 20_000_000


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
    """The ``findings``, and by area the figures behind them (see `area_checks`)."""

    findings: tuple[Finding, ...]
    areas: pd.DataFrame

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


def check(fit: AreaResult) -> Checks:
    """Run every check that applies to the fit."""
    estimates = fit.estimates()
    areas = area_checks(fit, estimates)
    findings = [_outliers(areas), *_predictive(fit), _brown(fit, estimates), _gain(areas)]
    if fit.model.constrained:
        findings.append(_constraints(fit))
    if isinstance(fit, Fit) and fit.info["method"] != "exact":
        sentence = fit.convergence_problem or "The chains agree, and have enough effective draws."
        findings.append(Finding("Convergence", fit.converged, np.nan, np.nan, sentence))
    return Checks(tuple(findings), areas)


def area_checks(fit: AreaResult, estimates: pd.DataFrame) -> pd.DataFrame:
    """By area: ``synthetic`` (x'β), ``residual``, ``outlier``, ``direct_cv``, ``cv``, ``cv_gain``.

    The residual is the error of predicting the area's direct estimate from the other areas, over
    that error's sd, at the fitted variances and without constraints: N(0, 1) if the model is right.
    """
    areas = fit.model.areas
    fitted = fit.summary()["mean" if isinstance(fit, EblupFit) else "median"]
    residual = _residuals(fit.model, fitted)
    limit = -ndtri(FALSE_ALARMS / 2 / max(np.isfinite(residual).sum(), 1))
    direct_cv = 100 * _direct_se(fit) / estimates["direct"].abs()
    gain = 100 * (1 - estimates["cv"] / direct_cv)
    return pd.DataFrame(
        {
            "synthetic": areas.transform.inverse(areas.X @ fitted[areas.coefficients].to_numpy()),
            "residual": residual,
            "outlier": np.abs(residual) > limit,
            "direct_cv": direct_cv,
            "cv": estimates["cv"],
            "cv_gain": gain.where(np.isfinite(gain) & np.isfinite(direct_cv)),
        }
    )


def _direct_se(fit: AreaResult) -> Array:
    """The standard errors that the model used, smoothed if need be, on the original scale."""
    areas = fit.model.areas
    if areas.transform.name == "arcsine":
        return areas.se * np.sin(2 * areas.y) * (areas.direct < 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        return areas.se / areas.transform.standard_error(areas.direct, np.ones(len(areas)), None)


def _residuals(model: FayHerriot, fitted: pd.Series) -> Array:
    areas, scaled = model.areas, model.scaled
    delta2 = fitted["delta2"] / scaled.scale**2
    tau2 = fitted["tau2"] / scaled.district_scale**2 if areas.districts else 0.0
    predict = Predictor(model)
    prediction = predict(delta2, tau2)
    z = prediction.residual
    if areas.df is not None:
        z = _with_estimated_variance(
            z, np.minimum(predict.variance * prediction.precision, 1), areas.df[areas.sampled]
        )
    residual = np.full(len(areas), np.nan)
    residual[areas.sampled] = np.where(predict.unpredictable, np.nan, z)
    return residual


def _with_estimated_variance(z: Array, share: Array, df: Array) -> Array:
    """The normal score of z when this ``share`` of its variance is that of a Student t."""
    score, uncertain = z.copy(), np.isfinite(df) & (df > 0)
    z, share = z[uncertain, None], share[uncertain, None]
    # Average over the χ² behind the t, at quantiles that are dense in its tails.
    grid = np.linspace(-7, 7, 57)
    levels, level = np.unique(df[uncertain], return_inverse=True)
    precision = (gammainccinv(levels[:, None] / 2, ndtr(grid)) / levels[:, None] * 2)[level]
    sd = np.sqrt(1 - share + share / np.maximum(precision, 1e-300))
    log_weights = -(grid**2) / 2 - logsumexp(-(grid**2) / 2)
    tail = logsumexp(log_ndtr(-np.abs(z) / sd) + log_weights, axis=1)
    score[uncertain] = -np.sign(z[:, 0]) * ndtri_exp(tail)
    return score


def _not_made(name: str, reason: str) -> Finding:
    return Finding(name, None, np.nan, np.nan, reason)


def _p(value: float) -> str:
    return (
        "p < 0.001" if value < 0.001 else f"p = {value:.2g}" if value < 0.1 else f"p = {value:.2f}"
    )


def _outliers(areas: pd.DataFrame) -> Finding:
    residual = areas["residual"].dropna().sort_values(key=np.abs, ascending=False)
    if residual.empty:
        return _not_made("Outliers", "No area can be predicted from the others.")
    largest, found = abs(residual.iloc[0]), int(areas["outlier"].sum())
    p = min(1.0, 2 * len(residual) * ndtr(-largest))
    named = listing(f"{area} ({z:+.1f})" for area, z in residual.iloc[: max(found, 1)].items())
    sentence = (
        f"The standardised residual is too large in area{'s' * (found > 1)} {named}. Check "
        "the direct estimate and its standard error there, or look for a covariate to explain it."
        if found
        else f"The largest standardised residual, in area {named}, is not unusual among "
        f"{len(residual):,} areas."
    )
    return Finding("Outliers", not found, largest, p, sentence)


def _theta_draws(fit: AreaResult) -> Array | None:
    """Up to about a thousand draws, as (draw, area), on the original scale."""
    if not isinstance(fit, Fit):
        if isinstance(fit, EblupFit) or len(fit.model.areas) * _DRAWS > _MOST_VALUES:
            return None
        fit = fit.model.sample(_DRAWS, chains=1, seed=0, progress=False)
    theta = fit.arrays["theta"].reshape(-1, len(fit.model.areas))
    return theta[:: max(1, len(theta) // _DRAWS)]


def _predictive(fit: AreaResult) -> list[Finding]:
    """Posterior predictive p-values. Given θ, a replicate's statistics have known distributions."""
    names, areas = ("Predictive spread", "Predictive extreme"), fit.model.areas
    noisy = np.flatnonzero(areas.se > 0)
    theta = _theta_draws(fit) if noisy.size else None
    if theta is None:
        reason = "This needs draws from sample()." if noisy.size else "Every area is exact."
        return [_not_made(name, reason) for name in names]
    squares, largest = np.zeros(len(theta)), np.zeros(len(theta))
    for block in column_blocks(len(theta), len(noisy)):
        i = noisy[block]
        z = np.abs(areas.y[i] - areas.transform.forward(theta[:, i])) / areas.se[i]
        # Benchmarking can push a draw out of a transform's domain.
        z[np.isnan(z)] = np.inf
        if areas.df is not None:
            z = -ndtri(stdtr(areas.df[i], -z))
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


def _brown(fit: AreaResult, estimates: pd.DataFrame) -> Finding:
    """Σ(direct − estimate)²/(se² + sd²) against χ² (Brown, Chambers, Heady and Heasman 2001)."""
    se, df = _direct_se(fit), fit.model.areas.df
    z = ((estimates["direct"] - estimates["estimate"]) / np.hypot(se, estimates["sd"])).to_numpy()
    used = (se > 0) & np.isfinite(estimates["sd"].to_numpy())
    if not used.any():
        return _not_made("Brown test", "No area has both a sampling variance and a finite sd.")
    z = z[used] if df is None else ndtri(stdtr(df[used], -np.abs(z[used])))
    statistic = float(z @ z)
    p = float(chdtrc(len(z), statistic))
    ok = p >= FALSE_ALARMS
    verdict = (
        "no more than their errors allow" if ok else "more than their errors allow: a sign of bias"
    )
    figures = f"χ² = {statistic:,.1f} on {len(z):,} areas, {_p(p)}"
    sentence = f"The model's and the direct estimates differ by {verdict} ({figures})."
    return Finding("Brown test", ok, statistic, p, sentence)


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


def _constraints(fit: AreaResult) -> Finding:
    table, message = fit.model.conflict(), fit.model.conflicts.message
    sentence = message or "The model without its constraints finds none of them surprising."
    return Finding("Constraints", not message, table["z"].max(), np.nan, sentence)
