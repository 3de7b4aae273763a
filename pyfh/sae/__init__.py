"""Small area estimation: Fay-Herriot models, their constraints, fits and checks."""
