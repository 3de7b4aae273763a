"""Four Markov chains of a model with counts or bounds, which advance side by side.

A chain's state is its parameters, and standard normals that the shadow's factor turns into x.
Moving the parameters with those normals held, or the normals by Hamiltonian dynamics, would always
succeed if the shadow were the model. The weigher's exact weights correct for the rest.
"""

from typing import Any, NamedTuple

import numpy as np

from pyfh._random import Stream
from pyfh.posterior import Array
from pyfh.sae.core._sparse import Factor
from pyfh.sae.core.sparse import LANES
from pyfh.sae.engines.structured.mixture import Mixture
from pyfh.sae.engines.structured.weigher import Position, Weigher
from pyfh.sae.inputs.columns import Mask

_MOST_STEPS = 12
# With a smaller share of leaps accepted, a random walk joins in.
_WALK_BELOW = 0.65


class Place(NamedTuple):
    """What the parameters decide. ``height`` is their log posterior in the shadow."""

    points: Array
    factor: Factor
    height: Array
    parts: Any


class Lanes:
    """While ``tuning`` counts the iterations, the moves' sizes adapt."""

    place: Place

    def __init__(self, weigher: Weigher, seed: np.random.SeedSequence) -> None:
        self.weigher, self._stream = weigher, Stream(seed)
        self._rng = np.random.default_rng(seed.spawn(1)[0])
        self.angle, self.stride, self.tuning = 0.7, 1.0, 1
        self.leaps, self.landed, self.walking = 0, 0.0, True

    def adopt(self, shadow: Any, points: Array | None = None) -> None:
        """Move in this shadow's coordinates from now on, with fresh effects."""
        self.weigher.adopt(shadow)
        form = self.weigher.system.form
        self.place = self._place(self.place.points if points is None else points, form.factor())
        self._spare, self._normals = form.factor(), self._noise()
        self.position = self._look(self.place, self._normals, False, True)
        self.weigher.rest(self.place.parts, self.position)

    def propose_from(self, proposal: Mixture, covariance: np.ndarray) -> None:
        self._proposal, self._root = proposal, np.linalg.cholesky(covariance)
        self.leaps, self.landed, self.tuning = 0, 0.0, 1

    def _noise(self) -> Array:
        count = self.weigher.system.size + self.weigher.noises
        return self._stream.normal(count * LANES).reshape(count, LANES)

    def _place(self, points: Array, factor: Factor) -> Place:
        system = self.weigher.system
        precisions = system.prior.precisions(np.clip(points, *system.prior.limits))
        parts, more = self.weigher.parts(precisions)
        height = system.factorise(factor, precisions, *more)[0] + system.prior.log_density(points)
        return Place(points, factor, height, parts)

    def _look(self, place: Place, normals: Array, sloped: bool, last: bool) -> Position:
        size = self.weigher.system.size
        place.factor.colour(x := normals[:size].copy())
        return self.weigher.look(place.parts, x, normals[size:], sloped, last)

    def _finish(self, log_ratio: Array, position: Position) -> Mask:
        kept = self.weigher.finish(log_ratio + self.position.height - position.height)
        self.position = Position(*_merged(kept, position, self.position))
        return kept

    def _move_parameters(self, points: Array, log_ratio: Array) -> float:
        """Returns the share that was accepted."""
        old = self.place
        self.weigher.begin(old.parts, self.position, False)
        new = self._place(points, self._spare)
        position = self._look(new, self._normals, False, True)
        kept = self._finish(log_ratio + new.height - old.height, position)
        # Whichever factor has fewer lanes to take over becomes the current one.
        ours, theirs = (new, old) if kept.sum() > 1 else (old, new)
        for lane in np.flatnonzero(kept != (ours is new)).tolist():
            ours.factor.adopt(theirs.factor, lane)
        self._spare = theirs.factor
        self.place = Place(
            np.where(kept[:, None], new.points, old.points),
            ours.factor,
            np.where(kept, new.height, old.height),
            old.parts and type(old.parts)(*_merged(kept, new.parts, old.parts)),
        )
        return kept.mean()

    def _kick(self, speed: Array, time: float) -> None:
        in_x, in_noise = self.weigher.slopes(self.place.parts)
        self.place.factor.pull_back(in_x)
        speed[: len(in_x)] += time * in_x
        speed[len(in_x) :] += time * in_noise

    def _move_effects(self) -> float:
        """About a quarter turn, in which the Gaussian part is followed exactly."""
        steps = min(int(np.ceil(1.5 / self.angle)), _MOST_STEPS)
        angle = min(self.angle, 1.7 / steps) * self._rng.uniform(0.85, 1.1)
        # A few turns are short, for the corners of the posterior where the shadow fits worst.
        angle *= 0.3 if self._rng.random() < (1 - self.weigher.acceptance) / 2 else 1
        normals, speed, cos, sin = self._normals, self._noise(), np.cos(angle), np.sin(angle)
        energy = _squares(normals) + _squares(speed)
        self.weigher.begin(self.place.parts, self.position, True)
        self._kick(speed, angle / 2)
        for step in range(steps, 0, -1):
            normals, speed = cos * normals + sin * speed, cos * speed - sin * normals
            position = self._look(self.place, normals, True, step == 1)
            self._kick(speed, angle / 2 if step == 1 else angle)
        kept = self._finish((energy - _squares(normals) - _squares(speed)) / 2, position)
        (self._normals,) = _merged(kept, (normals,), (self._normals,))
        return kept.mean()

    def advance(self) -> None:
        # A path may overflow, and is then refused.
        with np.errstate(all="ignore"):
            if self.tuning or self.landed > 0.03 * self.leaps:
                points = self._proposal.draw(LANES, self._rng)
                densities = self._proposal.log_density(np.vstack([points, self.place.points]))
                landed = self._move_parameters(points, densities[LANES:] - densities[:LANES])
                if self.tuning:
                    self.leaps, self.landed = self.leaps + 1, self.landed + landed
                    self.walking = self.landed < _WALK_BELOW * self.leaps
            if self.walking:
                steps = self._rng.standard_normal(self.place.points.shape) @ self._root.T
                steps *= self.stride * self._rng.choice([0.25, 1, 1], (LANES, 1))
                moved = self._move_parameters(self.place.points + steps, np.zeros(LANES))
                self.stride = min(self.stride * self._growth(moved - 0.4), 3.0)
            surplus = self._move_effects() - self.weigher.acceptance
            self.angle = np.clip(self.angle * self._growth(surplus), 0.003, 2)
        self.weigher.rest(self.place.parts, self.position)
        self.tuning += bool(self.tuning)

    def _growth(self, surplus: float) -> float:
        return np.exp(1.5 * surplus / np.sqrt(self.tuning + 2)) if self.tuning else 1.0

    def sightings(self) -> list[Any]:
        return self.weigher.sightings(self.place.parts, self.position)


def _squares(x: Array) -> Array:
    return np.ones(len(x)) @ (x * x)


def _merged(kept: Mask, new: tuple[Array, ...], old: tuple[Array, ...]) -> tuple[Array, ...]:
    """The new arrays, with the lanes that were not kept put back in place."""
    for lane in np.flatnonzero(~kept):
        for ours, theirs in zip(new, old, strict=True):
            ours[..., lane] = theirs[..., lane]
    return new
