# Rscript script.R THIS_FOLDER counties.csv estimates.csv

paths <- commandArgs(trailingOnly = TRUE)
source(file.path(paths[1], "gibbs.R"))
source(file.path(paths[1], "estimates.R"))
write.csv(estimates(read.csv(paths[2]), gibbs_vectorised), paths[3], row.names = FALSE)
