"""What a structured chain keeps of x and of the parameters, beside θ."""

import numpy as np
from scipy import sparse

from pyfh.posterior import Array
from pyfh.sae.engines.structured.system import System
from pyfh.sae.spec import Spec


class Recorder:
    """``rows`` pick β, and the nodes of each field that has a name, out of x."""

    def __init__(self, spec: Spec, system: System) -> None:
        self._spec, self._prior = spec, system.prior
        picked = {"beta": np.arange(system.beta.start, system.beta.stop)}
        for field, start in zip(system.prior.fields, system.prior.starts, strict=False):
            if field.name:
                picked[field.name] = start + np.arange(field.size)
        self._sizes = {name: len(places) for name, places in picked.items()}
        self.rows = sparse.eye_array(system.size, format="csr")[np.concatenate([*picked.values()])]

    def named(self, points: Array, picked: Array) -> Array:
        """Rows of δ² and a chain's values, as the other engines hold them."""
        shape = (*points.shape[:-1], 1)
        values = self._prior.reported(points.reshape(-1, points.shape[-1]))
        found = {name: column.reshape(shape) for name, column in values.items()}
        pieces = np.split(picked, np.cumsum([*self._sizes.values()])[:-1], axis=-1)
        found |= dict(zip(self._sizes, pieces, strict=True))
        names = [self._prior.parameters[0].name, "beta", *(v.name for v in self._spec.variables)]
        return np.concatenate([found[name] for name in names], axis=-1)
