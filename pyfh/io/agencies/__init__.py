"""What the rows and codes of each agency's downloads mean."""
