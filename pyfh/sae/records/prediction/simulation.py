"""The model of a response, and censuses that are simulated from it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from pyfh.errors import InputError
from pyfh.posterior import Array
from pyfh.sae.inputs.columns import Codes, Columns
from pyfh.sae.records import clusters
from pyfh.sae.records.census import Census
from pyfh.sae.records.indicators import Indicator, require_suited
from pyfh.sae.records.prediction.basis import linear_index
from pyfh.sae.records.prediction.inequality import gini_factors
from pyfh.sae.records.prediction.layer import Frame, Layer
from pyfh.sae.records.prediction.outcomes import Outcomes
from pyfh.sae.records.prediction.spread import normal_scores
from pyfh.sae.records.prediction.tally import Tally
from pyfh.sae.records.prediction.units import Population
from pyfh.sae.records.sample import Sample, crossed, has

# The units' random effects are solved for as dense columns, at a cost in the cube of their number.
_MOST_GROUPS = 1000
# Clusters whose mean predictions differ by under this share of the units' sd are all alike.
_CONTEXT, _NO_CONTEXT = "cluster's mean prediction", 0.01


class Request(NamedTuple):
    """What is to be measured. ``line`` and ``persons`` may name columns."""

    indicators: Sequence[Indicator]
    line: float | str | None = None
    persons: str | None = None
    shift: float | None = None
    #: For each of the units' random effects, the columns that name its groups.
    groups: Sequence[Sequence[str]] = ()
    #: The names of the responses, if there are several; and whether they are categories.
    responses: Sequence[str] = ()
    shares: bool = False


class Prediction:
    """The ``wanted`` areas are the first of the sample's, which have these covariate ``means``.

    There is a sample for each response. The ``layers`` are each response's first, and then any for
    its positive values. For shares, each decides a category among the units that are left.
    """

    def __init__(
        self,
        samples: Sequence[Sample],
        census: Census,
        wanted: Columns,
        means: Array,
        request: Request,
    ) -> None:
        self.census, self.request, self.areas = census, request, len(wanted.labels)
        self.ys = np.array([x.y for x in samples])
        # The rarest category comes first, which leaves the most records for the later ones.
        self.order = np.argsort(self.ys @ samples[0].weight * request.shares, kind="stable")
        sample = samples[self.order[-1 if request.shares else 0]]
        y, shift = sample.y, request.shift
        if shift is not None and not y.min() + shift > 0:
            raise InputError(
                f"shift={shift!r} leaves an income of {y.min():,.6g} without a logarithm. "
                "Give a larger shift, or leave it out to have the incomes' shape learned."
            )
        index = linear_index(sample.X, normal_scores(y, sample.weight), sample.weight)
        self.population = population = Population(census, wanted.labels, index)
        listed = np.flatnonzero(sample.area < self.areas)
        self._persons, persons = self._column(request.persons or 1.0, "persons", sample, wanted)
        self._line, self._own_line = self._column(request.line or 1.0, "line", sample, wanted)
        usual = None if request.line is None else float(np.median(self._own_line[listed]))
        require_suited(request.indicators, usual, y)
        # If no record is poor, the records' own values would make it certain that no one is.
        self._tail = (
            usual is not None and not (y[listed] < self._own_line[listed]).any() and y.min() > 0
        )

        self._clusters, blocks = census.clusters(sample, population.area)
        groups = [census.groups(names, sample) for names in request.groups]
        # Molina and Rao's model predicts every unit, as the census may leave the records out.
        self._seen = self._rows = listed[:0]
        # The census's columns beyond those of the formula's fixed part.
        self._more: list[Array] = []
        if shift is None:
            kinds = [*groups, blocks] if blocks else [*groups]
            if request.persons is not None:
                sizes = pd.factorize(np.append(self._persons, persons), use_na_sentinel=False)[0]
                kinds.append((sizes[: -len(y)], sizes[-len(y) :]))
            kinds = [(theirs, ours[listed]) for theirs, ours in kinds]
            self._seen = listed
            self._rows = population.match(sample.X[listed], sample.area[listed], kinds)
            if blocks and len(listed) == len(y):
                sample, means = self._with_context(sample, means, *blocks)
        sds, shares = sample.X.std(axis=0), list[Array]()
        for names, (theirs, ours) in zip(request.groups, groups, strict=True):
            count = max(ours.max(), theirs.max()) + 1
            shares.append(self._shares(names, theirs, count, sample.areas))
            sample = replace(sample, X=np.column_stack([sample.X, ours]))
            self._more.append(theirs.astype(float))
        self._cluster_size = clusters.usual_size(sample)

        # A record stands for itself, and for its weight less one of the units that were not seen.
        weight = sample.weight * population.count.sum() / sample.weight[listed].sum()
        unseen = np.maximum(weight - (sample.area < self.areas), weight / 10) * persons
        left = np.bincount(population.area + 1, population.left, sample.areas + 1)[1:]
        self._whole = ((left == 0) & (np.arange(sample.areas) < self.areas))[sample.area]
        self.sample = sample = replace(sample, weight=weight * persons)
        self._own_persons = persons

        frame = Frame(means, population.traits(sample.areas), sds, shares)
        if shift is not None:
            self.layers = [Layer("log", sample, frame, unseen, shift)]
        elif request.shares:
            self.layers, open_ = [], np.ones(len(y), bool)
            for own in self.ys[self.order[:-1]]:
                some = replace(sample, y=own).of_records(open_)
                self.layers.append(Layer("binary", some, frame, unseen[open_]))
                open_ = open_ & (own == 0)
        else:
            each = [_layers(replace(sample, y=own), frame, unseen) for own in self.ys]
            self.layers = [x[0] for x in each] + [x[1] for x in each if x[1:]]

    @property
    def names(self) -> list[str]:
        """Those of the columns of the results: the responses, or else the indicators."""
        return [*self.request.responses] or [*map(str, self.request.indicators)]

    @property
    def titles(self) -> list[str]:
        """What begins the names of the parameters of each of the areas' models."""
        names = self.request.responses
        if self.request.shares:
            return [f"{names[k]}: " for k in self.order[:-1]]
        owners = [self.layers.index(x.presence) for x in self.layers if x.presence]
        return ["", *(f"positive {names[k] if names else 'values'}: " for k in owners)]

    @property
    def _columns(self) -> list[tuple[Array, Indicator]]:
        return [(y, indicator) for y in self.ys for indicator in self.request.indicators]

    def _responses(self, outcomes: list[Array]) -> list[Array]:
        """Each response's values, from each layer's."""
        if self.request.shares:
            found, left = [], np.ones(outcomes[0].shape)
            for own in outcomes:
                found.append(left * own)
                left = left - found[-1]
            return [[*found, left][k] for k in np.argsort(self.order)]
        for layer, own in zip(self.layers, outcomes, strict=True):
            if layer.presence is not None:
                outcomes[self.layers.index(layer.presence)] *= own
        return outcomes[: len(self.ys)]

    def _with_context(
        self, sample: Sample, means: Array, rows: Codes, records: Codes
    ) -> tuple[Sample, Array]:
        """A cluster's mean prediction is one more covariate, whose mean in each area is 0."""
        context = self.population.context(rows)
        if np.std(context[records]) < _NO_CONTEXT:
            return sample, means
        self._more.append(context[rows])
        X, names = np.column_stack([sample.X, context[records]]), [*sample.names, _CONTEXT]
        return replace(sample, X=X, names=names), np.pad(means, ((0, 0), (0, 1)))

    def _shares(self, names: Sequence[str], group: Codes, groups: int, areas: int) -> Array:
        """Each area's shares of units in the groups of these columns, given each census row's."""
        area, count = self.population.area + 1, self.population.count
        if groups > _MOST_GROUPS:
            raise InputError(
                f"(1 | {':'.join(names)}) has {groups:,} groups, and one that differs within areas "
                f"can have {_MOST_GROUPS:,}. Merge some, or cross a larger level than the area."
            )
        sums = np.bincount(area * groups + group, count, (areas + 1) * groups)
        shares = sums.reshape(-1, groups)[1:]
        return shares / np.maximum(shares.sum(axis=1), 1e-300)[:, None]

    def _column(
        self, value: float | str, argument: str, sample: Sample, wanted: Columns
    ) -> tuple[Array, Array]:
        """For each census row and each record. A line may be a column of the areas instead."""
        rows, area = self.census.rows, self.population.area
        if not isinstance(value, str):
            return np.broadcast_to(value, len(area)), np.broadcast_to(value, len(sample.y))
        if argument == "line" and has(wanted, value) and not has(rows, value):
            theirs = wanted.positive(value, argument)[area]
        else:
            rows.find(value, "the census")
            theirs = rows.positive(value, argument, area >= 0)
        by_area = np.full(sample.areas + 1, np.nan)
        by_area[area] = theirs
        if argument == "line" and np.array_equal(by_area[area][area >= 0], theirs[area >= 0]):
            return theirs, by_area[sample.area]
        self.census.records.find(value, "the records")
        return theirs, self.census.records.positive(value, argument, sample.kept)[sample.kept]

    def counts(self, group: Codes) -> Array:
        """Rows of each group's people, units, and units that were seen, given each row's group."""
        count, inside = self.population.count, self.population.count > 0
        each = count * self._persons, count, count - self.population.left
        return np.array([np.bincount(group[inside], x[inside]) for x in each], float)

    def direct(self, group: Codes, groups: int) -> Array:
        """Rows of estimates, their own errors and pooled ones, given each record's group.

        Each is by group and indicator, and blank for one that is no mean over units.
        """
        found = np.full((3, groups, len(self.names)), np.nan)
        used = (group >= 0) & (self.sample.area < self.areas)
        if not used.any():
            return found
        weight = np.where(self._whole, self._own_persons, self.sample.weight)
        sample = replace(self.sample, area=group, areas=groups, weight=weight).of_records(used)
        if sample.cluster is not None:
            sample = replace(sample, cluster=crossed(sample.cluster, sample.area))
        for k, (y, indicator) in enumerate(self._columns):
            if indicator.additive:
                terms = indicator.of_units(y[used], self._own_line[used])
                rho = clusters.correlation(sample, terms)
                errors = (
                    clusters.own_errors(sample, terms),
                    clusters.direct_errors(sample, terms, rho),
                )
                found[..., k] = sample.means(terms), *errors
        return found

    def simulate(self, thetas: Sequence[Array], seed: int, group: Codes, groups: int) -> Array:
        """The indicators, as (census, group, indicator), from each layer's θ as (area, census).

        The same ``seed`` gives the same censuses, however their rows are grouped.
        """
        request, rng = self.request, np.random.default_rng([seed, 0])
        layers = []
        for k, (layer, theta) in enumerate(zip(self.layers, thetas, strict=True)):
            if layer.presence is not None:
                theta = layer.given(theta, thetas[self.layers.index(layer.presence)])
            layers.append(Outcomes(layer, theta, k, rng, self._tail))
        units, seen = self.population.units(group), self._seen
        if self._more:
            units = units._replace(
                X=np.column_stack([units.X, *(x[units.row] for x in self._more)])
            )
        tallies = defaultdict[int, list[Tally]](
            lambda: [Tally(request.indicators) for _ in self.ys]
        )
        for g, own in _members(group[self._rows]).items():
            for tally, y in zip(tallies[g], self.ys[:, None, seen[own]], strict=True):
                tally.add(y, self._own_persons[seen[own]], self._own_line[seen[own]])

        found = np.empty((groups, len(self.names), thetas[0].shape[1]))
        last = np.full(groups, -1)
        np.maximum.at(last, units.group, units.area)

        def finish(g: int) -> None:
            for k, values in enumerate(x for tally in tallies.pop(g) for x in tally.values()):
                found[g, k] = values

        terms = [x.by_area(units.X, units.area) for x in layers]
        for area, own in _members(units.area).items():
            rng = np.random.default_rng([seed, 1, area])
            rows, count = units.row[own], units.stands_for[own]
            cluster = self._clusters_of(rows, count.sum(), rng)
            pairs = zip(layers, map(next, terms), strict=True)
            ys = self._responses([x.of(t, area, cluster, count, rng) for x, t in pairs])
            people, line = count * self._persons[rows], self._line[rows]
            for g, part in _members(units.group[own]).items():
                for tally, y in zip(tallies[g], ys, strict=True):
                    tally.add(y if len(part) == len(own) else y[:, part], people[part], line[part])
                if last[g] == area:
                    finish(g)
        for g in list(tallies):
            finish(g)
        found = np.ascontiguousarray(found.transpose(2, 0, 1))
        kinds = [x.kind for x in request.indicators]
        if "gini" in kinds and [x.kind for x in self.layers] == ["scores"]:
            found[..., kinds.index("gini")] *= self._gini_factors(layers[0], group)
        return np.clip(found, *self.limits(), out=found)

    def _gini_factors(self, outcomes: Outcomes, group: Codes) -> Array:
        """By census and group. They are for the units that were not seen."""
        used, weight, simulated = outcomes.sample()
        _, units, seen = self.counts(group)
        of_records = len(units) + self.sample.area
        of_records[self._seen] = group[self._rows]
        each = not np.array_equal(group, self.population.area)
        y, own = self.sample.y[used], of_records[used]
        return gini_factors(y, simulated, weight, own, len(units), each) ** (1 - seen / units)

    def limits(self) -> Array:
        """Rows of the least and the most that each indicator can be."""
        return np.array([
            x.limits(0 if y.min() >= 0 else -np.inf, 1 if 0 <= y.min() < y.max() <= 1 else np.inf)
            for y, x in self._columns
        ]).T  # fmt: skip

    def _clusters_of(self, rows: Codes, size: float, rng: np.random.Generator) -> Codes | None:
        """Those of the census; or else random ones, of the size that the weights imply."""
        if self._clusters is not None or self.sample.cluster is None:
            return None if self._clusters is None else self._clusters[rows]
        return -1 - rng.permutation(len(rows)) % max(round(size / self._cluster_size), 1)


def _layers(sample: Sample, frame: Frame, unseen: Array) -> list[Layer]:
    """A response is one layer's outcome, or the product of whether it is positive and how large."""
    y, positive = sample.y, sample.y > 0
    if not (np.isin(y, (0, 1)).all() or sample.many_zeros):
        return [Layer("scores", sample, frame, unseen)]
    few = len(np.unique(y)) < 3 or positive.sum() < len(frame.sds) + 5
    if few or not np.ptp(sample.area[positive]):
        # The positive values are too few for a model of their own, and follow the chances.
        return [Layer("binary", sample, frame, unseen)]
    first = Layer("binary", replace(sample, y=positive.astype(float)), frame, unseen)
    some = sample.of_records(positive)
    return [first, Layer("scores", some, frame, unseen[positive], presence=first)]


def _members(codes: Codes) -> dict[int, Codes]:
    """The places of each code that occurs, in increasing order of the codes."""
    if len(codes) and (codes == codes[0]).all():
        return {int(codes[0]): np.arange(len(codes))}
    order = np.argsort(codes, kind="stable")
    starts = np.flatnonzero(np.diff(codes[order], prepend=-1))
    return dict(zip(codes[order[starts]].tolist(), np.split(order, starts[1:]), strict=False))
