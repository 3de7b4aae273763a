"""How alike the units of one cluster are, and what that does to a sum of them."""

import numpy as np

from pyfh.posterior import Array
from pyfh.sae.records.sample import Sample


def correlation(sample: Sample, residuals: Array) -> float:
    """Of two units in one cluster, given their area, by the analysis of variance."""
    counts = np.bincount(sample.psu)
    own = counts[sample.psu]
    in_cluster = residuals - np.bincount(sample.psu, residuals)[sample.psu] / own
    in_area = residuals - sample.sums(residuals)[sample.area] / sample.size[sample.area]
    spare, between = len(own) - (counts > 0).sum(), np.sum(1 - own / sample.size[sample.area])
    if not spare:
        return 0.0
    if between < 1e-9:
        # With one cluster in each area the two cannot be told apart, so assume a strong one.
        return 0.5
    units = in_cluster @ in_cluster / spare
    shared = max(in_area @ in_area - units * (len(own) - (sample.size > 0).sum()), 0) / between
    return float(min(shared / (shared + units + 1e-300), 0.99))


def design_effects(sample: Sample, rho: float) -> Array:
    """1 + ρ(b - 1) for each record, with b records in its cluster."""
    return 1 + rho * (np.bincount(sample.psu)[sample.psu] - 1)


def variance_of_sums(sample: Sample, terms: Array, rho: float) -> Array:
    """By area, the variance of Σ terms·e for errors e of variance 1."""
    alone = sample.sums(terms * terms)
    together = sample.sums(terms * np.bincount(sample.psu, terms)[sample.psu])
    return (1 - rho) * alone + rho * together


def usual_size(sample: Sample) -> float:
    """A cluster's size is its weight over the least weight: that of a cluster taken whole."""
    sizes = np.bincount(sample.psu, sample.weight)[sample.psu] / sample.weight.min()
    return float(np.average(sizes, weights=sample.weight))


def direct_errors(sample: Sample, y: Array, rho: float) -> Array:
    """The standard errors of the areas' weighted means, from the pooled variance within areas."""
    errors, spare = y - sample.means(y)[sample.area], len(y) - int(np.count_nonzero(sample.size))
    if not spare:
        # With one record in every area, the variance between them is an upper bound.
        errors, spare = y - y.mean(), len(y) - 1
    pooled = np.average(errors**2, weights=sample.weight) * len(errors) / spare
    mass = np.where(sample.size > 0, sample.sums(sample.weight), np.nan)
    return np.sqrt(pooled * variance_of_sums(sample, sample.weight, rho)) / mass


def own_errors(sample: Sample, y: Array) -> Array:
    """The same from each area's own clusters alone, by linearisation; NaN if it has only one.

    With replicate weights they are the replicates'.
    """
    count = sample.sums(1 / np.bincount(sample.psu)[sample.psu]).round()
    if sample.replication is not None:
        found = sample.replication.errors(y, sample.weight, sample.area, sample.means(y))
        return np.where(count > 1, found, np.nan)
    squares = variance_of_sums(sample, sample.weight * (y - sample.means(y)[sample.area]), 1).clip(
        0
    )
    return np.sqrt(squares * count / np.where(count > 1, count - 1, np.nan)) / sample.sums(
        sample.weight
    )
