"""Hand a function of a compiled object to pyfh.mcmc."""

from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_New
from cpython.ref cimport Py_DECREF, Py_INCREF


cdef inline void release(object capsule) noexcept:
    Py_DECREF(<object>PyCapsule_GetPointer(capsule, NULL))


cdef inline object low_level(void* function, object owner):
    """`function` gets `owner` as its last argument, and the result keeps `owner` alive."""
    from scipy import LowLevelCallable

    data = PyCapsule_New(<void*>owner, NULL, release)
    Py_INCREF(owner)
    return LowLevelCallable(PyCapsule_New(function, "double (int, double *, void *)", NULL), data)
