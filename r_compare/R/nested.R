# The nested error model by REML.

lmer_fit <- function(records, formula) {
  lme4::fixef(lme4::lmer(as.formula(paste(formula, "+ (1 | area)")), records))
}
