"""Small structured worlds by dense algebra, written from the definitions and sharing no code.

The map has a triangle with a tail, a pair, and an island. A model is a set of words.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

AREAS = 7
PAIRS = [(0, 1), (0, 2), (1, 2), (2, 3), (4, 5)]
GRAPH = np.zeros((AREAS, AREAS))
GRAPH[tuple(np.transpose(PAIRS))] = 1
GRAPH += GRAPH.T
# A gap, so that the last year is two steps after the second.
YEARS = np.array([2001, 2002, 2004])
LAGS = [0.6, 0.3]
DISTRICT = np.array([0, 0, 1, 1, 2, 2, 2])
SHAPE, RATE, BETA_SD = 4.0, 1.0, 0.5
TRIALS, TOTAL_SE, SOFTNESS, DF = 3, 0.8, 0.3, 4


def scaled_car():
    covariance = np.eye(AREAS)
    for part in ([0, 1, 2, 3], [4, 5]):
        block = GRAPH[np.ix_(part, part)]
        inverse = np.linalg.pinv(np.diag(block.sum(axis=1)) - block)
        covariance[np.ix_(part, part)] = inverse / np.exp(np.log(inverse.diagonal()).mean())
    return covariance


class World:
    def __init__(self, name):
        self.words = words = set(name.split())
        self.timed = bool(words & {"ar1", "walk"})
        self.slots = 3 if self.timed or "responses" in words else 1
        self.area, self.slot = np.divmod(np.arange(AREAS * self.slots), self.slots)
        if self.timed:
            # One area lacks a year altogether.
            self.area, self.slot = np.delete([self.area, self.slot], 4, axis=1)
        self.n = n = len(self.area)
        x = np.linspace(-1, 1, AREAS)[self.area] + 0.3 * self.slot * self.timed
        self.X = np.column_stack([np.ones(n), x])
        if "responses" in words:
            self.X = np.hstack([self.X * (self.slot == k)[:, None] for k in range(3)])
        self.se = (0.7 + 0.5 * (np.arange(n) % 3 == 1)) * (1.5 if self.slots > 1 else 1)
        self.sampled = np.arange(n) != 2
        gaps = np.abs(YEARS[self.slot, None] - YEARS[self.slot])
        self.same = self.area[:, None] == self.area
        correlation = np.array([1, *LAGS, 0])[gaps] * self.same if "lags" in words else np.eye(n)
        self.errors = correlation * np.outer(self.se, self.se)
        self.lower = np.where(np.arange(n) % 3 == 0, -0.3, -np.inf) if self.bounded else None
        self.upper = np.where(np.arange(n) % 2 == 1, 0.6, np.inf) if "ceilings" in words else np.inf
        self.weights = 1 + np.arange(n) % 2 / 2

    @property
    def bounded(self):
        return bool(self.words & {"bounds", "conditioned"})

    def draw_parameters(self, count, rng):
        """By name, from the prior."""

        def variance():
            return RATE / rng.gamma(SHAPE, size=count)

        words, found = self.words, {}
        if "responses" in words:
            found = {f"delta2[{name}]": variance() for name in "abc"}
            r = rng.uniform(-1, 1, (3, 3 * count + 50))
            r = r[:, 1 - (r**2).sum(axis=0) + 2 * r.prod(axis=0) > 0][:, :count]
            return found | dict(zip(["corr[a, b]", "corr[a, c]", "corr[b, c]"], r, strict=True))
        found["delta2"] = variance()
        if "bym2" in words:
            found["phi"] = rng.uniform(0, 1, count)
        if "sar" in words:
            found["rho"] = rng.uniform(-1, 1, count)
        if self.timed:
            found["time2"] = variance()
        if "ar1" in words:
            found["time_rho"] = rng.uniform(-1, 1, count)
        if "common" in words:
            found["common2"] = variance()
        if "districts" in words:
            found["tau2"] = variance()
        if "t" in words:
            odds = 1 / rng.random(count) - 1
            found["residual2"] = np.median(self.se[self.sampled] ** 2) * odds
        return found

    def covariances(self, given):
        """The cells' covariance."""
        h, words = {name: x[:, None, None] for name, x in given.items()}, self.words
        eye = np.eye(AREAS)
        if "responses" in words:
            sd = np.sqrt(np.column_stack([given[f"delta2[{name}]"] for name in "abc"]))
            block = np.tile(np.eye(3), (len(sd), 1, 1))
            for j, k in ((0, 1), (0, 2), (1, 2)):
                block[:, j, k] = block[:, k, j] = given[f"corr[{'abc'[j]}, {'abc'[k]}]"]
            block *= sd[:, :, None] * sd[:, None]
            return block[:, self.slot][:, :, self.slot] * self.same
        if "bym2" in words:
            areas = h["delta2"] * ((1 - h["phi"]) * eye + h["phi"] * scaled_car())
        elif "sar" in words:
            root = np.linalg.inv(eye - h["rho"] * GRAPH / np.maximum(GRAPH.sum(axis=1), 1)[:, None])
            areas = h["delta2"] * root @ root.swapaxes(1, 2)
        else:
            areas = h["delta2"] * eye
        if "districts" in words:
            areas = areas + h["tau2"] * (DISTRICT[:, None] == DISTRICT)
        cells = areas[:, self.area][:, :, self.area]
        if not self.timed:
            return cells
        span = 2 if "means" in words else 1
        steps, first = np.arange(1, 4 + span), (YEARS - 2000)[self.slot, None]
        loading = ((steps >= first) & (steps < first + span)) / span
        if "walk" in words:
            course = h["time2"] * np.minimum(steps[:, None], steps)
        else:
            rho = h["time_rho"]
            course = h["time2"] * rho ** np.abs(steps[:, None] - steps) / (1 - rho**2)
        cells = cells + loading @ course @ loading.T * self.same
        if "means" in words:
            cells = cells + 0.01 * h["time2"] * np.eye(self.n)
        if "common" in words:
            seen = loading.any(axis=0)
            centred = loading - seen / seen.sum()
            cells = cells + h["common2"] * (centred @ np.minimum(steps[:, None], steps) @ centred.T)
        return cells

    def to_user(self, eta):
        if "binomial" in self.words:
            return special.expit(eta)
        return np.exp(np.minimum(eta, 100)) if "poisson" in self.words else eta

    def to_model(self, theta):
        if "binomial" in self.words:
            return special.logit(np.clip(theta, 1e-15, 1 - 1e-15))
        return np.log(theta) if "poisson" in self.words else theta

    def sums(self, eta):
        """A total for each time or response."""
        return self.to_user(eta) @ (self.weights[:, None] * np.eye(self.slots)[self.slot])

    def draw(self, count, each, rng):
        """``each`` draws for each of ``count`` values of the parameters. Nothing is conditioned."""
        parameters = self.draw_parameters(count, rng)
        values, vectors = np.linalg.eigh(self.covariances(parameters))
        assert (values > -1e-7 * values.max(axis=1, keepdims=True) - 1e-9).all()
        root = vectors * np.sqrt(np.abs(values))[:, None]
        beta = rng.normal(0, BETA_SD, (count, each, self.X.shape[1]))
        eta = beta @ self.X.T + rng.standard_normal((count, each, self.n)) @ root.swapaxes(1, 2)
        if "t" in self.words:
            eta += parameters["residual2"][:, None, None] ** 0.5 * rng.standard_t(DF, eta.shape)
        if "bounds" in self.words:
            below, above = ((self.lower - eta) / SOFTNESS, (eta - self.upper) / SOFTNESS)
            eta = eta + SOFTNESS * (np.logaddexp(0, below) - np.logaddexp(0, above))
            eta = np.clip(eta, self.lower, self.upper)
        columns = np.repeat(np.column_stack([*parameters.values()]), each, axis=0)
        return Prior(
            list(parameters), beta.reshape(count * each, -1), columns, eta.reshape(-1, self.n)
        )

    def survey(self, eta, rng):
        if "binomial" in self.words:
            y = rng.binomial(TRIALS, special.expit(eta)) / TRIALS
        elif "poisson" in self.words:
            y = 1.0 * rng.poisson(np.exp(np.minimum(eta, 20)))
        else:
            y = rng.multivariate_normal(eta, self.errors)
        return np.where(self.sampled, y, np.nan)

    def log_likelihood(self, y, eta):
        y, eta = y[self.sampled], eta[:, self.sampled]
        if "binomial" in self.words:
            return TRIALS * (y * eta - np.logaddexp(0, eta)).sum(axis=1)
        if "poisson" in self.words:
            return (y * eta - np.exp(np.minimum(eta, 100))).sum(axis=1)
        precision = np.linalg.inv(self.errors[np.ix_(self.sampled, self.sampled)])
        return -0.5 * ((y - eta) @ precision * (y - eta)).sum(axis=1)

    def gaussian(self, parameters, y, totals=None):
        """At each value of the parameters: the log likelihood, and the mean and covariance of θ."""
        prior = self.covariances(parameters) + BETA_SD**2 * self.X @ self.X.T
        rows, data = np.eye(self.n)[self.sampled], y[self.sampled]
        noise = self.errors[np.ix_(self.sampled, self.sampled)]
        if totals is not None:
            rows = np.vstack([rows, self.sums(np.eye(self.n)).T])
            data, noise = np.append(data, totals), np.pad(noise, (0, self.slots))
            noise[-self.slots :, -self.slots :] += (
                np.eye(self.slots) * TOTAL_SE**2 * ("soft" in self.words)
            )
        whole = rows @ prior @ rows.T + noise
        inverse = np.linalg.inv(whole)
        gain = prior @ rows.T @ inverse
        height = -0.5 * (np.linalg.slogdet(whole)[1] + inverse @ data @ data)
        return height, gain @ data, prior - gain @ rows @ prior


class Prior(NamedTuple):
    names: list[str]
    beta: np.ndarray
    parameters: np.ndarray
    eta: np.ndarray
