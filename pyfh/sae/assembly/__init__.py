"""From a model's keywords to its Spec."""
