"""Neighbours from other programs' files, and from shapes."""
