"""The posterior density of one object, and the chains that draw from it."""
