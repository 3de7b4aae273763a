// The samplers that a competent user would write for the models beyond the plain one. Priors are
// flat on beta and on each sd.
// [[Rcpp::depends(RcppArmadillo)]]
#define ARMA_NO_DEBUG
#include <RcppArmadillo.h>

#include "truncated.h"

// Least squares, factored once.
struct Regression {
  arma::mat project, root;
  explicit Regression(const arma::mat& X) {
    const arma::mat covariance = arma::inv_sympd(X.t() * X);
    project = covariance * X.t();
    root = arma::chol(covariance, "lower");
  }
  arma::vec noise() const { return root * arma::vec(root.n_cols).imbue(norm_rand); }
  arma::vec draw(const arma::vec& z, double variance) const {
    return project * z + std::sqrt(variance) * noise();
  }
};

static double draw_variance(const arma::vec& e) {
  return arma::dot(e, e) / 2 / R::rgamma((e.n_elem - 1) / 2.0, 1);
}

struct Kept {
  arma::mat thetas, betas;
  Rcpp::NumericVector delta2s;
  int burn, thin;
  Kept(const arma::mat& X, int draws, int burn, int thin)
      : thetas(X.n_rows, draws), betas(X.n_cols, draws), delta2s(draws), burn(burn), thin(thin) {}
  int steps() const { return burn + delta2s.size() * thin; }
  // The draw's place, or -1 if this step is not kept.
  int keep(int step, const arma::vec& theta, const arma::vec& beta, double delta2) {
    if (step <= burn || (step - burn) % thin) return -1;
    const int k = (step - burn) / thin - 1;
    thetas.col(k) = theta, betas.col(k) = beta, delta2s[k] = delta2;
    return k;
  }
  Rcpp::List list() const {
    return Rcpp::List::create(Rcpp::Named("theta") = thetas.t(), Rcpp::Named("beta") = betas.t(),
                              Rcpp::Named("delta2") = delta2s);
  }
};

// Each area in turn, between its floor and what the others leave of the total.
static void sweep(arma::vec& theta, double& slack, const arma::vec& y, const arma::vec& s2,
                  const arma::vec& lower, const arma::vec& fitted, double delta2) {
  for (arma::uword i = 0; i < y.n_elem; ++i) {
    const double lambda = delta2 / (delta2 + s2[i]), upper = theta[i] + slack;
    const double mean = fitted[i] + lambda * (y[i] - fitted[i]), sd = std::sqrt(lambda * s2[i]);
    theta[i] = mean + sd * truncated_normal((lower[i] - mean) / sd, (upper - mean) / sd);
    slack = upper - theta[i];
  }
}

// Floors and a maximum under restrict="posterior".
// [[Rcpp::export]]
Rcpp::List floors_cpp(const arma::vec& y, const arma::mat& X, const arma::vec& s2,
                      const arma::vec& lower, double total, int draws, int burn, int thin) {
  const Regression fit(X);
  Kept kept(X, draws, burn, thin);
  double slack = (total - arma::accu(lower)) / (y.n_elem + 1), delta2 = arma::var(y);
  arma::vec theta = lower + slack, beta = fit.project * y, fitted = X * beta;
  for (int step = 1; step <= kept.steps(); ++step) {
    sweep(theta, slack, y, s2, lower, fitted, delta2);
    beta = fit.draw(theta, delta2);
    fitted = X * beta;
    delta2 = draw_variance(theta - fitted);
    kept.keep(step, theta, beta, delta2);
  }
  return kept.list();
}

// Estimated variances (You and Chapman 2006).
// [[Rcpp::export]]
Rcpp::List variances_cpp(const arma::vec& y, const arma::mat& X, const arma::vec& s2,
                         const arma::vec& df, int draws, int burn, int thin) {
  const Regression fit(X);
  Kept kept(X, draws, burn, thin);
  arma::vec theta = y, beta = fit.project * y, fitted = X * beta;
  double delta2 = arma::var(y);
  for (int step = 1; step <= kept.steps(); ++step) {
    for (arma::uword i = 0; i < y.n_elem; ++i) {
      const double gap = y[i] - theta[i];
      const double variance = (df[i] * s2[i] + gap * gap) / 2 / R::rgamma((df[i] + 1) / 2, 1);
      const double lambda = delta2 / (delta2 + variance);
      theta[i] = fitted[i] + lambda * (y[i] - fitted[i]) + std::sqrt(lambda * variance) * norm_rand();
    }
    beta = fit.draw(theta, delta2);
    fitted = X * beta;
    delta2 = draw_variance(theta - fitted);
    kept.keep(step, theta, beta, delta2);
  }
  return kept.list();
}

// District effects, drawn in one block with beta. `Z` has a column of indicators for each district.
// [[Rcpp::export]]
Rcpp::List districts_cpp(const arma::vec& y, const arma::mat& X, const arma::vec& s2,
                         const arma::mat& Z, int draws, int burn, int thin) {
  const int p = X.n_cols, groups = Z.n_cols;
  const arma::mat W = arma::join_rows(X, Z), cross = W.t() * W;
  Kept kept(X, draws, burn, thin);
  Rcpp::NumericVector tau2s(draws);
  arma::vec theta = y, noise(p + groups);
  double delta2 = arma::var(y), tau2 = delta2;
  for (int step = 1; step <= kept.steps(); ++step) {
    arma::mat precision = cross / delta2;
    for (int g = p; g < p + groups; ++g) precision(g, g) += 1 / tau2;
    const arma::mat root = arma::chol(precision);
    const arma::vec half =
        arma::solve(arma::trimatl(root.t()), W.t() * theta / delta2, arma::solve_opts::fast);
    const arma::vec both =
        arma::solve(arma::trimatu(root), half + noise.imbue(norm_rand), arma::solve_opts::fast);
    // Rescaling the effects with their sd keeps the chain moving when that is near zero.
    arma::vec fitted = X * both.head(p);
    const arma::vec effect = Z * both.tail(groups);
    const double squares = arma::dot(effect, effect);
    const double growth =
        arma::dot(effect, theta - fitted) / squares + std::sqrt(delta2 / squares) * norm_rand();
    fitted += growth * effect;
    delta2 = draw_variance(theta - fitted);
    tau2 = draw_variance(growth * both.tail(groups));
    for (arma::uword i = 0; i < y.n_elem; ++i) {
      const double lambda = delta2 / (delta2 + s2[i]);
      theta[i] = fitted[i] + lambda * (y[i] - fitted[i]) + std::sqrt(lambda * s2[i]) * norm_rand();
    }
    const int k = kept.keep(step, theta, both.head(p), delta2);
    if (k >= 0) tau2s[k] = tau2;
  }
  Rcpp::List out = kept.list();
  out["tau2"] = tau2s;
  return out;
}
