"""One module for each subject; each registers its parity cases and benchmarks."""

# These lead the results, and the other modules follow by name.
FIRST = ("integrate", "talk", "plain", "models", "waiting", "scaling")

# The performance page has a table for each subject. A module that is not named is on small areas.
SMALL_AREAS = "small-areas"
SUBJECTS = dict.fromkeys(["mcmc", "phase", "posteriordb"], "mcmc-and-phase")
