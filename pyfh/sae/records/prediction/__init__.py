"""Predict every unit of a census: poverty indicators, prevalence, and responses with zeros."""
