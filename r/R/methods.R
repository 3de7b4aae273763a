# R's generics, for fits and for the other objects that pyfh returns.

`$.pyfh_object` <- function(x, name) from_python(member(x, name))

.DollarNames.pyfh_object <- function(x, pattern = "") {
  names <- reticulate::py_list_attributes(python()$to_python(x))
  grep(pattern, names[!startsWith(names, "_")], value = TRUE)
}

print.pyfh_object <- function(x, ...) {
  text <- reticulate::py_str(python()$to_python(x))
  # A map is a dictionary of all its points.
  if (inherits(.subset2(x, 1), "python.builtin.dict")) text <- "A map, for plot_map(), bym2() or sar()"
  cat(text, "\n", sep = "")
  invisible(x)
}

summary.pyfh_object <- function(object, ...) {
  table <- object$summary(...)
  stats::setNames(table, sub("^index$", "parameter", names(table)))
}

as.data.frame.pyfh_object <- function(x, row.names = NULL, optional = FALSE, level = 0.95, ...) {
  if (missing(level)) x$estimates() else x$estimates(level)
}

coef.pyfh_fit <- function(object, ...) {
  table <- pyfh_call(python()$bridge$coefficients, object)
  stats::setNames(table[[2]], table[[1]])
}

# posterior's other formats, and its summaries, all start from this.
as_draws.pyfh_fit <- function(x, ...) {
  draws <- reticulate::py_to_r(pyfh_call(python()$bridge$draws, x))
  values <- python()$to_array(draws)
  dimnames(values) <- list(NULL, NULL, unlist(draws$names))
  posterior::as_draws_array(values)
}
