# Crossed effects and random slopes in lme4. Each cell has an effect of its own, as in pyfh.

# nAGQ = 0 is glmer's quick approximation. It gives no errors for the cells.
glmer_crossed <- function(cells, nAGQ) {
  control <- lme4::glmerControl(optimizer = "nloptwrap", calc.derivs = FALSE)
  fit <- lme4::glmer(p ~ x + (1 | county) + (1 | group) + (1 | cell), cells, binomial,
                     control = control, nAGQ = nAGQ, weights = n)
  list(estimate = unname(fitted(fit)))
}

# REML with known sampling variances. lmer would estimate a factor on them, so its deviance is put
# together again with that factor at 1 (Bates et al. 2015, section 3.4).
lmer_known_variances <- function(cells, formula) {
  control <- lme4::lmerControl(check.nobs.vs.nlev = "ignore", check.nobs.vs.nRE = "ignore")
  formula <- as.formula(paste(formula, "+ (1 | cell)"))
  parts <- lme4::lFormula(formula, cells, weights = 1 / variance, control = control)
  update <- do.call(lme4::mkLmerDevfun, parts)
  state <- environment(update)
  deviance <- function(sds) {
    update(sds)
    state$pp$ldL2() + state$pp$ldRX2() + state$resp$wrss() + state$pp$sqrL(1)
  }
  sds <- minqa::bobyqa(rep(0.5, length(parts$reTrms$theta)), deviance, lower = 0, control = list(rhobeg = 0.1, rhoend = 1e-10))$par
  update(sds)
  terms <- sprintf("(%s | %s)", ifelse(parts$reTrms$cnms == "(Intercept)", "1",
                                       paste("0 +", parts$reTrms$cnms)), names(parts$reTrms$cnms))
  c(list(theta = state$resp$mu, beta = state$pp$beta(1)), setNames(sds^2, terms))
}
