"""Build the compiled kernels; everything else is declared in pyproject.toml."""

import sys
from glob import glob

from Cython.Build import cythonize
from setuptools import Extension, setup

# Listed by name, so that a source file missing from the sdist stops the build.
KERNELS = [
    # shared
    "pyfh._random",
    # sae
    "pyfh._kernels",
    "pyfh._screen",
    "pyfh.sae.core._sparse",
    "pyfh.sae.engines._exact",
    "pyfh.sae.engines._grid",
    "pyfh.sae.engines._interweaving",
    "pyfh.sae.engines._two_stage",
    "pyfh.sae.engines._variances",
    "pyfh.sae.engines.latent._cells",
    "pyfh.sae.engines.latent._chains",
    "pyfh.sae.engines.latent._weight",
    "pyfh.sae.region._constrained",
    "pyfh.sae.region._limits",
    "pyfh.sae.region._redraw",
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

# Without contraction, every instruction set rounds alike and gives the same draws.
FLAGS = ["-O3", "-g0", "-fno-math-errno", "-fno-trapping-math", "-ffp-contract=off"]

setup(
    options={"build_ext": {"parallel": True}},
    ext_modules=cythonize(
        [
            Extension(
                name,
                [name.replace(".", "/") + ".pyx"],
                include_dirs=["pyfh/_c"],
                depends=sorted(glob("pyfh/_c/*.h")),
                extra_compile_args=[] if sys.platform == "win32" else FLAGS,
            )
            for name in KERNELS
        ],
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
