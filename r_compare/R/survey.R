# County estimates from the samples of California schools in the survey package.

suppressMessages(library(survey))
data(api, envir = environment())

schools <- function(sample) {
  columns <- c("cname", "stype", "dnum", "snum", "api00", "api99", "meals", "api.stu", "pw")
  records <- get(sample)
  records[intersect(c(columns, "fpc", "fpc1", "fpc2"), names(records))]
}

by_county <- function(records, counties, strata, cluster, fpc, subset, single_unit = "refuse") {
  old <- options(survey.lonely.psu = if (single_unit == "adjust") "adjust" else "fail")
  on.exit(options(old))
  terms <- function(names) if (length(names)) reformulate(names)
  design <- svydesign(
    ids = if (length(cluster)) terms(cluster) else ~1, strata = terms(strata), fpc = terms(fpc),
    weights = ~pw, data = records, nest = TRUE
  )
  if (!is.null(subset)) design <- design[records[[subset]] == 1, ]

  regression <- svyglm(api00 ~ api99 + meals, design)
  design <- update(design, e = residuals(regression, "response"))
  tables <- list(
    mean = svyby(~api00, ~cname, design, svymean),
    total = svyby(~api.stu, ~cname, design, svytotal),
    ratio = svyby(~api00, ~cname, design, svyratio, denominator = ~api99),
    regression = svyby(~e, ~cname, design, svymean)
  )
  sampled <- as.character(tables$mean$cname)
  known <- counties[match(sampled, counties$cname), ]
  direct <- lapply(tables, function(table) as.vector(coef(table)))
  direct$regression <- direct$regression + as.vector(predict(regression, known))
  domains <- lapply(sampled, function(name) design[design$variables$cname == name, ])
  list(
    counties = sampled,
    direct = direct,
    se = lapply(tables, function(table) as.vector(SE(table))),
    sample_size = sapply(domains, function(domain) sum(weights(domain) > 0)),
    df = sapply(domains, degf)
  )
}

by_replicates <- function(records, type, rho, scale = NULL, rscales = NULL) {
  if (type == "JK1") scale <- 1 - 1 / sum(startsWith(names(records), "rep"))
  weights <- records[startsWith(names(records), "rep")]
  design <- svrepdesign(
    data = records, repweights = weights, weights = ~w, type = type, rho = rho,
    scale = scale, rscales = rscales, mse = type == "successive-difference"
  )
  lapply(list(mean = svymean, total = svytotal), function(statistic) {
    table <- svyby(~ y + z, ~area, design, statistic)
    unname(c(coef(table), unlist(SE(table))))
  })
}
