"""One module for each subject; each registers its parity cases and benchmarks."""
