# Services for bridge.py and timing.py.

# Compiling with Armadillo is slow, so the result is kept in R's cache folder for the user.
compile_cached <- function(code, key, env) {
  folder <- file.path(tools::R_user_dir("pyfh", "cache"), key)
  dir.create(folder, recursive = TRUE, showWarnings = FALSE)
  Rcpp::sourceCpp(code = code, env = env, cacheDir = folder)
  NULL
}

versions <- function(packages) {
  c(
    list(R = format(getRversion()), JAGS = format(rjags::jags.version())),
    sapply(packages, function(name) format(packageVersion(name)), simplify = FALSE)
  )
}

# The arguments are already R's, and the value is converted only after the clock stops.
timed <- function(fun, arguments, seed, cpu) {
  now <- if (cpu) function() sum(proc.time()[1:2]) else function() as.numeric(Sys.time())
  force(arguments)
  # R's quickest normals.
  set.seed(seed, normal.kind = "Kinderman-Ramage")
  on.exit(RNGkind(normal.kind = "default"))
  start <- now()
  value <- do.call(fun, arguments)
  list(seconds = now() - start, value = value)
}

collect_garbage <- function() {
  gc()
  NULL
}
