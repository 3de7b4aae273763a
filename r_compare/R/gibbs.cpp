// The sampler of gibbs.R in RcppArmadillo, with R's generator.
// [[Rcpp::depends(RcppArmadillo)]]
#define ARMA_NO_DEBUG
#include <RcppArmadillo.h>

// [[Rcpp::export]]
Rcpp::List gibbs_cpp(const arma::vec& y, const arma::mat& X, const arma::vec& s2, int draws,
                     int burn, int thin) {
  const int n = X.n_rows, p = X.n_cols;
  const arma::mat covariance = arma::inv_sympd(X.t() * X);
  const arma::mat project = covariance * X.t(), root = arma::chol(covariance, "lower");
  arma::vec beta = project * y, fitted = X * beta, theta(n), noise(p), delta2s(draws);
  arma::mat thetas(n, draws), betas(p, draws);
  double delta2 = arma::mean(arma::square(y - fitted));
  for (int step = 1; step <= burn + draws * thin; ++step) {
    for (int i = 0; i < n; ++i) {
      const double lambda = delta2 / (delta2 + s2[i]);
      theta[i] = fitted[i] + lambda * (y[i] - fitted[i]) + std::sqrt(lambda * s2[i]) * norm_rand();
    }
    noise.imbue(norm_rand);
    beta = project * theta + std::sqrt(delta2) * (root * noise);
    fitted = X * beta;
    delta2 = arma::accu(arma::square(theta - fitted)) / 2 / R::rgamma((n - 1) / 2.0, 1);
    if (step > burn && (step - burn) % thin == 0) {
      const int kept = (step - burn) / thin - 1;
      thetas.col(kept) = theta;
      betas.col(kept) = beta;
      delta2s[kept] = delta2;
    }
  }
  return Rcpp::List::create(
      Rcpp::Named("theta") = thetas.t(), Rcpp::Named("beta") = betas.t(),
      Rcpp::Named("delta2") = Rcpp::NumericVector(delta2s.begin(), delta2s.end()));
}
