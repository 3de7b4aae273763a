// The two stages of metropolis.R and theta.R in RcppArmadillo, with R's generator.
// [[Rcpp::depends(RcppArmadillo)]]
#define ARMA_NO_DEBUG
#include <RcppArmadillo.h>

#include "truncated.h"

using Rcpp::as;

struct Model {
  arma::vec y, s2, lower, beta_mean;
  arma::mat X, beta_precision;
  double room, scale;
  explicit Model(const Rcpp::List& m)
      : y(as<arma::vec>(m["y"])), s2(as<arma::vec>(m["s2"])), lower(as<arma::vec>(m["lower"])),
        beta_mean(as<arma::vec>(m["beta_mean"])), X(as<arma::mat>(m["X"])),
        beta_precision(as<arma::mat>(m["beta_precision"])),
        room(as<double>(m["total"]) - arma::accu(lower)), scale(as<double>(m["scale"])) {}
};

struct Cumulants {
  double k0 = 0, k1 = 0, k2 = 0, k3 = 0;
};

static Cumulants cumulants(const arma::vec& z, const arma::vec& s, double t) {
  Cumulants k;
  double product = 1;
  for (arma::uword i = 0; i < z.n_elem; ++i) {
    const double u = z[i] + s[i] * t;
    double mean, variance, third;
    if (u < -30) {
      const double q = 1 / (u * u);
      product *= (1 - q * (1 - q * (3 - 15 * q))) * M_1_SQRT_2PI / -u;
      mean = (1 - q * (2 - q * (10 - 74 * q))) / -u;
      variance = q * (1 - q * (6 - q * (50 - 518 * q)));
      third = 2 * q * (1 - 12 * q) / -u;
    } else {
      const double phi = std::erfc(-u * M_SQRT1_2) / 2;
      const double hazard = M_1_SQRT_2PI * std::exp(-u * u / 2) / phi;
      product *= phi;
      k.k0 += u * u / 2;
      mean = u + hazard;
      variance = 1 - hazard * mean;
      third = hazard * (mean * mean - variance);
    }
    k.k1 += s[i] * mean;
    k.k2 += s[i] * s[i] * variance;
    k.k3 += s[i] * s[i] * s[i] * third;
    // One logarithm serves many areas.
    if (product < 1e-100) {
      k.k0 += std::log(product);
      product = 1;
    }
  }
  k.k0 += std::log(product);
  return k;
}

// `k` comes in as the cumulants at zero, and goes out as those at the saddlepoint.
static double saddlepoint(const arma::vec& z, const arma::vec& s, double room, Cumulants& k) {
  double t = 0, low = R_NegInf, high = R_PosInf, gap = k.k1 - room;
  for (int iteration = 0; iteration < 300 && gap * gap >= 4e-4 * k.k2; ++iteration) {
    (gap > 0 ? high : low) = t;
    t -= gap / std::max(k.k2 - gap * k.k3 / k.k2 / 2, 0.02 * k.k2);
    if (t <= low || t >= high) t = (low + high) / 2;
    k = cumulants(z, s, t);
    gap = k.k1 - room;
  }
  return t;
}

static double log_region(const arma::vec& z, const arma::vec& s, double room) {
  const Cumulants origin = cumulants(z, s, 0);
  const double above_floors = origin.k0 - arma::dot(z, z) / 2;
  if (room - origin.k1 > 20 * std::sqrt(origin.k2)) return above_floors;
  Cumulants k = origin;
  const double t = saddlepoint(z, s, room, k), gap = k.k1 - room;
  const double newton = -gap / k.k2, step = newton - newton * newton * k.k3 / k.k2 / 2;
  const double gain = t * room - k.k0 + origin.k0 + step * step * (k.k2 / 2 + step * k.k3 / 3);
  const double sd = std::sqrt(k.k2 + k.k3 * step), v = (t + step) * sd;
  const double w = std::copysign(std::sqrt(2 * std::abs(gain)), v);
  const double correction = std::abs(v) < 0.05 ? k.k3 / (6 * sd * sd * sd) : std::log(v / w) / w;
  return above_floors + R::pnorm(w + correction, 0, 1, true, true);
}

