# Print the California county table, from the `api` data of R's survey package.
#
#   Rscript scripts/derive_california.R > pyfh/datasets/california.csv

suppressMessages(library(survey))
data(api)

counties <- sort(unique(apipop$cname), method = "radix")
per_county <- function(values, f, ...) {
  as.vector(tapply(values, factor(apipop$cname, counties), f, ...))
}

design <- svydesign(id = ~1, strata = ~stype, weights = ~pw, fpc = ~fpc, data = apistrat)
scores <- svyby(~api00, ~cname, design, svymean)
enrolment <- svyby(~enroll, ~cname, design, svytotal)
ratio <- svyby(~enroll, ~cname, design, svyratio, denominator = ~api.stu)
row <- match(counties, scores$cname)

write.csv(
  data.frame(
    county = counties,
    N = per_county(apipop$snum, length),
    true_api00 = per_county(apipop$api00, mean),
    true_enroll_total = per_county(apipop$enroll, sum, na.rm = TRUE),
    enroll_missing = per_county(is.na(apipop$enroll), sum),
    api99 = per_county(apipop$api99, mean),
    meals = per_county(apipop$meals, mean),
    ell = per_county(apipop$ell, mean),
    api_stu_total = per_county(apipop$api.stu, sum),
    n = as.vector(table(factor(apistrat$cname, counties))),
    direct_api00 = scores$api00[row],
    # One sampled school gives a standard error of zero, up to rounding.
    se_api00 = round(SE(scores), 10)[row],
    direct_enroll_total = enrolment$enroll[row],
    se_enroll_total = SE(enrolment)[row],
    direct_enroll_ratio = as.vector(coef(ratio))[row],
    se_enroll_ratio = round(as.vector(SE(ratio)), 12)[row]
  ),
  row.names = FALSE, quote = FALSE, na = ""
)
