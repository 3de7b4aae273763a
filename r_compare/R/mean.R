# The first experiment of Chen, Nandram and Cruze (2019).
# One mean is too quick for the clock, so each is repeated.

mean_loop <- function(x) {
  total <- 0
  for (value in x) total <- total + value
  total / length(x)
}

repeated <- function(fun, x, times) {
  for (i in seq_len(times)) value <- fun(x)
  value
}

mean_builtin <- function(x) mean(x)
