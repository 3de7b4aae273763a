library(testthat)
library(pyfh)

# In CI nothing may be skipped, so there a missing Python or a skipped test is an error.
in_ci <- nzchar(Sys.getenv("CI"))
if (in_ci || pyfh_available()) {
  reporter <- CheckReporter$new()
  test_check("pyfh", reporter = reporter, stop_on_warning = TRUE)
  if (in_ci && reporter$skips$size() > 0) stop("A test or a file of tests was skipped.")
}
