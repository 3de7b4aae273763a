# Finding, installing and starting the Python package.

# The virtual environment that install_pyfh() makes, among reticulate's others.
ENVIRONMENT <- "r-pyfh"

session <- new.env()

# What the Python package's pyfh.R defines: pyfh_call(), its conversions, and `bridge`, which is
# pyfh.r. Python starts on first use, so that use_python() may follow library(pyfh).
python <- function() {
  if (is.null(session$python)) session$python <- start_python()
  session$python
}

start_python <- function() {
  if (!reticulate::py_available() && reticulate::virtualenv_exists(ENVIRONMENT)) {
    reticulate::use_virtualenv(ENVIRONMENT, required = FALSE)
  }
  remedy <- 'Run install_pyfh("path/to/the/clone"), and restart R.'
  script <- tryCatch({
    # reticulate 1.28 takes any pyproject.toml, such as a clone's, for a sign of Poetry.
    withCallingHandlers(reticulate::py_config(), warning = function(warning) {
      if (grepl("Poetry", conditionMessage(warning))) invokeRestart("muffleWarning")
    })
    # In a clone, the working directory would offer the sources, which are not compiled.
    reticulate::py_run_string("import sys; sys.path.sort(key=lambda p: p == '')", local = TRUE)
    # R draws the figures, so matplotlib needs no window.
    reticulate::py_run_string("import os; os.environ.setdefault('MPLBACKEND', 'Agg')", local = TRUE)
    reticulate::import("pyfh.r")$SCRIPT
  }, error = function(error) {
    used <- if (reticulate::py_available()) reticulate::py_config()$python else "Python"
    stop(used, " cannot load pyfh. ", remedy, "\n", conditionMessage(error), call. = FALSE)
  })
  theirs <- reticulate::import("pyfh")$`__version__`
  ours <- format(utils::packageVersion("pyfh"))
  if (theirs != ours) {
    stop("pyfh is at ", ours, " in R, but at ", theirs, " in Python. ", remedy, call. = FALSE)
  }
  defined <- new.env(parent = baseenv())
  sys.source(script, defined)
  environment(defined$pyfh_call)
}

pyfh_available <- function() !inherits(try(python(), silent = TRUE), "try-error")

install_pyfh <- function(path = ".", python = NULL) {
  # Only ever a path: a bare name would make pip fetch whatever a registry has under it.
  wheel <- utils::file_test("-f", path) && grepl("^pyfh-.*[.](whl|tar[.]gz)$", basename(path))
  if (!wheel && !file.exists(file.path(path, "pyfh", "pyfh.R"))) {
    stop("'", path, "' is not a clone of pyfh or one of its wheels. Give the folder that holds ",
         "pyproject.toml.", call. = FALSE)
  }
  # On Linux R puts the system's libraries first, so that another Python would load the system's
  # libpython and not its own. They are found without being named.
  if (nzchar(before <- Sys.getenv("LD_LIBRARY_PATH"))) {
    on.exit(Sys.setenv(LD_LIBRARY_PATH = before))
    folders <- strsplit(before, ":", fixed = TRUE)[[1]]
    own <- grep("^/usr/lib(64|/[^/]*-linux-gnu)?/?$", folders, value = TRUE, invert = TRUE)
    Sys.setenv(LD_LIBRARY_PATH = paste(own, collapse = ":"))
  }
  run <- function(program, ...) {
    if (system2(program, shQuote(c(...))) != 0) {
      stop("pyfh was not installed: the reason is above. A clone needs a C compiler, such as ",
           "that of Rtools on Windows.", call. = FALSE)
    }
  }
  folder <- path.expand(file.path(reticulate::virtualenv_root(), ENVIRONMENT))
  if (!is.null(python) || !reticulate::virtualenv_exists(ENVIRONMENT)) {
    run(recent_python(python), "-m", "venv", "--clear", folder)
  }
  message("Installing pyfh into ", folder, ".", if (!wheel) " It compiles for a minute or two.")
  # -I keeps the working directory off the path, where pip could take a clone for an installation.
  run(reticulate::virtualenv_python(ENVIRONMENT), "-I", "-m", "pip", "install", "--quiet",
      "--disable-pip-version-check", paste0(normalizePath(path), "[forest,maps]"))
  message("Done.", if (reticulate::py_available()) " Restart R to use it.")
  invisible(folder)
}

recent_python <- function(given) {
  found <- if (is.null(given)) Sys.which(c("python3", "python", "py")) else path.expand(given)
  test <- c("-c", shQuote("import sys; sys.exit(sys.version_info < (3, 11))"))
  for (program in found[nzchar(found)]) {
    if (suppressWarnings(system2(program, test, stdout = FALSE, stderr = FALSE)) == 0) {
      return(program)
    }
  }
  stop("pyfh needs Python 3.11 or later. Install it, and give its path as python = if it is not ",
       "on the PATH.", call. = FALSE)
}

pyfh <- structure(list(), class = "pyfh_module")

`$.pyfh_module` <- function(x, name) reticulate::py_get_attr(get("pyfh", python()), name)

pyfh_call <- function(.function, ...) get("pyfh_call", python())(.function, ...)
