"""Walk through the quantities a few at a time, so that the work stays in cache."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pyfh.diagnostics import _loops
from pyfh.errors import InputError

Floats = NDArray[np.float64]

_BLOCK_VALUES = 1 << 15


def as_draws(x: ArrayLike) -> np.ndarray:
    """View ``x`` as (chain, draw, ...), without copying it."""
    draws = np.asarray(x)
    if draws.ndim == 0 or draws.dtype.kind not in "biuf":
        raise InputError("Draws must be an array of real numbers shaped (chain, draw, ...).")
    return draws if draws.ndim > 1 else draws[None]


def by_quantity(
    statistic: Callable[[Floats], Floats],
    x: ArrayLike,
    least: int,
    shape: tuple[int, ...] = (),
    screened: bool = True,
) -> Floats:
    """Apply ``statistic`` to blocks shaped (quantity, chain, draw), which it must not change.

    It returns ``(*shape, quantity)``. If ``screened`` it sees only finite quantities whose chains
    all move. The others, and all those with under ``least`` draws in a chain, give NaN.
    """
    draws = as_draws(x)
    chains, length, *quantities = draws.shape
    out = np.full((*shape, *quantities), np.nan)
    if chains and length >= least and out.size:
        columns = draws.reshape(chains, length, -1)
        flat = out.reshape(*shape, -1)
        step = max(1, _BLOCK_VALUES // (chains * length))
        for start in range(0, columns.shape[2], step):
            part = slice(start, start + step)
            some = columns[:, :, part].astype(np.float64, copy=False)
            block = some.transpose(2, 0, 1)
            block = block if block.flags.c_contiguous else _loops.gather(some)
            if not (screened and (unusable := _loops.unusable(block))):
                flat[..., part] = statistic(block)
            elif len(unusable) < len(block):
                usable = np.delete(np.arange(len(block)), unusable)
                flat[..., start + usable] = statistic(block[usable])
    return out[()]
