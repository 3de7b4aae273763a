// The Fay-Herriot model with SAR effects. With u and beta random, TMB's Laplace step gives REML.
#include <TMB.hpp>

template <class Type>
Type objective_function<Type>::operator()() {
  DATA_VECTOR(y);
  DATA_VECTOR(se);
  DATA_MATRIX(X);
  DATA_SPARSE_MATRIX(W);
  DATA_SPARSE_MATRIX(degrees);
  DATA_SPARSE_MATRIX(graph);
  PARAMETER_VECTOR(beta);
  PARAMETER_VECTOR(u);
  PARAMETER(log_sd);
  PARAMETER(z);
  Type rho = tanh(z);
  // |I - rho W| is proportional to the determinant of this matrix, which is sparser than Q.
  Eigen::SparseMatrix<Type> symmetric = degrees - rho * graph;
  vector<Type> innovation = u - rho * (W * u), theta = X * beta + u;
  // A GMRF's negative log density at zero is minus half of the log determinant, plus a constant.
  vector<Type> zero(u.size());
  zero.setZero();
  return 2 * density::GMRF(symmetric)(zero) - dnorm(innovation, Type(0), exp(log_sd), true).sum() -
         dnorm(y, theta, se, true).sum();
}
