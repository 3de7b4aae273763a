"""One module for each subject; each registers its parity cases and benchmarks."""

# These lead the results, and the other modules follow by name.
FIRST = ("talk", "plain", "models", "waiting", "scaling")
