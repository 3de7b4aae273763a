# Call pyfh from R: source(reticulate::import("pyfh.r")$SCRIPT)

pyfh <- reticulate::import("pyfh", convert = FALSE)

# Call a pyfh function or method with R's data frames and formulas. A table comes back as a data
# frame, and pyfh's warnings and errors as R's own.
pyfh_call <- local({
  bridge <- reticulate::import("pyfh.r", convert = FALSE)

  as_bytes <- function(x) writeBin(as.double(unclass(x)), raw())
  as_texts <- function(x) if (!is.null(x)) as.list(enc2utf8(as.character(x)))

  vector_to_python <- function(x) {
    if (inherits(x, "POSIXlt")) x <- as.POSIXct(x)
    kept <- intersect(c("class", "levels", "tzone", "na_values", "na_range"), names(attributes(x)))
    text <- is.character(x)
    list(
      type = typeof(x),
      attributes = lapply(attributes(x)[kept], function(value) {
        if (is.character(value)) as_texts(value) else as.list(unname(value))
      }),
      numbers = as_bytes(if (text) is.na(x) else x),
      text = if (text) as_texts(unclass(x))
    )
  }

  frame_to_python <- function(x) {
    shapes <- if (inherits(x, "sf")) unname(unclass(sf::st_as_binary(sf::st_zm(sf::st_geometry(x)))))
    columns <- Filter(function(column) !inherits(column, "sfc"), as.list(x))
    for (name in names(columns)) {
      column <- columns[[name]]
      if ((is.list(column) && !inherits(column, "POSIXlt")) || NCOL(column) > 1) {
        stop("Column '", name, "' holds a list or a matrix: make it plain columns.", call. = FALSE)
      }
    }
    rows <- attr(x, "row.names")
    rows <- if (identical(rows, seq_len(nrow(x)))) nrow(x) else vector_to_python(rows)
    bridge$to_frame(as_texts(names(columns)), unname(lapply(columns, vector_to_python)), rows, shapes)
  }

  to_python <- function(x) {
    if (inherits(x, "python.builtin.object") || is.null(x)) return(x)
    if (inherits(x, "formula")) return(paste(trimws(deparse(x, 500L)), collapse = " "))
    if (is.data.frame(x)) return(frame_to_python(x))
    if (is.function(x)) {
      return(bridge$to_function(reticulate::r_to_py(function(bytes) {
        as.double(x(readBin(bytes, "double", length(bytes) / 8)))
      }, convert = TRUE)))
    }
    if (inherits(x, "listw")) {
      weights <- list(as.list(unlist(x$weights, use.names = FALSE)))
      return(bridge$weighted_list(list(neighbours = to_python(x$neighbours), weights = weights)))
    }
    if (inherits(x, c("nb", "sgbp"))) {
      lists <- unname(lapply(unclass(x), function(others) as.list(unname(others))))
      return(bridge$neighbour_list(lists, list(region.id = as_texts(attr(x, "region.id")))))
    }
    if (inherits(x, "Matrix")) {
      entries <- Matrix::which(x != 0, arr.ind = TRUE)
      entries <- data.frame(i = entries[, 1], j = entries[, 2], x = as.double(x[entries]), row.names = NULL)
      return(bridge$to_sparse(frame_to_python(entries), as.list(dim(x)), as_texts(rownames(x))))
    }
    if (is.matrix(x)) {
      names <- lapply(list(rownames(x), colnames(x)), as_texts)
      return(bridge$to_matrix(vector_to_python(x), as.list(dim(x)), names[[1]], names[[2]]))
    }
    if (inherits(x, "POSIXlt")) x <- as.POSIXct(x)
    if (is.list(x)) return(lapply(x, to_python))
    if (!is.atomic(x)) return(x)
    bridge$to_values(vector_to_python(x), as_texts(names(x)), is.array(x))
  }

  to_data_frame <- function(columns) {
    values <- lapply(columns, function(column) {
      x <- unlist(column$values)
      x[unlist(column$missing)] <- NA
      if (!is.null(column$time)) return(if (column$time == "Date") as.Date(x) else as.POSIXct(x))
      if (is.null(column$levels)) x else factor(x, unlist(column$levels), ordered = column$ordered)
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
