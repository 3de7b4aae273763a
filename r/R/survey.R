# The survey package's designs, as records with columns for their weights, strata and clusters.

# The arguments, with those that a design given as `records` stands for. `accepted` are the names
# that the function takes. One that takes `fpc` estimates the design's own standard errors.
with_design <- function(arguments, accepted) {
  design <- arguments[["records"]]
  if (!inherits(design, c("survey.design", "svyrep.design"))) return(arguments)
  loadNamespace("survey")
  parts <- if (inherits(design, "svyrep.design")) {
    from_replicates(design)
  } else {
    from_stages(design, "fpc" %in% accepted)
  }
  parts <- parts[intersect(names(parts), accepted)]
  if (length(twice <- setdiff(intersect(names(parts), names(arguments)), "records"))) {
    stop("The design already gives ", toString(twice), ": leave that out.", call. = FALSE)
  }
  c(parts, arguments[names(arguments) != "records"])
}

from_replicates <- function(design) {
  records <- design$variables
  weights <- as.matrix(stats::weights(design, "analysis"))
  names <- paste0("design_replicate", seq_len(ncol(weights)))
  records$design_weight <- unlist(stats::weights(design, "sampling"), use.names = FALSE)
  records[names] <- as.data.frame(weights)
  list(records = records, weight = "design_weight", replicates = names, scale = design$scale,
       rscales = unname(design$rscales),
       replicate_centre = if (isTRUE(design$mse)) "estimate" else "mean")
}

from_stages <- function(design, errors) {
  if (!inherits(design, "survey.design2") || !is.data.frame(design$variables)) {
    stop("pyfh takes designs from svydesign() and svrepdesign() with their data in memory, but ",
         "not one of class ", class(design)[1], ".", call. = FALSE)
  }
  if (errors && (!is.null(design$postStrata) || isTRUE(design$pps))) {
    stop("pyfh cannot repeat the standard errors of a calibrated or pps design. Make replicate ",
         "weights with as.svrepdesign(), and calibrate those.", call. = FALSE)
  }
  finite <- errors && !is.null(design$fpc$popsize)
  # Units drawn with replacement carry the variance of all the stages below them.
  stages <- if (finite && !isTRUE(getOption("survey.ultimate.cluster"))) ncol(design$cluster) else 1
  cluster <- paste0("design_cluster", seq_len(stages))
  fpc <- if (finite) paste0("design_fpc", seq_len(stages))
  for (k in seq_len(stages)[-1]) {
    above <- paste(design$strata[[k - 1]], design$cluster[[k - 1]])
    if (anyDuplicated(unique(data.frame(above, design$strata[[k]]))$above)) {
      stop("pyfh takes strata at the first stage only. Make replicate weights with ",
           "as.svrepdesign().", call. = FALSE)
    }
  }
  records <- design$variables
  records$design_weight <- unname(1 / design$prob)
  records$design_stratum <- as.character(design$strata[[1]])
  records[cluster] <- lapply(design$cluster[seq_len(stages)], as.character)
  if (finite) records[fpc] <- as.data.frame(design$fpc$popsize)[seq_len(stages)]
  if (errors) records <- with_dropped_units(records, design, cluster, fpc)
  clustered <- stages > 1 || anyDuplicated(records[c("design_stratum", cluster)])
  parts <- list(records = records, weight = "design_weight", fpc = fpc,
                strata = if (design$has.strata) "design_stratum", cluster = if (clustered) cluster)
  Filter(Negate(is.null), parts)
}

# subset() drops records from a design, but their units still count in its variances. Each comes
# back as a record of no weight, which is all that there is of it at later stages.
with_dropped_units <- function(records, design, cluster, fpc) {
  added <- lapply(seq_along(cluster), function(k) {
    stratum <- do.call(paste, records[c("design_stratum", cluster[seq_len(k - 1)])])
    stratum <- match(stratum, unique(stratum))
    first <- which(!duplicated(stratum))
    present <- tabulate(stratum[!duplicated(paste(stratum, records[[cluster[k]]]))])
    rows <- records[rep(first, design$fpc$sampsize[first, k] - present), , drop = FALSE]
    if (!nrow(rows)) return(NULL)
    rows$design_weight <- 0
    rows[[cluster[k]]] <- paste("dropped", seq_len(nrow(rows)))
    rows[fpc[-seq_len(k)]] <- 1
    rows
  })
  do.call(rbind, c(list(records), added))
}
