"""A log density inside a box, whether written in Python or compiled."""

from cpython.exc cimport PyErr_CheckSignals
from cpython.pycapsule cimport (
    PyCapsule_GetContext,
    PyCapsule_GetName,
    PyCapsule_GetPointer,
    PyCapsule_New,
)
from libc.math cimport INFINITY, NAN

import numpy as np
from scipy import LowLevelCallable

from pyfh.errors import InputError, SamplingError


cdef extern from "Python.h":
    Py_ssize_t references "Py_REFCNT"(object)


SIGNATURE = "double (int, double *, void *)"


cdef object array_of(const double *x, Py_ssize_t size):
    return np.array(<const double[:size]> x)


cdef double number(object value, str source) except? 1e308:
    if isinstance(value, float):
        return value
    array = np.asarray(value)
    if array.size != 1 or array.dtype.kind not in "fiu":
        what = f"an array of shape {array.shape}" if array.size != 1 else repr(value)
        raise InputError(f"{source} must return one real number, but returned {what}.")
    return array.item()


cdef class Argument:
    """The array handed to a Python function, reused unless the function has kept it."""

    def __init__(self, size):
        self.size = size

    cdef object holding(self, const double *x):
        cdef Py_ssize_t i
        if self.array is None or references(self.array) != self.references:
            self.array = np.empty(self.size)
            self.values = self.array
            self.references = references(self.array)
        for i in range(self.size):
            self.values[i] = x[i]
        return self.array


cdef class Density:
    """`source` between `lower` and `upper`, and -inf beyond them, where it is never called."""

    def __init__(self, source, lower, upper):
        self.source = source
        self.low = self.lower = lower
        self.high = self.upper = upper
        self.size = len(lower)
        self.compiled = isinstance(source, LowLevelCallable)
        if self.compiled:
            signature = source.signature.replace("const ", "")
            if sizeof(long) == sizeof(int):  # As on Windows, where ctypes calls an int a long.
                signature = signature.replace("(long,", "(int,")
            if signature != SIGNATURE:
                raise InputError(
                    f"A compiled density must have the signature {SIGNATURE!r}, "
                    f"not {source.signature!r}."
                )
            # As in SciPy's ccallback.h: the first item is a capsule, with the data as its context.
            capsule = tuple.__getitem__(source, 0)
            self.function = <Function> PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule))
            self.user_data = PyCapsule_GetContext(capsule)
        elif not callable(source):
            raise InputError(
                f"log_density must be a function or a scipy.LowLevelCallable, not {source!r}."
            )

    cdef double at(self, double *x, Argument argument) except? 1e308 nogil:
        cdef double value
        cdef int i
        for i in range(self.size):
            if not self.low[i] <= x[i] <= self.high[i]:
                return -INFINITY
        if self.compiled:
            value = self.function(self.size, x, self.user_data)
        else:
            with gil:
                value = number(self.source(argument.holding(x)), "log_density")
        if not value < INFINITY:
            with gil:
                raise SamplingError(
                    f"log_density returned {value} at {array_of(x, self.size).tolist()}. Return "
                    "-inf where the density is zero, or give bounds that leave this point out."
                )
        return value

    def evaluate(self, points):
        """The log density of each row."""
        cdef double[:, ::1] x = np.array(points, dtype=float, order="C")
        cdef double[::1] out = np.empty(x.shape[0])
        cdef Argument argument = Argument(self.size)
        cdef Py_ssize_t i
        if x.shape[1] != self.size:
            raise InputError(f"Each point needs {self.size} coordinates, not {x.shape[1]}.")
        for i in range(x.shape[0]):
            out[i] = self.at(&x[i, 0], argument)
            if i % 64 == 0:
                PyErr_CheckSignals()
        return out.base


cdef class Raised(Density):
    """A density whose tails are raised, so that chains crowd into them.

    `starts` and `ends` have a row for the lower tails and one for the upper. The log density
    gains `height` times the furthest share of the way that any parameter has gone between them.
    """

    cdef Density base
    cdef const double[:, ::1] starts, slopes
    cdef double height

    def __init__(self, Density base not None, starts, ends, double height):
        Density.__init__(self, base.source, base.lower, base.upper)
        self.base, self.height = base, height
        self.starts = starts
        self.slopes = np.divide(1, ends - starts, out=np.zeros(starts.shape), where=ends != starts)

    cdef double lift(self, const double *x) noexcept nogil:
        cdef double furthest = 0
        cdef int side, i
        for side in range(2):
            for i in range(self.size):
                furthest = max(furthest, (x[i] - self.starts[side, i]) * self.slopes[side, i])
        return self.height * min(furthest, 1)

    cdef double at(self, double *x, Argument argument) except? 1e308 nogil:
        return self.base.at(x, argument) + self.lift(x)

    def lifts(self, const double[:, ::1] points):
        """What each row's log density gains."""
        cdef double[::1] out = np.empty(points.shape[0])
        cdef Py_ssize_t i
        for i in range(points.shape[0]):
            out[i] = self.lift(&points[i, 0])
        return out.base


cdef double log_rosenbrock(int size, double *x, void *unused) noexcept nogil:
    cdef double total = 0, ridge
    cdef int i
    for i in range(size - 1):
        ridge = x[i + 1] - x[i] * x[i]
        total += (1 - x[i]) * (1 - x[i]) + 100 * ridge * ridge
    return -0.05 * total if size > 1 else NAN


rosenbrock = LowLevelCallable(
    PyCapsule_New(<void *> log_rosenbrock, b"double (int, double *, void *)", NULL)
)
