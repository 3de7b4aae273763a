"""Columns, formulas and survey designs, checked once, at the door."""
