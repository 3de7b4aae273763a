"""One model fitted to each of many tables."""
