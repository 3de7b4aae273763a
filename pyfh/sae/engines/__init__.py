"""The ways to fit a Spec. Each says what it refuses."""
