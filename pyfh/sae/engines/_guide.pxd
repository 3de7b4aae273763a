from pyfh._kernels cimport State
from pyfh.sae.core._cells cimport Bounds, Cells, Curve


# The guide at one value of the parameters.
cdef struct Frame:
    # By area: the conditional normal, its tilted centre, that one's moments within the bounds,
    # what a unit of θ adds to its total, and how fast the area moves when the total is mended.
    double *base
    double *sd
    double *precision
    double *centre
    double *m
    double *v
    double *slope
    double *rate
    double *ease
    # By total: the tilt, and the mean and variance of the sum.
    double *tilt
    double *mean
    double *variance
    # 1 for a maximum with room to spare, which simply gets what the draw leaves; and the number of
    # other totals, onto which a draw is moved.
    double *spare
    Py_ssize_t landings
    # The terms of the log weight that do not depend on θ, and the guide's normaliser among them.
    double constant
    double mass


# A draw from the guide, and where it lands when it is moved by `distance` onto the totals.
cdef struct Point:
    double *theta
    double *drawn
    double *distance


cdef class Guide:
    cdef Cells cells
    cdef Bounds bounds, room_bounds
    cdef Curve curve
    cdef bint linear
    cdef Py_ssize_t n, totals, rooms, first_unbounded
    cdef const double[::1] moves, weight, squared_weight, amounts, firmness
    cdef const double[:, ::1] shape
    # Each area's total, and where each run of areas with the same one starts.
    cdef const int[::1] total, runs
    cdef double[::1] first_tilt, leverage
    cdef double[:, ::1] scratch, sums
    cdef list storage

    cdef double *allocate(self, Py_ssize_t size) except NULL
    cdef Frame new_frame(self) except *
    cdef Point new_point(self) except *
    cdef void measure_leverage(self, const Frame *f, const double *lever) noexcept nogil
    cdef void prepare(
        self, const State *s, Frame *f, double tolerance, bint sparing=*
    ) noexcept nogil
    cdef void draw_room(
        self, const State *s, const Frame *f, Py_ssize_t g, Point *point
    ) noexcept nogil
    cdef void measure(self, Frame *f) noexcept nogil
    cdef void add_up(self, const double *a, const double *b, double *out) noexcept nogil
    cdef void step_by(
        self, const double *origin, const double *factor, const double *a, double *out
    ) noexcept nogil
    cdef void room_normal(
        self, const Frame *f, Py_ssize_t g, double *mean, double *sd
    ) noexcept nogil
    cdef void lift(self, const State *s, const Frame *f, Point *point) noexcept nogil
    cdef double log_room(self, const Frame *f, Py_ssize_t g, double room) noexcept nogil
    cdef double log_guide(self, const Frame *f, const Point *point) noexcept nogil
    cdef void redraw(
        self, const State *s, const Frame *old, const Point *start, const Frame *f, Point *point
    ) noexcept nogil
    cdef double transport(
        self, const State *s, const Frame *old, const Point *start, const Frame *f, Point *point
    ) noexcept nogil
    cdef bint land(self, const Frame *f, Point *point) noexcept nogil
    cdef double log_weight(self, const State *s, const Frame *f, const Point *point) noexcept nogil
