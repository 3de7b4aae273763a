# Call pyfh from R: source(reticulate::import("pyfh.r")$SCRIPT)
# The R package reads this file too.

pyfh <- reticulate::import("pyfh", convert = FALSE)

# Call a pyfh function or method with R's data frames and formulas. A table comes back as a data
# frame, and pyfh's warnings and errors as R's own.
pyfh_call <- local({
  bridge <- reticulate::import("pyfh.r", convert = FALSE)
  reg.finalizer(globalenv(), function(...) bridge$leave(), onexit = TRUE)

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
    geometry <- if (inherits(x, "sf")) {
      list(shapes = unname(unclass(sf::st_as_binary(sf::st_zm(sf::st_geometry(x))))),
           crs = if (!is.na(sf::st_crs(x))) sf::st_crs(x)$wkt)
    }
    columns <- Filter(function(column) !inherits(column, "sfc"), as.list(x))
    for (name in names(columns)) {
      column <- columns[[name]]
      if ((is.list(column) && !inherits(column, "POSIXlt")) || NCOL(column) > 1) {
        stop("Column '", name, "' holds a list or a matrix: make it plain columns.", call. = FALSE)
      }
    }
    rows <- attr(x, "row.names")
    rows <- if (identical(rows, seq_len(nrow(x)))) nrow(x) else vector_to_python(rows)
    values <- unname(lapply(columns, vector_to_python))
    bridge$to_frame(as_texts(names(columns)), values, rows, geometry, attr(x, "pyfh"))
  }

  to_python <- function(x) {
    if (inherits(x, "python.builtin.object") || is.null(x)) return(x)
    if (inherits(x, "pyfh_object")) {
      if (!reticulate::py_is_null_xptr(.subset2(x, 1))) return(.subset2(x, 1))
      stop("This object was made in another R session, and R cannot store it. Make it again, ",
           "and keep a fit with save_fit() and load_fit().", call. = FALSE)
    }
    if (inherits(x, "formula")) return(paste(trimws(deparse(x, 500L)), collapse = " "))
    if (is.data.frame(x)) return(frame_to_python(x))
    if (is.function(x)) {
      return(bridge$to_function(reticulate::r_to_py(function(arrays) {
        tryCatch(as_bytes(do.call(x, lapply(arrays, to_array))), error = conditionMessage)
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

  to_array <- function(x) {
    values <- readBin(x$bytes, "double", length(x$bytes) / 8)
    if (length(x$dim) > 1) array(values, unlist(x$dim)) else values
  }

  to_column <- function(column) {
    if (column$type == "sfc") {
      crs <- if (is.null(column$crs)) NA else column$crs
      return(sf::st_as_sfc(structure(column$shapes, class = "WKB"), crs = crs))
    }
    if (!is.null(column$numbers)) {
      x <- to_array(column$numbers)
      return(as.vector(replace(x, is.na(x), NA), column$type))
    }
    x <- replace(as.character(unlist(column$text)), to_array(column$missing) == 1, NA)
    switch(column$type, character = x, Date = as.Date(x), POSIXct = as.POSIXct(x),
           factor = factor(x, unlist(column$levels), ordered = column$ordered))
  }

  to_data_frame <- function(table) {
    values <- lapply(table$columns, to_column)
    names(values) <- vapply(table$columns, `[[`, "", "name")
    frame <- list2DF(values)
    if (any(vapply(values, inherits, TRUE, "sfc"))) frame <- sf::st_as_sf(frame)
    structure(frame, pyfh = table$noted)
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
