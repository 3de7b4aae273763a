# Call pyfh from R: source(reticulate::import("pyfh.r")$SCRIPT)

pyfh <- reticulate::import("pyfh", convert = FALSE)

# Call a pyfh function or method with R's data frames and formulas. A table comes back as a data
# frame, and pyfh's warnings and errors as R's own.
pyfh_call <- local({
  bridge <- reticulate::import("pyfh.r", convert = FALSE)

  column_to_python <- function(name, column) {
    if (is.list(column) || NCOL(column) > 1) {
      stop("Column '", name, "' holds a list or a matrix: make it plain columns.", call. = FALSE)
    }
    plain <- is.numeric(column) || is.logical(column)
    list(
      name = enc2utf8(name),
      values = as.list(if (plain) as.vector(unclass(column)) else enc2utf8(as.character(column))),
      missing = as.list(as.vector(is.na(column))),
      levels = if (is.factor(column)) as.list(enc2utf8(levels(column)))
    )
  }

  to_python <- function(x) {
    if (inherits(x, "formula")) return(paste(trimws(deparse(x, 500L)), collapse = " "))
    if (is.data.frame(x)) {
      rows <- if (is.character(attr(x, "row.names"))) as.list(enc2utf8(row.names(x)))
      return(bridge$to_frame(unname(Map(column_to_python, names(x), x)), rows))
    }
    if (!is.atomic(x) || is.null(x)) return(x)
    values <- as.list(if (is.factor(x)) as.character(x) else as.vector(x))
    values[is.na(x)] <- NaN
    # Amounts by group have names, and become a mapping.
    names(values) <- names(x)
    if (length(x) == 1 && is.null(names(x))) values[[1]] else values
  }

  to_data_frame <- function(columns) {
    values <- lapply(columns, function(column) {
      x <- unlist(column$values)
      x[unlist(column$missing)] <- NA
      if (is.null(column$levels)) x else factor(x, unlist(column$levels))
    })
    names(values) <- vapply(columns, `[[`, "", "name")
    data.frame(values, check.names = FALSE, stringsAsFactors = FALSE)
  }

  function(.function, ...) {
    arguments <- lapply(list(...), to_python)
    named <- if (is.null(names(arguments))) logical(length(arguments)) else nzchar(names(arguments))
    outcome <- bridge$call(.function, unname(arguments[!named]), arguments[named])
    part <- function(name) reticulate::py_to_r(reticulate::py_get_item(outcome, name))
    for (text in part("warnings")) warning(text, call. = FALSE)
    if (!is.null(part("error"))) stop(part("error"), call. = FALSE)
    if (part("table")) to_data_frame(part("value")) else reticulate::py_get_item(outcome, "value")
  }
})
