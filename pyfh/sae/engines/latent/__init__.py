"""The engine for any model with parts, bounds as a link or curved totals: see docs/methods.md."""
