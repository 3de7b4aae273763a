// The first experiment of Chen, Nandram and Cruze (2019).
#include <Rcpp.h>

// [[Rcpp::export]]
double mean_cpp(Rcpp::NumericVector x) {
  double sum = 0;
  for (double value : x) sum += value;
  return sum / x.size();
}
