"""What the comparison needs from R. It runs before any install, so it uses no library."""

import shutil
import subprocess
import sys

R_PACKAGES = ["Rcpp", "RcppArmadillo", "coda", "posterior", "metafor", "rjags", "mcmc", "MCMCpack"]
R_PACKAGES += ["survey", "lme4", "TMB", "glmmTMB", "glmnet", "reticulate"]
DEBIAN_PACKAGES = ["r-base-dev", "libtirpc-dev", "jags"]
DEBIAN_PACKAGES += [f"r-cran-{name.lower()}" for name in R_PACKAGES]


def what_to_install() -> str | None:
    """Instructions if R or one of its packages is missing."""
    missing = ["R"]
    if shutil.which("Rscript"):
        code = 'cat(Filter(function(p) system.file(package = p) == "", commandArgs(TRUE)))'
        found = subprocess.run(["Rscript", "-e", code, *R_PACKAGES], capture_output=True, text=True)
        missing = ["a working R"] if found.returncode else found.stdout.split()
    if not missing:
        return None
    return (
        f"The comparison needs {', '.join(missing)}. On Debian or Ubuntu:\n\n"
        f"    sudo apt-get install {' '.join(DEBIAN_PACKAGES)}\n\n"
        f"Elsewhere, install R, a C++ compiler, JAGS and the R packages {', '.join(R_PACKAGES)}.\n"
        "Then run `make compare`, or `pip install '.[r,bench]'` in pyfh's folder."
    )


if __name__ == "__main__":
    if sys.argv[1:] == ["--debian"]:
        print(*DEBIAN_PACKAGES)
    else:
        sys.exit(what_to_install())
