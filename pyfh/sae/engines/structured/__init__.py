"""The engines for effects in space, over time and across responses, which they integrate out."""
