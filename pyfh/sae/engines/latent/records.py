"""What a chain keeps of x and of the parameters, beside θ."""

import numpy as np

from pyfh.posterior import Array
from pyfh.sae.engines.latent.system import System
from pyfh.sae.spec import Spec


class Recorder:
    """``picked`` are the places in x of β, and of the nodes of each field that has a name."""

    def __init__(self, spec: Spec, system: System) -> None:
        self._spec, self._prior = spec, system.prior
        picked = {"beta": np.arange(system.beta.start, system.beta.stop)}
        for field, start in zip(system.prior.fields, system.starts, strict=False):
            if field.name:
                picked[field.name] = start + np.arange(field.size)
        self._sizes = {name: len(places) for name, places in picked.items()}
        self.picked = np.concatenate([*picked.values()])

    def named(self, points: Array, picked: Array) -> Array:
        """Rows of δ², β and the parts' variables. Several responses leave the first blank."""
        shape = (*points.shape[:-1], 1)
        values = self._prior.reported(points.reshape(-1, points.shape[-1]))
        found = {"delta2": np.zeros(shape)} | {k: x.reshape(shape) for k, x in values.items()}
        pieces = np.split(picked, np.cumsum([*self._sizes.values()])[:-1], axis=-1)
        found |= dict(zip(self._sizes, pieces, strict=True))
        names = ["delta2", "beta", *(variable.name for variable in self._spec.variables)]
        return np.concatenate([found[name] for name in names], axis=-1)
