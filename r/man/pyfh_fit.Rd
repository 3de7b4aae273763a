\name{pyfh_fit}
\alias{pyfh_fit}
\alias{as.data.frame.pyfh_object}
\alias{as_draws.pyfh_fit}
\alias{coef.pyfh_fit}
\alias{print.pyfh_object}
\alias{summary.pyfh_object}
\title{What to do with a fit}
\description{
\code{as.data.frame} gives a row for each area, with \code{direct}, \code{direct_se},
\code{estimate}, \code{sd}, \code{cv} (in percent), \code{ci_low} and \code{ci_high}.
\code{summary} gives a row for each coefficient and variance, and \code{coef} the coefficients alone.
The posterior package takes a sampled fit, as in \code{as_draws_df(fit)}.

\code{$} reaches everything that the Python object has, as in \code{fit$converged} and
\code{fit$model$conflict()}.

A fit lives in Python, so \code{saveRDS} and a saved workspace cannot keep it. Use
\code{\link{save_fit}} and \code{\link{load_fit}}.
}
\usage{
\method{as.data.frame}{pyfh_object}(x, row.names = NULL, optional = FALSE, level = 0.95, ...)
\method{summary}{pyfh_object}(object, ...)
\method{coef}{pyfh_fit}(object, ...)
\method{print}{pyfh_object}(x, ...)
}
\arguments{
\item{x, object}{A fit, or except for \code{coef} the result of \code{\link{fit_many}}.}
\item{level}{The intervals' level.}
\item{row.names, optional}{Not used.}
\item{...}{For \code{summary}, the \code{level}.}
}
\seealso{
\code{\link{plot.pyfh_fit}}, \code{\link{plot_map}}, \code{\link{check}}, \code{\link{report}},
\code{\link{benchmark}}, \code{\link{aggregate.pyfh_fit}}, \code{\link{publish}}
}
\examples{
if (pyfh_available()) {
  fit <- fay_herriot(direct_est ~ 1, pyfh_data("milk"), se = "std_error", seed = 1)
  print(coef(fit))
  if (requireNamespace("posterior")) print(head(posterior::summarise_draws(fit)))
}
}
