"""Finding the mass that a chain would miss, or showing that it was missed."""
