"""Build the compiled kernels; everything else is declared in pyproject.toml."""

import os
import subprocess
import sys
import sysconfig
from glob import glob
from typing import Any

from Cython.Build import cythonize
from setuptools import Extension, setup

# Listed by name, so that a source file missing from the sdist stops the build.
KERNELS = [
    # shared
    "pyfh._random",
    # sae
    "pyfh._kernels",
    "pyfh.sae.core._sparse",
    "pyfh.sae.engines._exact",
    "pyfh.sae.engines._interweaving",
    "pyfh.sae.engines._two_stage",
    "pyfh.sae.engines._variances",
    "pyfh.sae.engines.latent._cells",
    "pyfh.sae.engines.latent._chains",
    "pyfh.sae.engines.latent._weight",
    "pyfh.sae.records.prediction._lookup",
    "pyfh.sae.region._constrained",
    # diagnostics
    "pyfh.diagnostics._loops",
    "pyfh.diagnostics._summaries",
    # mcmc
    "pyfh.mcmc._density",
    "pyfh.mcmc._proposals",
    "pyfh.mcmc._steps",
    # phase
    "pyfh.phase._fitting",
    "pyfh.phase._learning",
    "pyfh.phase._noise",
    "pyfh.phase._search",
    "pyfh.phase.sampler._density",
]

# Cython's support for memoryviews, compiled once. In every kernel, it was half of the build.
SHARED = "pyfh._cython"

# Without contraction, every instruction set rounds alike and gives the same draws.
FLAGS = ["-O3", "-g0", "-fno-math-errno", "-fno-trapping-math", "-ffp-contract=off"]
# On Windows GCC aligns the stack to 16 bytes, but spills vectors as if to 32 or 64 (its bug 54412).
UNALIGNED = "-Wa,-muse-unaligned-vector-move"


def has_mingw() -> bool:
    """Whether this is x86-64 Windows, with a recent GCC for it on the PATH, as Rtools has."""
    if sysconfig.get_platform() != "win-amd64":
        return False
    probe = ["gcc", UNALIGNED, "-x", "c", "-c", "-", "-o", os.devnull]
    try:
        return subprocess.run(probe, input=b"int x = __MINGW64__;", timeout=60).returncode == 0
    except OSError:
        return False


def build() -> None:
    options: dict[str, Any] = {"parallel": True}
    settings: dict[str, Any] = {"extra_compile_args": FLAGS}
    if has_mingw():
        options["compiler"] = "mingw32"
        # Before 3.12, Python's headers define MS_WIN64 for MSVC alone.
        flags = [UNALIGNED, "-fwrapv", "-DNDEBUG", "-DMS_WIN64=", "-include", "pyfh/_c/mingw.h"]
        # Linked statically, a wheel needs none of GCC's DLLs.
        settings = {"extra_compile_args": FLAGS + flags, "extra_link_args": ["-static"]}
    elif sys.platform == "win32":
        # MSVC cannot compile one function for several instruction sets.
        if os.environ.get("CIBUILDWHEEL"):
            sys.exit("A wheel for Windows needs mingw-w64's gcc on the PATH, for the vector loops.")
        settings = {}
    kernels = [
        Extension(
            name,
            [name.replace(".", "/") + ".pyx"],
            include_dirs=["pyfh/_c"],
            depends=sorted(glob("pyfh/_c/*.h")),
            **settings,
        )
        for name in KERNELS
    ]
    setup(
        options={"build_ext": options},
        ext_modules=cythonize(
            [*kernels, Extension(SHARED, ["build/cython/pyfh/_cython.c"], **settings)],
            shared_utility_qualified_name=SHARED,
            nthreads=min(os.cpu_count() or 1, 8),  # With more, starting them costs what they save.
            build_dir="build/cython",
            compiler_directives={
                "language_level": 3,
                "boundscheck": False,
                "wraparound": False,
                "initializedcheck": False,
                "cdivision": True,
                "auto_pickle": False,
                "autotestdict": False,
            },
        ),
    )


# Cython's worker processes import this file.
if __name__ == "__main__":
    build()
