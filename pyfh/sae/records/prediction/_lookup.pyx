"""The two look-ups that every simulated unit needs. Arrays are (census, unit)."""

from libc.stdint cimport uint16_t

import numpy as np


def errors_at(const float[::1] table, const uint16_t[:, :] places, const Py_ssize_t[::1] start):
    """Each unit's errors begin at its `start` in the table."""
    cdef float[:, ::1] out = np.empty((places.shape[0], places.shape[1]), np.float32)
    cdef Py_ssize_t census, unit
    for census in range(places.shape[0]):
        for unit in range(places.shape[1]):
            out[census, unit] = table[start[unit] + places[census, unit]]
    return out.base


def places_at(const uint16_t[:, ::1] table, const float[:, :] latent, const float[:, ::1] scales):
    """Each census has a row of the table, and the origin and length of its steps in `scales`."""
    cdef uint16_t[:, ::1] out = np.empty((latent.shape[0], latent.shape[1]), np.uint16)
    cdef Py_ssize_t census, unit
    cdef float origin, per_step, place, last = table.shape[1] - 1
    for census in range(latent.shape[0]):
        origin, per_step = scales[census, 0], 1 / scales[census, 1]
        for unit in range(latent.shape[1]):
            place = min((latent[census, unit] - origin) * per_step, last)
            out[census, unit] = table[census, <int> place if place > 0 else 0]
    return out.base
