# Choose the covariates by the cross-validated lasso, and fit the nested error model to those.

lasso_then_lmer <- function(surveys, areas, covariates) {
  sapply(surveys, function(records) {
    lasso <- glmnet::cv.glmnet(as.matrix(records[covariates]), records$y)
    chosen <- covariates[as.vector(coef(lasso, s = "lambda.min"))[-1] != 0]
    formula <- reformulate(c(chosen, "(1 | area)"), "y")
    fit <- suppressMessages(lme4::lmer(formula, records))
    # The records' own residuals are known, and the other units' are predicted to be zero.
    seen <- tapply(residuals(fit), factor(records$area, areas$area), sum, default = 0)
    unname(predict(fit, areas, allow.new.levels = TRUE) + as.vector(seen) / areas$N)
  })
}
