cdef double[:, ::1] product(const double[:, :] left, const double[:, :] right)
cdef double[:, ::1] decomposed(const double[:, :] matrix)
cdef double[:, ::1] solution(const double[:, :] matrix, const double[:, :] y)
