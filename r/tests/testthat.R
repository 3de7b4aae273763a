library(testthat)
library(pyfh)

# In CI nothing may be skipped, so there a missing Python or a skipped test is an error.
in_ci <- nzchar(Sys.getenv("CI"))
if (in_ci || pyfh_available()) {
  results <- as.data.frame(test_check("pyfh", stop_on_warning = TRUE))
  if (in_ci && any(results$skipped)) stop("Skipped: ", toString(results$test[results$skipped]))
}
