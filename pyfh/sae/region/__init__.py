"""Bounds and totals, and the steps that draw θ within them."""
