from pyfh.phase._formulas cimport Formula, Quadratic

cdef enum:
    # A band's own effects: two departures from the shared shape, and then its level.
    KINDS = 3
    LEVEL = 2

# The standard deviations that are not a band's own.
cdef struct Scales:
    double night, apparition, shape, block, station


cdef class Noise:
    cdef Formula formula
    cdef const double[:, ::1] terms
    cdef const double[::1] values, stated, unit
    cdef const Py_ssize_t[::1] band, night, apparition, station, offsets
    cdef const unsigned char[::1] in_blocks
    cdef int varied[LEVEL]
    cdef double reach[LEVEL]
    cdef double level_sd, station_sd
    cdef bint in_use[4]

    # The selected object, and where each of its cells, nights and apparitions starts.
    cdef Py_ssize_t first, n, bands, stations, cells, nights, apparitions, size
    cdef bint timed, blocked
    cdef Py_ssize_t[::1] cell_row, night_cell, apparition_night

    cdef double[::1] trust, night_trust, weight, logs, cell_weight, cell_keeps, night_keeps, gains
    cdef double[:, ::1] design, columns, sums, seen, gram, lower
    cdef double[::1] work
    cdef double scale[LEVEL]

    cdef void select(self, Py_ssize_t index) noexcept nogil
    cdef void lay_out(self, const double* shared, const double* own) noexcept nogil
    cdef double weigh(self, const double* own) noexcept nogil
    cdef double factorise(self, Scales scales) noexcept nogil
    cdef inline Py_ssize_t station_of(self, Py_ssize_t cell) noexcept nogil
    cdef double decompose(self, double shape_sd, double station_sd) noexcept nogil
    cdef void whiten(self, double* effects, double* out) noexcept nogil
    cdef void unwhiten(self, const double* x, double* effects) noexcept nogil
    cdef void project(self, int column) noexcept nogil
    cdef double solve(self, double* pull, double* out) noexcept nogil
    cdef double product(self, int j, int k) noexcept nogil
    cdef void linearise(self, const double* p) noexcept nogil
    cdef Quadratic expansion(self) noexcept nogil
    cdef void explain(self, double* effects, double* nightly, double* left) noexcept nogil
    cdef void band_parameters(
        self, const double* p, const double* effects, Py_ssize_t band, double* out
    ) noexcept nogil
