# From a call in R to one in Python, and from its result back to R.

# The arguments that the calling function was given. The others keep Python's own defaults.
supplied <- function() {
  frame <- parent.frame()
  names <- names(formals(sys.function(sys.parent())))
  named <- setdiff(names, "...")
  absent <- vapply(named, function(name) eval(call("missing", as.name(name)), frame), TRUE)
  values <- lapply(stats::setNames(nm = named[!absent]), get, envir = frame)
  c(values, if ("..." %in% names) eval(quote(list(...)), frame))
}

# Call a Python function. The arguments named in `positional` lose their names.
invoke <- function(target, arguments, positional = NULL) {
  if (!is.null(names(arguments))) {
    columns <- !names(arguments) %in% c("formula", "smooth")
    arguments[columns] <- lapply(arguments[columns], column_names)
    names(arguments)[names(arguments) %in% positional] <- ""
  }
  from_python(do.call(pyfh_call, c(list(target), arguments), quote = TRUE))
}

# As in the survey package, ~a + b stands for c("a", "b").
column_names <- function(x) {
  plain <- inherits(x, "formula") && length(x) == 2 && all(all.names(x) %in% c("~", "+", all.vars(x)))
  if (plain && length(all.vars(x))) all.vars(x) else x
}

# Python takes f(a = x, b = y) as f(list(a = x, b = y)) where it has no names of its own.
gathered <- function(arguments) if (is.null(names(arguments))) arguments else list(arguments)

fit_model <- function(model, arguments) {
  # R runs its own functions on one thread only.
  if (any(rapply(arguments, function(x) TRUE, "function", FALSE))) arguments$threads <- 1
  invoke(python()$bridge$fitter(model), arguments)
}

from_python <- function(x) {
  if (!inherits(x, "python.builtin.object")) return(x)
  ask <- function(name) reticulate::py_to_r(python()$bridge[[name]](x))
  switch(ask("kind"),
    scalar = if (inherits(x, "python.builtin.NoneType")) invisible() else ask("scalar"),
    array = python()$to_array(ask("from_array")),
    table = python()$to_data_frame(ask("from_frame")),
    list = from_list(python()$bridge$items(x)),
    figure = draw(x),
    `function` = function(...) invoke(x, list(...)),
    fit = structure(list(x), class = c("pyfh_fit", "pyfh_object")),
    object = structure(list(x), class = "pyfh_object")
  )
}

from_list <- function(items) {
  values <- reticulate::py_get_item(items, "values")
  found <- lapply(seq_len(reticulate::py_len(values)) - 1L, function(k) {
    from_python(reticulate::py_get_item(values, k))
  })
  stats::setNames(found, unlist(reticulate::py_to_r(reticulate::py_get_item(items, "names"))))
}

# Show a matplotlib figure on R's own device, so that png(), knitr and RStudio all get it.
draw <- function(figure) {
  # Twice the device's pixels. A PDF has none, and counts 72 to the inch, too few for print.
  width <- grDevices::dev.size("px")[1]
  width <- width * if (names(grDevices::dev.cur()) %in% c("pdf", "cairo_pdf", "svg")) 4 else 2
  image <- reticulate::py_to_r(python()$bridge$pixels(figure, width))
  colours <- readBin(image$bytes, "integer", length(image$bytes) / 4, endian = "little")
  grid::grid.newpage()
  grid::grid.raster(structure(colours, dim = unlist(image$dim), class = "nativeRaster", channels = 4L))
  invisible()
}

member <- function(x, name) reticulate::py_get_attr(python()$to_python(x), name)

pyfh_data <- function(name) {
  name <- match.arg(name, reticulate::py_to_r(pyfh$datasets$`__all__`))
  invoke(reticulate::py_get_attr(pyfh$datasets, name), list())
}
