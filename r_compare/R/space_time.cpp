// A Gaussian panel: BYM2 as in bym2.cpp, an AR(1) for each area, and a random walk common to all.
#include <TMB.hpp>

template <class Type>
Type objective_function<Type>::operator()() {
  DATA_VECTOR(y);  // every area at the first time, then at the second, and so on
  DATA_VECTOR(se);
  DATA_MATRIX(X);
  DATA_SPARSE_MATRIX(Q);
  PARAMETER_VECTOR(beta);
  PARAMETER_VECTOR(u);
  PARAMETER_VECTOR(area);  // u plus the area's own effect
  PARAMETER_VECTOR(walk);  // from the second time on
  PARAMETER_VECTOR(theta);
  PARAMETER(log_sd_shared);
  PARAMETER(log_sd_own);
  PARAMETER(log_sd_time);
  PARAMETER(log_sd_walk);
  PARAMETER(z);
  const int n = u.size();
  Type rho = tanh(z), sd_time = exp(log_sd_time), before = 0;
  Type nll = (u * (Q * u)).sum() / 2 / exp(2 * log_sd_shared) + (n - 1) * log_sd_shared;
  nll -= dnorm(area, u, exp(log_sd_own), true).sum() + dnorm(y, theta, se, true).sum();
  vector<Type> left = theta - X * beta, course = left.head(n) - area;
  nll -= dnorm(course, Type(0), sd_time / sqrt(1 - rho * rho), true).sum();
  for (int t = 0; t < walk.size(); ++t) {
    vector<Type> expected = rho * course;
    course = left.segment(n * (t + 1), n) - area - walk[t];
    nll -= dnorm(course, expected, sd_time, true).sum() + dnorm(walk[t], before, exp(log_sd_walk), true);
    before = walk[t];
  }
  return nll;
}
