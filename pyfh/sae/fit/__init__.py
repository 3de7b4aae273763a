"""Results, and what is derived from them."""
