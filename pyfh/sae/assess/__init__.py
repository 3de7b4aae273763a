"""Checks and scores of a fitted Spec."""