static double log_posterior(const arma::vec& x, const Model& m) {
  const arma::uword p = m.X.n_cols;
  const double delta2 = std::exp(x[p]), delta = std::sqrt(delta2);
  const arma::vec fitted = m.X * x.head(p), gap = x.head(p) - m.beta_mean;
  const arma::vec v = m.s2 + delta2, r = m.y - fitted, lambda = delta2 / v;
  const arma::vec s = arma::sqrt(lambda % m.s2), prior_s(v.n_elem, arma::fill::value(delta));
  return x[p] - 2 * std::log(m.scale + delta2) - arma::dot(gap, m.beta_precision * gap) / 2 -
         arma::accu(arma::log(v) + r % r / v) / 2 +
         log_region((fitted + lambda % r - m.lower) / s, s, m.room) -
         log_region((fitted - m.lower) / delta, prior_s, m.room);
}

// [[Rcpp::export(rng = false)]]
double log_posterior_cpp(const arma::vec& x, const Rcpp::List& model) {
  return log_posterior(x, Model(model));
}

// [[Rcpp::export]]
Rcpp::List metropolis_cpp(const Rcpp::List& model, const Rcpp::List& proposal, int draws, int burn,
                          int thin) {
  const Model m(model);
  const arma::vec centre = proposal["centre"];
  const arma::mat root = proposal["root"];
  const double df = proposal["df"];
  const int d = centre.n_elem;
  arma::vec x = centre, noise(d);
  arma::mat beta(draws, d - 1);
  Rcpp::NumericVector delta2(draws);
  double weight = log_posterior(x, m);
  for (int step = 1; step <= burn + draws * thin; ++step) {
    noise.imbue(norm_rand);
    noise /= std::sqrt(R::rchisq(df) / df);
    const arma::vec candidate = centre + root * noise;
    const double new_weight =
        log_posterior(candidate, m) + (df + d) / 2 * std::log1p(arma::dot(noise, noise) / df);
    if (std::log(unif_rand()) < new_weight - weight) {
      x = candidate;
      weight = new_weight;
    }
    if (step > burn && (step - burn) % thin == 0) {
      const int kept = (step - burn) / thin - 1;
      beta.row(kept) = x.head(d - 1).t();
      delta2[kept] = std::exp(x[d - 1]);
    }
  }
  return Rcpp::List::create(Rcpp::Named("beta") = beta, Rcpp::Named("delta2") = delta2);
}

static arma::vec by_sweeps(const Model& m, const arma::vec& mean, const arma::vec& s, int sweeps) {
  const arma::vec a = (m.lower - mean) / s;
  double slack = m.room / (mean.n_elem + 1);
  arma::vec theta = m.lower + slack;
  for (int sweep = 0; sweep < sweeps; ++sweep) {
    for (arma::uword i = 0; i < mean.n_elem; ++i) {
      const double upper = theta[i] + slack;
      theta[i] = mean[i] + s[i] * truncated_normal(a[i], (upper - mean[i]) / s[i]);
      slack = upper - theta[i];
    }
  }
  return theta;
}

// Rejection from truncated normals tilted towards the total. Parity needs this: under tight floors,
// hundreds of sweeps do not forget their start.
static arma::vec exactly(const Model& m, const arma::vec& mean, const arma::vec& s) {
  const arma::vec z = (mean - m.lower) / s;
  Cumulants k = cumulants(z, s, 0);
  const double t = k.k1 > m.room ? saddlepoint(z, s, m.room, k) : 0;
  const arma::vec u = z + s * t;
  arma::vec excess(z.n_elem);
  for (;;) {
    for (arma::uword i = 0; i < z.n_elem; ++i)
      excess[i] = s[i] * (u[i] + truncated_normal(-u[i], R_PosInf));
    const double slack = m.room - arma::accu(excess);
    if (slack >= 0 && unif_rand() < std::exp(t * slack)) return m.lower + excess;
  }
}

// With no sweeps the draws are exact.
// [[Rcpp::export]]
Rcpp::List theta_cpp(const Rcpp::List& model, const arma::mat& beta, const arma::vec& delta2,
                     int sweeps) {
  const Model m(model);
  arma::mat out(delta2.n_elem, m.y.n_elem);
  for (arma::uword draw = 0; draw < delta2.n_elem; ++draw) {
    const arma::vec fitted = m.X * beta.row(draw).t();
    const arma::vec lambda = delta2[draw] / (delta2[draw] + m.s2);
    const arma::vec mean = fitted + lambda % (m.y - fitted), s = arma::sqrt(lambda % m.s2);
    out.row(draw) = (sweeps ? by_sweeps(m, mean, s, sweeps) : exactly(m, mean, s)).t();
  }
  return Rcpp::List::create(Rcpp::Named("theta") = out);
}
