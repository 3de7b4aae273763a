"""What every model is made of: areas, priors, scaling, and the contract of a part."""
