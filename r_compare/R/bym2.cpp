// BYM2 (Riebler et al. 2016) on a connected map, for Gaussian estimates or binomial counts.
//
// The random effects are the linear predictors themselves, so sdreport gives their sds with no
// ADREPORT. The intrinsic CAR's free level is the intercept, which spares a dense constraint.
#include <TMB.hpp>

template <class Type>
Type objective_function<Type>::operator()() {
  DATA_VECTOR(y);
  DATA_VECTOR(variance);  // of Gaussian estimates
  DATA_VECTOR(trials);    // of counts
  DATA_MATRIX(X);
  DATA_SPARSE_MATRIX(Q);
  PARAMETER_VECTOR(beta);
  PARAMETER_VECTOR(shared);  // X beta + u
  PARAMETER_VECTOR(eta);     // for counts, that plus the area's own effect
  PARAMETER(log_sd_shared);
  PARAMETER(log_sd_own);
  vector<Type> u = shared - X * beta;
  Type nll = (u * (Q * u)).sum() / 2 / exp(2 * log_sd_shared) + (u.size() - 1) * log_sd_shared;
  if (trials.size() == 0) {
    vector<Type> sd = sqrt(variance + exp(2 * log_sd_own));
    return nll - dnorm(y, shared, sd, true).sum();
  }
  return nll - dnorm(eta, shared, exp(log_sd_own), true).sum() -
         (y * eta - trials * log(1 + exp(eta))).sum();
}
