"""What the sampler is given: an object's posterior density, and a first guess at its outline."""

from concurrent.futures import Executor
from math import log, pi

import numpy as np
from scipy.special import expit, ndtr

from pyfh._random import Stream
from pyfh.errors import InputError
from pyfh.phase import _fitting, _noise, scales
from pyfh.phase._arrays import WIDTH, Floats, padded
from pyfh.phase.fitting import NO_CURVE
from pyfh.phase.models import Formula
from pyfh.phase.noise import FLAT, Survey, admissible, learn
from pyfh.phase.priors import NOISE, Normal, Priors, Uniform, log_density, resolve
from pyfh.phase.sampler import _density

# The quantiles of the noise's priors are finite up to this many standard deviations.
_FURTHEST = 8.0
_NORMAL_GRID = np.linspace(-5, 5, 201)
# Each part of a batch of points has its own random numbers, and may have its own thread.
PARTS = 4


class Target:
    """Likelihood times prior of a survey's only object, normalised but for `log_allowed`.

    The sampler's coordinates are the free shape parameters, and then a standard normal for each
    scale of the noise. A shape parameter is centred and scaled by its prior, a width in its
    logarithm; or, if it is an inner one, by the kernel. The bands' own effects are drawn exactly.
    """

    def __init__(
        self, survey: Survey, priors: Priors | None, seeds: np.random.SeedSequence
    ) -> None:
        model, n = survey.model, len(survey.values)
        if survey.factor and survey.spare[0] < 1:
            raise InputError(
                f"{n} observations leave nothing to estimate the noise from, after the "
                f"{n - survey.spare[0]} parameters of {model.name}. Give errors, or more "
                "observations."
            )
        self.survey, self.model, self.bands = survey, model, int(survey.bands[0])
        self.parameters = (*model.parameters, NOISE) if survey.factor else model.parameters
        self.priors = resolve(self.parameters, priors)
        self.learned = learned = learn(survey)
        if not np.isfinite(learned.params).all():
            raise InputError(NO_CURVE)
        self._set_out_noise()

        own = [self.priors[name] for name in model.names]
        self._low, self._high = np.transpose([(prior.low, prior.high) for prior in own])
        ends = np.array([prior.quantile(np.array([0.1, 0.9])) for prior in own])
        middle, spread = ends.mean(axis=1), (ends[:, 1] - ends[:, 0]) / 2.7
        tightness = np.divide(1, spread**2, out=0 * spread, where=spread > 0)
        table = padded([self._low, self._high, middle, tightness])

        has_outer = any(p.grid for p in model.parameters)
        self._inner = [j for j in model.shape if has_outer and not model.parameters[j].grid]
        self._logged = [j for j in model.shape if model.parameters[j].is_scale]
        for j in self._logged:
            # Far enough down to reach the mode at which a surge hides below the smallest angle.
            bottom, top = np.log(own[j].quantile(np.array([0.002, 0.998])))
            middle[j], spread[j] = (bottom + top) / 2, (top - bottom) / 3.4
        middle[self._inner], spread[self._inner] = 0, 1
        self._middle, self._spread = middle[model.shape], spread[model.shape]

        shared = learned.shared[0, : len(own)]
        self._anchor = anchor = np.clip(shared, self._low, self._high)
        level_sd = 0.0
        if len(model.free) > len(model.shape):
            level = own[0]
            level_sd = level.sd if isinstance(level, Normal) else FLAT
            self._level = level.mean if isinstance(level, Normal) else anchor[0]
        else:
            self._level = anchor[0]
        guide = (
            _fitting.evaluate(model.formula, learned.shared, survey.terms)[0] + learned.residuals
        )
        safe = anchor.copy()
        if model.formula is Formula.LINEXP_FLUX and 3 in model.shape:
            # The flux must be positive at the anchor whatever the width.
            safe[3] = max(safe[3], -0.95 / survey.data.alpha.max())
        self._densities = [
            _density.Density(
                _noise.Noise(survey, level_sd),
                Stream(seed),
                learned,
                guide,
                safe,
                self._inner,
                model.tied,
                table,
            )
            for seed in seeds.spawn(PARTS)
        ]
        self._constant = (
            learned.penalty[0] - (n + self._scales) * log(2 * pi) / 2 + np.log(self._spread).sum()
        )

    def _set_out_noise(self) -> None:
        """The scales that have priors, with their values at the best fit."""
        survey, found = self.survey, self.learned.coordinates[0]
        typical = survey.typical[0]
        self._noise: dict[str, tuple] = {}
        if survey.factor:
            self._noise["sigma"] = self.priors["sigma"], np.exp(found[0])
        elif survey.robust:
            prior = scales.Scatter(
                scales.LEAST_SCATTER * typical, max(scales.USUAL_SCATTER, typical)
            )
            self._noise["scatter"] = prior, max(np.exp(found[0]), typical / 5)
        if survey.timed[0]:
            self._noise["night"] = Uniform(0, 1), expit(found[1])
            self._noise["apparition"] = scales.Lomax(scales.APPARITION), np.exp(found[3])
        if survey.in_blocks[0]:
            self._noise["block"] = Uniform(0, 1), expit(found[2])
        if survey.stations[0]:
            self._noise["station"] = scales.Lomax(scales.STATION), np.exp(found[5])
        if self.bands > 1:
            self._noise["shape"] = scales.Lomax(scales.SHAPE), np.exp(found[4])
        # Orthonormal rows, each of which sums to zero.
        self._contrasts = np.linalg.svd(np.ones((1, self.bands)))[2][1:]
        self._scales = len(self._noise) + self.bands - 1

    @property
    def noise_names(self) -> list[str]:
        return [name for name in self._noise if name != "shape"]

    @property
    def outer(self) -> list[int]:
        """The coordinates whose whole prior the sampler must keep trying."""
        return [k for k, j in enumerate(self.model.shape) if j not in self._inner]

    def outline(self) -> tuple[Floats, Floats]:
        """A rough mean and covariance of the coordinates."""
        shape, learned = self.model.shape, self.learned
        values, slopes = self._anchor.copy(), np.ones(len(self._anchor))
        values[self._logged], slopes[self._logged] = (
            np.log(values[self._logged]),
            values[self._logged],
        )
        values[self._inner] = 0
        slopes = slopes[shape] * self._spread
        precision = learned.gram[0][np.ix_(shape, shape)] * np.outer(slopes, slopes)
        # The ridge keeps a singular matrix's rounding errors from making it indefinite.
        precision += np.diag(1 + 1e-10 * np.diag(precision))
        mean = [
            (values[shape] - self._middle) / self._spread,
            [
                np.interp(best, prior.quantile(ndtr(_NORMAL_GRID)), _NORMAL_GRID)
                for prior, best in self._noise.values()
            ],
            self._contrasts @ learned.coordinates[0, 6 : 6 + self.bands],
        ]
        covariance = np.eye(len(shape) + self._scales)
        outer = np.ix_(self.outer, self.outer)
        covariance[outer] = np.linalg.inv(precision)[outer]
        return np.concatenate(mean), covariance

    @property
    def unscaled(self) -> range:
        """The coordinates for which `outline` gives only the prior's spread."""
        return range(len(self.model.shape), len(self.model.shape) + self._scales)

    def _noise_at(self, x: Floats) -> tuple[Floats, dict[str, Floats]]:
        """The kernel's table of scales, and those that are reported, by (point, band)."""
        u = ndtr(np.clip(x.T[: len(self._noise)], -_FURTHEST, _FURTHEST))
        at = {
            name: prior.quantile(own)[:, None]
            for (name, (prior, _)), own in zip(self._noise.items(), u, strict=True)
        }
        none = np.zeros((len(x), 1))
        total, share = at.get("sigma", at.get("scatter", none)), at.get("night", none)
        night, rest, share = total * np.sqrt(share), total * np.sqrt(1 - share), at.get("block", 0)
        ratios = np.exp(np.clip(scales.BAND * x[:, len(at) :] @ self._contrasts, -20, 20))
        block, own = rest * np.sqrt(share), rest * np.sqrt(1 - share) * ratios
        whole = np.sqrt(own**2 + block**2 + night**2)
        unit = self.survey.typical[0] if self.survey.factor else 1
        at |= {"sigma": whole, "scatter": whole, "night": unit * night, "block": unit * block}
        shared = [at.get(name, none) for name in ("shape", *scales.SHARED)]
        return np.hstack([*shared, own]), at

    def evaluate(self, x: Floats, pool: Executor | None = None) -> tuple[Floats, Floats]:
        """The log density at each point, and a record of it for `quantities`."""
        model, size = self.model, len(self.model.shape)
        shared = np.tile(padded(self._anchor), (len(x), 1))
        shared[:, 0] = self._level
        shared[:, model.shape] = self._middle + self._spread * x[:, :size]
        total = self._constant - (x[:, size:] ** 2).sum(axis=1) / 2
        for j in self._logged:
            total += shared[:, j]
            shared[:, j] = np.exp(np.clip(shared[:, j], -100, 100))
        table, _ = self._noise_at(x[:, size:])
        bands, likelihood = np.zeros((len(x), self.bands, WIDTH)), np.empty(len(x))

        def run(part: int) -> None:
            own = slice(part * len(x) // PARTS, (part + 1) * len(x) // PARTS)
            self._densities[part].evaluate(shared[own], table[own], bands[own], likelihood[own])

        list((pool.map if pool else map)(run, range(PARTS)))
        with np.errstate(invalid="ignore", divide="ignore"):
            for j in model.free:
                values = shared[:, j, None] if j in model.shape else bands[:, :, j]
                total += log_density(self.priors[model.names[j]], values).sum(axis=1)
            total += likelihood
        total[~np.isfinite(total)] = -np.inf
        return total, np.hstack([x[:, size:], shared, bands.reshape(len(x), self.bands * WIDTH)])

    def quantities(self, records: Floats) -> dict[str, Floats]:
        """Each parameter and each scale of the noise, as (record, band)."""
        x, rest = np.split(records, [self._scales], axis=1)
        rest = rest.reshape(len(x), -1, WIDTH)
        lever = self.learned.lever
        params = admissible(self.model, rest[:, :1], rest[:, 1:], lever, self._low, self._high)
        _, noise = self._noise_at(x)
        found = {name: params[..., j] for j, name in enumerate(self.model.names)}
        if self.bands > 1:
            colour = self.learned.colours(rest[:, :1], rest[:, 1:], self.survey.reference)
            widening = scales.RECURRENCE - 1 if self.survey.in_blocks[0] else 0
            found["colour"] = colour + widening * (colour - colour.mean(axis=0))
        return found | {
            name: np.broadcast_to(noise[name], params.shape[:2]) for name in self.noise_names
        }
